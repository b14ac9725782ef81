"""Both formats, as a reader sees them: Markdown goes through a viewer that allows anything."""

import base64
import hashlib
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pi_rpc.session.export.html import render_html
from pi_rpc.session.export.markdown import render_markdown
from tests.support.sample_entries import (
    HEADER,
    call,
    chain,
    image,
    message,
    reply,
    result,
    shell,
    thinking,
    usage,
    user,
)

VIEWER = MarkdownIt("js-default", {"html": True})
VIEWER.validateLink = lambda url: True
HOSTILE = [
    "<script>alert(1)</script>",
    '"><iframe src=x></title></style></pre>',
    "```\n<script>\n````\n~~~",
    "```python\nunclosed",
    "<!-- unclosed",
    "![leak](https://example.invalid/a.png)",
    "[run](javascript:alert(1))",
    "[run]\n\n[run]: javascript:alert(1)",
    "# User\n\nUser\n---",
    "\x1b[31mred\x1b]0;title\x07\x9b\x00",
    "cut \ud83d",
    "a\n\n\t<script>",
    "    <script>",
    "`a\nb` <script> `c`",
    "| `a | <script>` |\n|-|-|",
    "> " * 60 + "deep",
    "{title} &lt; __init__ *a* \\",
]


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.markup, self.text, self.tags = markup, "", []
        self.feed(markup)
        self.close()

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


@pytest.fixture(params=[render_html, render_markdown])
def view(request):
    def view(*entries, name=None, labels=None, header=HEADER):
        text = "".join(request.param(header, chain(*entries), name=name, labels=labels or {}))
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", text)
        return Page(VIEWER.render(text) if request.param is render_markdown else text)

    return view


def assert_in_order(text, *phrases):
    for phrase in phrases:
        assert phrase in text
        text = text.partition(phrase)[2]


def everywhere(view, text, other):
    """A session with the text in every place that holds one."""
    return view(
        {"type": "model_change", "provider": text, "modelId": text},
        {"type": "thinking_level_change", "thinkingLevel": text},
        user(text, other, image(text), image(data=f"!{text}")),
        reply(thinking(text), text, other, text, call(text, path=text, more=text), model=text),
        result(text, other, details={"patch": text}),
        reply(stopReason="error", errorMessage=text, model=text),
        shell(text, text),
        {"type": "compaction", "summary": text},
        {"type": "custom_message", "customType": text, "content": text, "display": True},
        user("The end"),
        name=text,
        labels={"e2": text},
        header=HEADER | {"id": text, "cwd": text},
    )


def assert_inert(page):
    assert not page.all("script") + page.all("iframe") + page.all("img")
    assert not [link for link in page.all("a") if link["href"].startswith("javascript:")]
    assert "<!--" not in page.markup
    assert re.search(r"<p[^>]*>The end</p>", page.markup)


def test_a_branch_is_shown_whole_and_in_order(view):
    page = view(
        {"type": "model_change", "provider": "p", "modelId": "m"},
        {"type": "thinking_level_change", "thinkingLevel": "high"},
        user("Fix add_one"),
        reply(thinking("Hmm."), "Looking.", call("read", "a", path="a.py"), call("ls", "b", n=1)),
        result("no such folder", toolCallId="b", isError=True),
        result("x = 1", toolCallId="a"),
        {"type": "compaction", "summary": "So far.", "tokensBefore": 12_000},
        shell("make", "broke", exitCode=2, truncated=True, excludeFromContext=True),
        {"type": "branch_summary", "summary": "Tried that."},
        {"type": "custom_message", "customType": "lint", "content": "Clean.", "display": True},
        reply(call("write", content="one\ntwo"), stopReason="aborted"),
        reply(stopReason="error", errorMessage="Overloaded"),
        reply("So", stopReason="length"),
        labels={"e2": "start"},
    )
    assert_in_order(
        page.text,
        *("Fix add_one", "s-1", "/srv/app", "2026-03-04 05:06 UTC"),
        *("Model: p/m", "Thinking level: high", "User", "Fix add_one", "Label: start"),
        *("Assistant", "p/m", "Thinking", "Hmm.", "Looking."),
        *("read", "a.py", "x = 1", "ls", "failed", '"n": 1', "no such folder"),
        *("Compaction", "12,000 tokens", "So far."),
        *("make", "exit code 2", "broke", "Only the end", "Not shown to the model"),
        *("Tried that.", "lint", "Clean.", "write", "no result", "one\ntwo", "Aborted."),
        *("Failed: Overloaded", "So", "Cut off"),
    )


def test_calls_that_share_an_id_each_get_their_own_result(view):
    page = view(
        reply(call("read", path="never.txt"), stopReason="aborted"),
        reply(call("read", path="a.txt"), call("read", path="b.txt")),
        result("text of a"),
        result("text of b"),
    )
    assert_in_order(page.text, "never.txt", "no result", "a.txt", "text of a", "b.txt", "text of b")
    assert (page.text.count("no result"), page.text.count("without a call")) == (1, 0)


def test_totals_cover_the_branch(view):
    page = view(user("a"), reply(call("x"), usage=usage(1000, 2000, 3000, 4000)), name="Named")
    totals = re.sub(r"[:\s]", "", page.text)
    assert "Prompts1Replies1Toolcalls1Inputtokens1,000Outputtokens2,000" in totals
    assert "Cachereads3,000Cachewrites4,000Cost$0.0646" in totals
    assert "<h1>Named</h1>" in page.markup


@pytest.mark.parametrize("key", ["patch", "diff"])
def test_an_edit_shows_its_diff_in_place_of_its_arguments(view, key):
    edit = call("edit", path="a.py", edits=[{"oldText": "x", "newText": "y"}])
    assert "oldText" in view(reply(edit), result("no match", isError=True)).text
    text = view(reply(edit), result("Edited.", details={key: "-x\n+y\n"})).text
    assert_in_order(text, "a.py", "-x\n+y", "Edited.")
    assert "oldText" not in text


def test_a_long_command_is_not_lost_to_its_title(view):
    command = "echo " + "a" * 200
    assert view(reply(call("bash", command=command)), shell(command, "")).text.count(command) == 2


def test_images_are_embedded(view):
    page = view(
        user(image(data="aG\nk=")), result(image("image/webp")), user(image("image/svg+xml"))
    )
    sources = [picture["src"] for picture in page.all("img")]
    assert sources == ["data:image/png;base64,aGk=", "data:image/webp;base64,aGk="]
    assert "cannot be shown (image/svg+xml)" in page.text


def test_what_is_not_for_readers_is_left_out(view):
    page = view(
        message("system", content="secret"),
        {"type": "custom", "customType": "secret"},
        {"type": "custom_message", "customType": "t", "content": "secret", "display": False},
        reply(thinking("secret") | {"redacted": True}),
    )
    assert "secret" not in page.text
    assert "withheld" in page.text


def test_odd_entries_do_not_stop_the_export(view):
    page = view(
        {"type": "novel"},
        {"type": "message", "message": 7},
        {"type": "model_change", "provider": None, "modelId": 5},
        message("user", content="Plain") | {"timestamp": "0001-01-01T00:00:00+05:00"},
        message("assistant", content=[None, {"type": "video"}]) | {"timestamp": None},
        result("orphan", details={"patch": 7}),
        labels={"e0": "first"},
        header={"id": "s"},
    )
    assert_in_order(page.text, "Label: first", "Model: 5", "Plain", "without a call", "orphan")


def test_a_reply_keeps_its_markdown(view):
    prose = "## Plan\n\n**Use** `a<b>` for List<int>, see <https://a.invalid>\n\n```\n<b>\n```"
    page = view(reply(prose))
    assert_in_order(page.markup, "<h4>Plan</h4>", "<strong>Use</strong>", "<code>a&lt;b&gt;</code>")
    assert_in_order(page.text, "for List<int>, see https://a.invalid", "<b>\n")
    assert page.all("a") == [{"href": "https://a.invalid"}]


def test_a_remote_image_is_named_and_not_loaded(view):
    page = view(reply("See ![](https://a.invalid/b.png)"))
    assert "See ![](https://a.invalid/b.png)" in page.text
    assert page.all("img") == []


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_does_nothing(view, text):
    page = everywhere(view, text, "- a list")
    assert_inert(page)
    assert len(page.all("h2")) == len(everywhere(view, "plain", "plain").all("h2"))


@pytest.mark.parametrize("text", [text for text in HOSTILE if text.replace("\n", "").isprintable()])
def test_prompts_and_output_read_as_they_were_written(view, text):
    assert view(user(text), result(text), name="n").text.count(text) == 2


def test_nothing_is_hidden_by_controls_or_depth(view):
    page = view(result("\x1b[1ma\r\nb\u202e\ud83d"), reply("> " * 60 + "deep"))
    assert_in_order(page.text, "\\x1b[1ma\nb\\u202e\ufffd", "deep")


FRAGMENTS = ["<script>", "<!--", "```", "~~~", "`", "\\", "![a](b)", "[a]", ": ", "javascript:a"]
FRAGMENTS += ["\n", "\n\n", "\r", "\t", "  ", "    ", "> ", "- ", "1. ", "# ", "---", "|", "a"]
markup = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)


@pytest.mark.slow
@given(markup, markup)
def test_no_mix_of_markup_does_anything(view, text, other):
    assert_inert(everywhere(view, text, other))


def test_the_page_allows_only_its_own_style_and_embedded_images():
    table = reply("|a|\n|-:|\n|1|")
    page = Page("".join(render_html(HEADER, chain(table), name=None, labels={})))
    style = re.search("<style>(.*)</style>", page.markup, re.DOTALL)[1]
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert page.all("meta")[1] == {
        "http-equiv": "Content-Security-Policy",
        "content": f"default-src 'none'; img-src data:; style-src 'sha256-{digest}'; "
        "base-uri 'none'; form-action 'none'",
    }
    assert page.all("td") == [{"class": "right"}]


def test_the_page_folds_calls_away_but_for_those_that_changed_a_file():
    edited = result(details={"patch": "--- a\n+++ a\n@@ -1 +1 @@\n-x\n+y\n z\n"})
    branch = chain(reply(call("read", "r"), call("edit")), edited)
    page = Page("".join(render_html(HEADER, branch, name=None, labels={})))
    assert ["open" in fold for fold in page.all("details")] == [False, True]
    kinds = [span["class"] for span in page.all("span")][-6:]
    assert kinds == ["place", "place", "place", "old", "new", "same"]


def test_attachments_are_folded_and_a_denied_call_is_called_denied():
    def attached(text, title):
        return {"type": "text", "text": text, "attachment": {"uri": "file:///x", "title": title}}

    text = attached('Attached: "a.py"\n````\n```<b>\n````\n\n[Lines 1-1 of 9.]', "a.py:1")
    prompt = user("Look", text, attached('Attached: "b.png"', "b.png"), image(), image())
    refusal = result("No.", isError=True, denied=True)
    branch = chain(prompt, reply(call("bash", command="rm a")), refusal)
    page = "".join(render_html(HEADER, branch, name=None, labels={}))
    first, second = re.findall(r'<details class="attachment">(.*?)</details>', page, re.DOTALL)
    assert "a.py:1" in first
    assert "<code>```&lt;b&gt;\n</code>" in first
    assert "Lines 1-1 of 9" in first
    assert (second.count("<img"), page.count("<img")) == (1, 2)
    assert '<span class="status">denied</span>' in page
    assert "`rm a` (denied)" in "".join(render_markdown(HEADER, branch, name=None, labels={}))
