"""The write tool."""

from contextlib import suppress
from pathlib import Path

from pi_rpc.tools.definition import Definition, failing_as, field, fields, locate
from pi_rpc.tools.edit import MAX_EDIT_BYTES
from pi_rpc.tools.tool import ToolCall, ToolError
from pi_rpc.tools.truncation import with_notes
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.files import turn_at
from pi_rpc.workspace.redaction import REDACTED
from pi_rpc.workspace.workspace import Workspace


async def _run(workspace: Workspace, call: ToolCall) -> ToolResult:
    name, content = call.arguments["path"], call.arguments["content"]
    if not name or name.endswith("/"):
        raise ToolError("path must name a file, not a directory.")
    path = locate(workspace, name)
    async with turn_at(path):
        if REDACTED in content and await _holds_a_secret(workspace, path):
            raise ToolError(
                f"Not written: {REDACTED} would replace the real key in {name}. "
                "Use edit on the text around it."
            )
        with failing_as(f"write {name}"):
            notes = await workspace.files.write(path, content.encode(), call.replacing)
    return ToolResult.text(with_notes(f"Wrote {name}.", notes))


async def _holds_a_secret(workspace: Workspace, path: Path) -> bool:
    with suppress(OSError):
        text = (await workspace.files.read(path, MAX_EDIT_BYTES)).decode(errors="replace")
        return workspace.redact(text) != text
    return False


WRITE = Definition(
    name="write",
    kind="edit",
    description=(
        "Create a file, with any missing directories, or replace one whole. "
        "To change part of a file, use edit."
    ),
    parameters=fields(["path", "content"], path=field("string"), content=field("string")),
    run=_run,
    title=lambda arguments: f"Write {arguments['path']}",
)
