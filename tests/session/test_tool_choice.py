"""Which tools the model is offered, and which of its calls may run."""

import pytest

from tests.support.sessions import Door, call, calls, hook, said, scripted_session

CUSTOM = {"custom_tools": [Door.tool(None, "mine")]}


@pytest.mark.parametrize(
    ("options", "offered"),
    [
        ({}, "read bash edit write"),
        ({"tools": ["grep", "read"]}, "grep read"),
        ({"tools": ["grep", "read"], "exclude_tools": ["read"]}, "grep"),
        (CUSTOM | {"exclude_tools": ["bash"]}, "read edit write mine"),
        (CUSTOM | {"tools": ["ls"]}, "ls"),
        (CUSTOM | {"no_tools": True}, ""),
        ({"settings": {"defaultTools": ["+ls", "-write"]}}, "read bash edit ls"),
    ],
)
async def test_an_allowlist_replaces_the_defaults_and_a_denylist_filters(project, options, offered):
    reply = {"text": "Hello.", "expect": {"tools": offered.split()}}
    async with scripted_session(project, reply, **options) as (session, _, _):
        assert session.active_tools == offered.split()
        assert (await session.prompt("Hi")).text == "Hello."


async def test_a_tool_that_is_not_offered_cannot_be_called(project):
    script = [calls(call("bash", command="touch made")), "Done."]
    async with scripted_session(project, *script, tools=["read", "bsah"]) as (session, _, _):
        await session.prompt("Go")

        assert said(session, "toolResult") == ["There is no tool 'bash'. Your tools: read."]
        assert ["'bsah'" in each.message for each in session.state().diagnostics] == [True]


async def test_the_lists_that_a_caller_gave_or_was_given_are_not_the_sessions_own(project):
    allowed, denied = ["read", "ls"], []
    async with scripted_session(project, tools=allowed, exclude_tools=denied) as (session, _, _):
        allowed.append("bash")
        denied.append("grep")
        session.tools.clear()
        session.state().active_tools.clear()
        await session.reload()
        assert session.active_tools == ["read", "ls"]

        session.configure(active_tools=(chosen := ["grep"]))
        chosen.clear()
        assert session.active_tools == ["grep"]


async def test_the_tools_follow_each_change_to_what_they_are_made_from(project, monkeypatch):
    async with scripted_session(project, settings={"defaultTools": ["read"]}) as (session, _, _):
        assert session.active_tools == ["read"]
        session.services.settings.default_tools.append("ls")
        assert session.active_tools == ["read", "ls"]

        added = {}
        monkeypatch.setattr(type(session.services.extensions), "tools", added)
        added.update(a=Door.tool(None, "a"), b=Door.tool(None, "b"))
        assert session.active_tools == ["read", "ls", "a", "b"]
        added["a"] = added.pop("a")
        assert session.active_tools == ["read", "ls", "b", "a"]


ATTEMPTS = {
    "read": call("read", path="a.txt"),
    "inside": call("write", path="new/b.txt", content=""),
    "outside": call("write", path="../b.txt", content=""),
    "linked": call("write", path="link/c.txt", content=""),
    "git": call("write", path=".git/config", content=""),
    "pi": call("write", path=".pi/settings.json", content="{}"),
    "bash": call("bash", command="true"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "allowed"),
    [
        ("auto", list(ATTEMPTS)),
        ("acceptEdits", ["read", "inside"]),
        ("ask", ["read"]),
        ("readOnly", ["read"]),
    ],
)
async def test_a_question_that_nobody_can_answer_is_a_denial(project, mode, allowed):
    (project / "a.txt").write_text("alpha")
    (project / "link").symlink_to(project.parent)
    script = [calls(*ATTEMPTS.values(), chunkSize=99), "Done."]
    async with scripted_session(project, *script) as (session, _, _):
        session.configure(permissions=mode)
        await session.prompt("Go")

    results = zip(ATTEMPTS, said(session, "toolResult"), strict=True)
    assert [name for name, text in results if not text.startswith("Not run")] == allowed
    assert (project.parent / "b.txt").exists() == (mode == "auto")


async def test_permission_is_judged_after_a_hook_has_changed_the_arguments(project):
    script = [calls(ATTEMPTS["inside"]), "Done."]
    async with scripted_session(project, *script, permissions="acceptEdits") as (session, _, _):
        hook(session, "tool_call", lambda event: event.input.update(path="../b.txt"))
        await session.prompt("Go")

    assert "needs the user's approval" in said(session, "toolResult")[0]
    assert not (project.parent / "b.txt").exists()
