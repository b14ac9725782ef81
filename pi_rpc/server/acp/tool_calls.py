"""Describes tool calls as ACP shows them, with titles, locations, output and diffs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pi_rpc.server.acp.content import to_block
from pi_rpc.types.events import ToolExecutionStart
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import UserBlock
from pi_rpc.types.model_input import fenced
from pi_rpc.types.questions import ApprovalRequest
from pi_rpc.types.tools import ToolResult

_HUNK_HEADER = re.compile(r"^@@ -\d[^\n]*\n", re.MULTILINE)
_ROW = re.compile(r"^([ +-])([^\n]*)\n(\\[^\n]*\n)?", re.MULTILINE)
_FINER_KINDS = {"fetch": "fetch", "todo": "think"}


@dataclass(frozen=True)
class ShownCall:
    """Draws one tool call, from its start to its outcome."""

    start: ToolExecutionStart

    @property
    def path(self) -> str | None:
        """The file that the call changes."""
        locations = self.start.locations
        return locations[0].path if locations and self.start.kind == "edit" else None

    def fields(self, status: str) -> JsonObject:
        start = self.start
        return {
            "toolCallId": start.tool_call_id,
            "title": start.title,
            "name": start.tool_name,
            "kind": kind_of(start.tool_name, start.kind),
            "status": status,
            "locations": [each.to_json() for each in start.locations or ()],
            "rawInput": start.args,
        }

    def outcome(self, result: ToolResult, replaced: str | None = None) -> JsonObject:
        """Returns the fields that a result sets. `replaced` is what a write found in the file."""
        if result.is_error:
            return {"status": "failed", "content": output(result.content)}
        details = result.details if isinstance(result.details, dict) else {}
        content = self._diffs(details.get("patch"), replaced) or output(result.content)
        line = details.get("firstChangedLine")
        has_line = self.path and isinstance(line, int) and line > 0
        moved = {"locations": [{"path": self.path, "line": line}]} if has_line else {}
        return {"status": "completed", "content": content, **moved}

    def _diffs(self, patch: object, replaced: str | None) -> list[JsonObject]:
        written = self.start.args.get("content")
        if self.path and self.start.tool_name == "write" and isinstance(written, str):
            return [_diff(self.path, replaced, written)]
        return diffs_in(patch, self.path) if self.path and isinstance(patch, str) else []


def kind_of(tool_name: str, kind: str) -> str:
    """Returns ACP's kind for a tool. It has a few that we lack."""
    return _FINER_KINDS.get(tool_name, kind) if kind == "other" else kind


def proposal(request: ApprovalRequest, *, all_in_title: bool) -> JsonObject:
    """Returns the fields that show what waits for approval, which a hook may have changed."""
    args, change = request.args, request.change
    caution = "" if request.caution is None else f" ({request.caution.removesuffix('.')})"
    shown: JsonObject = {"title": request.title + caution, "rawInput": args}
    if request.tool_name == "bash" and isinstance(command := args.get("command"), str):
        shown["content"] = [verbatim(command)]
        if all_in_title and command not in request.title:
            shown["title"] += f"\n{fenced(command)}"
    elif change and request.patch is not None:
        diffs = diffs_in(request.patch, change.path)
        if len(diffs) > 1 and change.after is not None:  # Some clients show only one of them.
            diffs = [_diff(change.path, change.before, change.after)]
        shown |= {"content": diffs, "locations": [{"path": change.path}]}
    return shown


def output(blocks: Sequence[UserBlock]) -> list[JsonObject]:
    return [
        verbatim(block["text"])
        if block["type"] == "text"
        else {"type": "content", "content": to_block(block)}
        for block in blocks
    ]


def verbatim(text: str) -> JsonObject:
    """Returns the text in a code block, since clients render text as Markdown."""
    return {"type": "content", "content": {"type": "text", "text": fenced(text)}}


def diffs_in(patch: str, path: str) -> list[JsonObject]:
    """Returns one diff for each hunk of a unified diff, after any remark that heads it."""
    header, *hunks = _HUNK_HEADER.split(patch)
    is_new = header.startswith("--- /dev/null\n")
    remark = [] if header.startswith("--- ") else [verbatim(header.partition("\n")[0])]
    return remark + [
        _diff(path, None if is_new else _without("+", hunk), _without("-", hunk)) for hunk in hunks
    ]


def _without(unwanted: str, hunk: str) -> str:
    return "".join(
        text + ("" if no_line_end else "\n")
        for sign, text, no_line_end in _ROW.findall(hunk)
        if sign != unwanted
    )


def _diff(path: str, old: str | None, new: str) -> JsonObject:
    before = {} if old is None else {"oldText": old}
    return {"type": "diff", "path": path, **before, "newText": new}
