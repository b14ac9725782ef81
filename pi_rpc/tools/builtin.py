"""The tools that every session can have."""

from pi_rpc.tools.bash import BASH
from pi_rpc.tools.edit import EDIT
from pi_rpc.tools.ls import LS
from pi_rpc.tools.read import READ
from pi_rpc.tools.search import FIND, GREP
from pi_rpc.tools.tool import Tool
from pi_rpc.tools.write import WRITE
from pi_rpc.workspace.workspace import Workspace

DEFAULT_TOOL_NAMES = ("read", "bash", "edit", "write")


def builtin_tools(workspace: Workspace) -> list[Tool]:
    """The default tools, then the optional grep, find and ls."""
    return [each.bind(workspace) for each in (READ, BASH, EDIT, WRITE, GREP, FIND, LS)]
