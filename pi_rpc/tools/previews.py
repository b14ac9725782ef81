"""What edit and write would do, for the user to approve."""

from functools import partial
from pathlib import Path

from pi_rpc.tools.definition import failing_as, locate
from pi_rpc.tools.diffs import diff_of
from pi_rpc.tools.edit import MAX_EDIT_BYTES, EditPlan, plan_edit
from pi_rpc.tools.matching import Replacement, replace
from pi_rpc.tools.tool import Preview
from pi_rpc.types.approvals import FileChange
from pi_rpc.types.jsonio import JsonObject, without_surrogates
from pi_rpc.workspace.charsets import detect_charset
from pi_rpc.workspace.patches import patch_header
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace

MAX_SIDE_CHARS = 1024 * 1024


async def preview_edit(workspace: Workspace, arguments: JsonObject) -> Preview:
    plan = await plan_edit(workspace, arguments)
    return await run_in_daemon_thread(partial(_of_edit, workspace, plan))


async def preview_write(workspace: Workspace, arguments: JsonObject) -> Preview:
    name = arguments["path"]
    path = locate(workspace, name)
    with failing_as(f"write {name}"):
        try:
            before = await workspace.files.read(path, MAX_EDIT_BYTES + 1)
        except FileNotFoundError:
            before = None
    return await run_in_daemon_thread(
        partial(_of_write, workspace, path, before, arguments["content"])
    )


def _of_edit(workspace: Workspace, plan: EditPlan) -> Preview:
    header = patch_header(workspace.short_name(plan.path), existed=True, exists=True)
    change = _change(workspace, plan.path, plan.text, replace(plan.text, plan.replacements))
    return _preview(workspace, header + plan.diff.hunks, change, plan.before)


def _of_write(workspace: Workspace, path: Path, before: bytes | None, content: str) -> Preview:
    name = workspace.short_name(path)
    text = None if before is None else _as_text(before)
    patch = patch_header(name, existed=text is not None, exists=True) + _hunks(text or "", content)
    if before is not None and text is None:
        note = f"{name} is binary or too large to compare. All of it is replaced with this:\n"
        return _preview(workspace, note + patch, FileChange(path=str(path)), before)
    return _preview(workspace, patch, _change(workspace, path, text, content), before or b"")


def _hunks(old: str, new: str) -> str:
    return "" if old == new else diff_of("", old, [Replacement(0, len(old), new)]).hunks


def _as_text(data: bytes) -> str | None:
    charset = detect_charset(data) if len(data) <= MAX_EDIT_BYTES else None
    try:
        return charset.decode(data) if charset else None
    except UnicodeDecodeError:
        return None


def _change(workspace: Workspace, path: Path, before: str | None, after: str) -> FileChange:
    def side(text: str) -> str:
        return _shown(workspace, text.removeprefix("\ufeff"))  # An editor's text has no mark.

    if max(len(before or ""), len(after)) > MAX_SIDE_CHARS:
        return FileChange(path=str(path))
    return FileChange(path=str(path), before=before and side(before), after=side(after))


def _preview(workspace: Workspace, patch: str, change: FileChange, before: bytes) -> Preview:
    whole = before if len(before) <= MAX_EDIT_BYTES else None
    return Preview(_shown(workspace, patch), change, Path(change.path).resolve(), whole)


def _shown(workspace: Workspace, text: str) -> str:
    return without_surrogates(workspace.redact(text))
