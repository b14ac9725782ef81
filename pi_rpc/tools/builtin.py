"""The tools that every session can have."""

from pi_rpc.tools.ask import ask_tool
from pi_rpc.tools.bash import bash_tool
from pi_rpc.tools.builtin_base import BuiltinTool
from pi_rpc.tools.edit import EDIT
from pi_rpc.tools.fetch.fetch import fetch_tool
from pi_rpc.tools.fetch.permit import Admit
from pi_rpc.tools.grep_find_ls import FIND, GREP, LS
from pi_rpc.tools.jobs import Jobs
from pi_rpc.tools.read import READ
from pi_rpc.tools.todo import TODO
from pi_rpc.tools.tool import Tool
from pi_rpc.tools.write import WRITE
from pi_rpc.types.questions import AskUser
from pi_rpc.workspace.workspace import Workspace

DEFAULT_TOOL_NAMES = ("read", "bash", "edit", "write")
OPTIONAL_TOOL_NAMES = ("agent", "ask", "todo", "fetch")
"""A session has one of these only while a list gives its name. No pattern switches it on."""


def unbound_tools(jobs: Jobs) -> list[BuiltinTool]:
    return [READ, bash_tool(jobs), EDIT, WRITE, GREP, FIND, LS]


def builtin_tools(workspace: Workspace, jobs: Jobs) -> list[Tool]:
    """Returns the default tools, followed by grep, find and ls."""
    return [each.bind(workspace) for each in unbound_tools(jobs)]


def optional_tools(
    workspace: Workspace, session_id: str, ask_user: AskUser | None, admit: Admit
) -> list[Tool]:
    """Returns the optional tools but `agent`. Without somebody to ask, there is no `ask`."""
    asking = [ask_tool(session_id, ask_user)] if ask_user else []
    return [each.bind(workspace) for each in (*asking, TODO, fetch_tool(admit))]
