"""What the model is given of a page, from a stub web or from a server on loopback."""

import gzip
import re
from ipaddress import ip_address

import anyio
import pytest

from pi_rpc.testing.loopback import serving
from pi_rpc.tools.fetch import download
from pi_rpc.tools.fetch import fetch as fetch_module
from pi_rpc.tools.fetch.markdown_worker import to_markdown
from tests.support.sessions import Door, said, scripted_session
from tests.support.web import StubWeb, fetch, fetched, without_proxies

SITE = "https://a.example"
MANUAL = """<!doctype html><title>Manual</title><script>t()</script><nav><a href=/>Home</a></nav>
<h1>API<a class=headerlink href=#api>¶</a></h1><p>Use snake_case, as <a href=../b.html#c>here</a>.
<pre><code class=language-py><span>def</span> <a href=f>f</a>():\n    return "```"</code></pre>
<table><td><table><tr><th>Name<th>Type<tr><td>a<td><code>int | None</code></table></table>
<table><tr><td class=linenos><pre>1\n2</pre><td><pre>if a:<br>  b()</pre></table>
<div hidden role=tabpanel><pre>yarn add x</pre></div><img src="data:image/png;base64,A" alt=Logo>"""


@pytest.fixture
def web(monkeypatch):
    return StubWeb(monkeypatch)


def test_code_tables_and_links_survive():
    markdown, is_whole = to_markdown(MANUAL, f"{SITE}/v1/api.html")
    assert is_whole
    assert markdown.strip().split("\n\n") == [
        "# API",
        "Use snake_case, as [here](https://a.example/b.html#c).",
        '````py\ndef f():\n    return "```"\n````',
        "| Name | Type |\n| --- | --- |\n| a | `int \\| None` |",
        "```\nif a:\n  b()\n```",
        "```\nyarn add x\n```",
        "Logo",
    ]
    assert to_markdown("<div>" * 2000 + "lost", SITE) == ("", False)


@pytest.mark.slow
async def test_html_is_converted_by_a_process_whose_memory_is_bounded(project, web, monkeypatch):
    monkeypatch.setattr("pi_rpc.tools.fetch.page.MAX_MEMORY_BYTES", 150 * 1024**2)
    web.redirect("a.example/", "/v1/")
    web.serve(
        "a.example/v1/", "<meta charset=koi8-r><a href=x>Да</a>".encode("koi8-r"), "text/html"
    )
    web.serve("a.example/app", b"<html><script>draw()</script>", None)
    web.serve("a.example/gone", b"<h1>Not found</h1>", "text/html", 404)
    web.serve(
        "a.example/huge", b"<table>" + b"<tr><td colspan=1000 rowspan=1000>x" * 30_000, "text/html"
    )
    page, app, gone, huge = await fetched(
        project, SITE, *(f"{SITE}/{x}" for x in ("app", "gone", "huge"))
    )
    assert page == "[Да](https://a.example/v1/x)\n\n[Redirected to https://a.example/v1/]"
    assert "may need JavaScript" in app
    assert gone == "https://a.example/gone answered with status 404.\n\n# Not found"
    assert "too complex" in huge


async def test_text_comes_as_it_is_and_other_types_are_named(project, web):
    only_text = ", and fetch reads only HTML, text and JSON."
    cases = [
        (b'{"a":  "<b>"}', "application/problem+json", '{"a":  "<b>"}'),
        (b"\x93caf\xe9\x94", 'text/plain; charset="ISO-8859-1"', "“café”"),
        ("日本".encode("shift_jis"), "text/csv;charset=Shift_JIS", "日本"),
        ("é".encode("utf-16"), "text/plain; charset=latin1", "é"),
        ("é".encode(), "text/plain; charset=base64", "é"),
        (b"x = 1", "application/octet-stream", "x = 1"),
        (b"", None, "[The response is empty.]"),
        (b"%PDF-1.7", "application/pdf", f"{SITE}/7 is application/pdf{only_text}"),
        (b"%PDF-1.7", None, f"{SITE}/8 is a binary file{only_text}"),
    ]
    for number, (body, kind, _) in enumerate(cases):
        web.serve(f"a.example/{number}", body, kind)
    told = await fetched(project, *(f"{SITE}/{number}" for number in range(len(cases))))
    assert told == [expected for *_, expected in cases]


async def test_size_and_redirects_are_bounded(project, web):
    packed = gzip.compress(b"a" * (2 * download.MAX_BODY_BYTES), 1)
    web.serve("a.example/big", packed, **{"content-encoding": "gzip"})
    web.serve("a.example/twice", gzip.compress(packed), **{"content-encoding": "gzip, gzip"})
    web.serve("a.example/torn", packed[:50], **{"content-encoding": "gzip"})
    web.redirect("a.example/loop", "/loop")
    web.redirect("a.example/file", "file:///notes")
    web.names["lost.example"] = []
    urls = [f"{SITE}/{each}" for each in ("big", "twice", "torn", "loop", "file")]
    big, twice, torn, loop, file, lost = await fetched(project, *urls, "https://lost.example")
    assert big.endswith(
        "were downloaded.]\n[Characters 0 to 51200 of 5242880. Read on with offset=51200.]"
    )
    assert "the encoding gzip, gzip" in twice
    assert "incomplete" in torn
    assert "redirects more than 10 times" in loop
    assert "must start with https://" in file
    assert lost == "Cannot find the host lost.example: Name or service not known."


async def test_a_long_page_is_downloaded_once_and_read_in_parts(project, web):
    text = "".join(f"línea {number}\n" for number in range(7000))
    web.serve("a.example/", text.encode())
    async with scripted_session(project, fetch(SITE), "More?", tools=["fetch"]) as (
        session,
        model,
        _,
    ):
        await session.prompt("Go")
        first, offset = re.fullmatch(
            r"(?s)(.*\n)\n\[.*offset=(\d+)\.\]", *said(session, "toolResult")
        ).groups()
        for reply in (fetch(SITE, offset=int(offset)), fetch(SITE, offset=10**6), "Done."):
            model.add(reply)
        await session.prompt("Yes")
        _, rest, beyond = said(session, "toolResult")
    assert (first + rest, len(web.requests)) == (text, 1)
    assert f"the page has {len(text)} characters" in beyond


async def test_a_silent_server_meets_an_abort_or_the_time_limit(project, web, monkeypatch):
    door = Door()
    web.pages["a.example/"] = door.wait
    async with scripted_session(project, fetch(SITE), tools=["fetch"]) as (session, *_):
        submission = await session.submit("Go")
        await door.reached.wait()
        await session.abort()
        assert (await submission.wait()).outcome == "aborted"
    monkeypatch.setattr(fetch_module, "TIME_LIMIT_SECONDS", 0)
    assert await fetched(project, SITE) == [f"Cannot fetch {SITE}/: it took more than 0 seconds."]


async def test_a_real_request_has_no_credentials_and_ends_at_the_bound(
    project, monkeypatch, tmp_path
):
    seen = []

    async def handle(request, connection):
        seen.append(request.headers)
        if request.path == "/":
            await connection.start(302, {"location": "/endless", "set-cookie": "a=b"})
            return await connection.finish()
        await connection.start(200, {"content-type": "text/plain"})
        while True:
            await connection.write(b"line\n" * 100_000)
            await anyio.lowlevel.checkpoint()

    (tmp_path / "netrc").write_text("default login made password up\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setattr(download, "resolve", lambda _: [ip_address("127.0.0.1")])
    without_proxies(monkeypatch)
    with serving(handle) as address:
        url = address.replace("127.0.0.1", "docs.example")
        [told] = await fetched(project, url, permission_rules={"allow": ["fetch(127.0.0.1)"]})
    assert "Only the first 5 MB" in told
    assert [set(each) for each in seen] == [{"host", "user-agent", "accept", "accept-encoding"}] * 2
    assert seen[0]["host"] == url.removeprefix("http://")


async def test_a_failure_with_a_binary_body_gives_its_status(project, web):
    web.serve("a.example/", b"\0\0\1", None, 503)
    assert await fetched(project, SITE) == [f"{SITE}/ answered with status 503."]
