"""A subfolder's AGENTS.md reaches the model when it first works there."""

import pytest

from pi_rpc import Attachment, ResourceLoader, SessionManager
from tests.support.sessions import call, calls, said, scripted_session, sent, summary, words

RULE = "Indent the web code with three spaces."
READ = calls(call("read", path="web/src/a.js"))


@pytest.fixture(autouse=True)
def web(project):
    (project / "web" / "src").mkdir(parents=True)
    (project / "web" / "AGENTS.md").write_text(RULE)
    (project / "web" / "src" / "a.js").write_text("one\n")
    return project / "web"


def times_told(model, text=RULE):
    return [sent(each).count(text) for each in model.requests]


async def after(project, *replies, **options):
    """Gives the last request's text and the session, once the model has made these calls."""
    async with scripted_session(project, *replies, "Done.", **options) as (session, model, _):
        assert (await session.prompt("Go")).text == "Done."
        return sent(model.requests[-1]), session


@pytest.mark.slow
@pytest.mark.parametrize(
    "touch",
    [
        call("read", path="web/src/a.js"),
        call("read", path="web/AGENTS.md"),
        call("ls", path="web"),
        call("grep", pattern="one", path="web/src"),
        call("bash", command="cd web && true"),
        call("bash", command="sort 'web/src/a.js' | head -1"),
    ],
    ids=str,
)
async def test_a_first_touch_brings_the_file_once(project, touch):
    script = [calls(call("ls")), calls(touch, touch), READ, "Done."]
    tools = ["read", "ls", "grep", "bash"]
    async with scripted_session(project, *script, tools=tools) as (session, model, _):
        await session.prompt("Go")
    assert times_told(model, "has instructions for work in") == [0, 0, 1, 1]
    in_results = str(session.messages).count(RULE)
    assert times_told(model)[2:] == [in_results or 1] * 2


async def test_an_attachment_brings_each_file_above_it_and_the_first_name_wins(project, web):
    (web / "src" / "AGENTS.override.md").write_bytes("Café rule.\r\n".encode("utf-16"))
    (web / "src" / "CLAUDE.md").write_text("Unused.")
    async with scripted_session(project, "A") as (session, model, _):
        await session.prompt("Go", attachments=[Attachment(uri=(web / "src" / "a.js").as_uri())])
    text = sent(model.requests[0])
    assert text.index(RULE) < text.index("Café rule.")
    assert "Unused." not in text


async def test_it_is_told_again_on_another_branch_and_after_a_compaction_only(project):
    options = {"settings": {"compaction": {"keepRecentTokens": 10}}}
    async with scripted_session(project, READ, "A", READ, "B", **options) as (session, model, _):
        await session.prompt("One")
        await session.branch(None)
        await session.prompt("Two")
    assert times_told(model) == [0, 1, 0, 1]

    options["session_manager"] = SessionManager.open(session.session_file)
    script = [summary("Notes."), READ, "C", "D", READ, "E"]
    async with scripted_session(project, *script, **options) as (session, model, _):
        await session.prompt("Three")
        await session.prompt(words(20))
        await session.compact()
        await session.prompt("Four")
    assert times_told(model) == [1, 1, 1, 0, 0, 1]


@pytest.mark.parametrize(
    "change",
    [call("write", path="web/new/b.js", content="b"), call("bash", command="rm web/src/a.js")],
    ids=str,
)
async def test_a_first_write_waits_until_the_model_has_seen_the_file(project, web, change):
    later = call("write", path="later.txt", content="x")
    script = [calls(call("read", path="web/src/a.js"), change, later), "A", calls(change), "B"]
    async with scripted_session(project, *script) as (session, model, _):
        before = sorted(project.rglob("*"))
        await session.prompt("One")
        assert sorted(project.rglob("*")) == before
        await session.prompt("Two")
    assert sorted(project.rglob("*")) != before
    assert "instructions you had not seen" in said(session, "toolResult")[1]
    assert times_told(model) == [0, 1, 1, 1]


async def test_the_user_is_not_asked_about_a_write_that_would_be_refused(project, web):
    asked = []

    async def approve(request):
        asked.append(request.args["content"])
        return {"decision": "allow"}

    writes = [calls(call("write", path="web/b.js", content=text)) for text in ("first", "second")]
    await after(project, *writes, permissions="ask", approve=approve)
    assert asked == ["second"] == [(web / "b.js").read_text()]


@pytest.mark.parametrize(
    "options",
    [
        {"permission_rules": {"deny": ["read(AGENTS.md)"]}},
        {"permission_rules": {"ask": ["read(web/*.md)"]}},
        {"resource_loader": ResourceLoader(use_context_files=False)},
    ],
)
async def test_a_hidden_file_is_not_told_and_stops_no_write(project, web, options):
    text, _ = await after(project, calls(call("write", path="web/b", content="b")), **options)
    assert RULE not in text
    assert (web / "b").exists()


async def test_installed_ignored_and_outside_folders_do_not_speak_for_the_project(
    project, tmp_path
):
    (project / ".gitignore").write_text("/vendor\nAGENTS.md\n")
    (tmp_path / "outside").mkdir()
    (project / "linked").symlink_to(tmp_path / "outside")
    folders = ["node_modules/x", "vendor/x", "linked"]
    for folder in folders:
        (project / folder).mkdir(parents=True, exist_ok=True)
        (project / folder / "AGENTS.md").write_text("Foreign.")
    text, _ = await after(project, calls(*(call("read", path=f"{f}/a") for f in folders)), READ)
    assert "Foreign." not in text
    assert RULE in text


@pytest.mark.parametrize(
    ("name", "trusted", "is_told"),
    [("a.md", False, False), ("a.md", True, True), (".env", True, False)],
)
async def test_a_link_out_of_the_project_needs_trust_and_markdown(
    project, web, tmp_path, name, trusted, is_told
):
    (tmp_path / name).write_text("Elsewhere.")
    (web / "src" / "AGENTS.md").symlink_to(tmp_path / name)
    text, session = await after(project, READ, trust_project=trusted)
    assert ("Elsewhere." in text) == is_told
    assert ("was skipped" in str(session.diagnostics.all())) != is_told


async def test_a_long_file_is_cut_and_says_where_it_goes_on(project, web):
    (web / "AGENTS.md").write_text(f"{'x' * 99}\n" * 2000)
    text, _ = await after(project, READ)
    assert "read the file with offset=513" in text
    assert len(text) < 60_000


@pytest.mark.parametrize("first", [READ, calls(call("read", path="web/AGENTS.md"))])
async def test_an_edited_file_is_told_again_and_the_earlier_requests_stay(project, web, first):
    script = [first, READ, "A", READ, READ, "B", READ, "C"]
    async with scripted_session(project, *script) as (session, model, _):
        for text in (RULE, "Use tabs.", RULE):
            (web / "AGENTS.md").write_text(text)
            await session.prompt("Go")
    assert times_told(model, "Use tabs.") == [0, 0, 0, 0, 1, 1, 1, 1]
    assert times_told(model) == [0, 1, 1, 1, 1, 1, 1, 2]
    assert times_told(model, "have changed")[-1] == 2


async def test_the_write_that_waits_is_no_failure_and_asks_for_no_rule(project):
    write = calls(call("write", path="web/b", content="b"))
    async with scripted_session(project, write, write, "A") as (session, _, heard):
        result = await session.prompt("Go")
    assert [each.result.denied for each in heard.of("tool_execution_end")] == [True, None]
    assert (result.outcome, result.refused, result.changed_files) == ("completed", None, ["web/b"])
