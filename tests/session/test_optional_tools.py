"""Switching optional tools on by name, and lists that adjust the tools."""

import pytest

from pi_rpc import NotFoundError, SessionManager
from tests.support.sessions import scripted_session

MINE = {"settings": {"defaultTools": ["read", "ls", "-bash"]}}


@pytest.mark.parametrize(
    ("options", "offered"),
    [
        ({"settings": {"defaultTools": ["+todo"]}}, "read bash edit write todo"),
        (MINE | {"tools": ["+fetch", "+bash", "-ls"]}, "read fetch bash"),
        (MINE | {"tools": ["grep", "+todo"]}, "grep todo"),
        ({"tools": ["*", "-e*"]}, "read bash write grep find ls"),
        ({"tools": ["+todo"], "no_tools": True}, "todo"),
        (MINE | {"tools": ["+todo", "+fetch"], "exclude_tools": ["f*"]}, "read ls todo"),
    ],
)
async def test_a_list_adds_to_the_users_defaults(project, options, offered):
    async with scripted_session(project, **options) as (session, _, _):
        assert (session.active_tools, session.state().diagnostics) == (offered.split(), [])


async def test_configure_adjusts_what_the_session_has(project):
    async with scripted_session(project, tools=["read", "bash"]) as (session, _, _):
        assert "todo" not in [each.name for each in session.tools]
        for change, offered in [
            ("+todo -bash", "read todo"),
            ("+fetch", "read todo fetch"),
            ("-todo +bash", "read bash fetch"),
            ("", ""),
            ("+todo", "todo"),
        ]:
            session.configure(active_tools=change.split())
            assert session.active_tools == offered.split()
        with pytest.raises(NotFoundError, match="'tood'"):
            session.configure(active_tools=["+tood"])


async def test_adding_a_tool_gives_back_no_other_that_the_user_took_away(project):
    async with scripted_session(project, "Hello.") as (session, _, _):
        session.configure(active_tools=["-bash"])
        session.configure(active_tools=["-write"])
        await session.prompt("Hi")
    for expected in ("read edit todo", "read edit write todo"):
        options = {"session_manager": SessionManager.open(session.session_file), "tools": ["+todo"]}
        async with scripted_session(project, **options) as (session, _, _):
            assert session.active_tools == expected.split()
            session.configure(active_tools=["+write"])
            assert session.active_tools == ["read", "edit", "write", "todo"]
