"""What edit and write would do, for the user to approve."""

from pathlib import Path

from pi_rpc.tools.definition import failing_as, locate
from pi_rpc.tools.diffs import diff_of
from pi_rpc.tools.edit import MAX_EDIT_BYTES, plan_edit
from pi_rpc.tools.matching import Replacement
from pi_rpc.tools.tool import Preview
from pi_rpc.types.jsonio import JsonObject, without_surrogates
from pi_rpc.workspace.charsets import detect_charset
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace


async def preview_edit(workspace: Workspace, arguments: JsonObject) -> Preview:
    plan = await plan_edit(workspace, arguments)
    return _preview(workspace, plan.diff.patch, plan.path, plan.before)


async def preview_write(workspace: Workspace, arguments: JsonObject) -> Preview:
    name, content = arguments["path"], arguments["content"]
    path = locate(workspace, name)
    with failing_as(f"write {name}"):
        try:
            before = await workspace.files.read(path, MAX_EDIT_BYTES + 1)
        except FileNotFoundError:
            before = None
    patch = await run_in_daemon_thread(lambda: _patch(name, before, content))
    return _preview(workspace, patch, path, before or b"")


def _patch(name: str, before: bytes | None, content: str) -> str:
    text = "" if before is None else _as_text(before)
    if text is None:
        note = f"{name} is binary or too large to compare. All of it is replaced with this:\n"
        return note + _patch(name, None, content)
    header = f"--- {'/dev/null' if before is None else name}\n"
    if text == content:
        return f"{header}+++ {name}\n"
    patch = diff_of(name, text, [Replacement(0, len(text), content)]).patch
    return header + patch.removeprefix(f"--- {name}\n")


def _as_text(data: bytes) -> str | None:
    charset = detect_charset(data) if len(data) <= MAX_EDIT_BYTES else None
    try:
        return charset.decode(data) if charset else None
    except UnicodeDecodeError:
        return None


def _preview(workspace: Workspace, patch: str, path: Path, before: bytes) -> Preview:
    whole = before if len(before) <= MAX_EDIT_BYTES else None
    return Preview(without_surrogates(workspace.redact(patch)), path.resolve(), whole)
