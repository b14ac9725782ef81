"""The tools that every session can have."""

from dataclasses import replace
from functools import partial

from pi_rpc.tools.bash import BASH
from pi_rpc.tools.edit import EDIT
from pi_rpc.tools.ls import LS
from pi_rpc.tools.previews import preview_edit, preview_write
from pi_rpc.tools.read import READ
from pi_rpc.tools.search import FIND, GREP
from pi_rpc.tools.tool import Tool
from pi_rpc.tools.write import WRITE
from pi_rpc.workspace.workspace import Workspace

DEFAULT_TOOL_NAMES = ("read", "bash", "edit", "write")

_PREVIEWS = {"edit": preview_edit, "write": preview_write}


def builtin_tools(workspace: Workspace) -> list[Tool]:
    """The default tools, then the optional grep, find and ls."""
    tools = [each.bind(workspace) for each in (READ, BASH, EDIT, WRITE, GREP, FIND, LS)]
    return [
        replace(tool, preview=partial(_PREVIEWS[tool.name], workspace))
        if tool.name in _PREVIEWS
        else tool
        for tool in tools
    ]
