"""A client's `optionalTools` are defaults, which every choice of the user's overrules."""

import pytest

from tests.support.memory_server import served
from tests.support.sessions import write_settings

OPTIONAL = ["agent", "ask", "todo", "fetch"]


@pytest.mark.parametrize(
    ("setting", "flags", "left"),
    [
        (None, {}, OPTIONAL),
        (["+grep", "-fetch"], {}, ["agent", "ask", "todo"]),
        (["read", "todo"], {}, ["todo"]),
        ([], {}, []),
        (None, {"tools": ["-agent"]}, ["ask", "todo", "fetch"]),
        (None, {"tools": ["read"]}, []),
        (None, {"exclude_tools": ["fetch"]}, ["agent", "ask", "todo"]),
        (None, {"no_tools": True}, []),
        (None, {"no_builtin_tools": True}, []),
    ],
)
async def test_they_are_on_in_every_session_unless_the_user_chose(
    project, agent_dir, setting, flags, left
):
    write_settings(agent_dir, {} if setting is None else {"defaultTools": setting})
    async with served(project, **flags) as peer:
        options = {"dialogs": True, "optionalTools": OPTIONAL}
        first = (await peer.call("initialize", initializationOptions=options))["session"]
        second = (await peer.call("session/new"))["state"]
    for state in (first, second):
        assert [name for name in OPTIONAL if name in state["activeTools"]] == left
