"""The write tool."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from pi_rpc.tools.arguments import ToolArguments
from pi_rpc.tools.builtin_base import (
    BuiltinTool,
    OutsideSandbox,
    allowed_path,
    reporting_os_errors,
    resolve_path,
)
from pi_rpc.tools.diffs import diff_of, make_preview
from pi_rpc.tools.edit import MAX_EDIT_BYTES, MAX_PATCH_CHARS
from pi_rpc.tools.edit_matching import TextReplacement
from pi_rpc.tools.file_form import empty_file, is_as_approved, text_file
from pi_rpc.tools.hidden_keys import check_change
from pi_rpc.tools.tool import Preview, ToolCall, ToolError
from pi_rpc.tools.truncation import with_notes
from pi_rpc.types.jsonio import JsonObject, without_surrogates
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.atomic import FileChangedError
from pi_rpc.workspace.disk_files import turn_at
from pi_rpc.workspace.patches import patch_header
from pi_rpc.workspace.seen_files import Contents
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace


class WriteArguments(ToolArguments):
    path: str
    content: str
    outside_sandbox: OutsideSandbox = None


class WritePlan(NamedTuple):
    """A write that has been worked out and not yet made."""

    path: Path
    before: bytes | None
    """A missing file holds nothing. `None` means that it is too large to compare."""
    after: bytes
    existed: bool
    old_text: str | None
    """It is `None` if the file is missing, binary or too large."""
    new_text: str


async def plan_write(workspace: Workspace, arguments: JsonObject) -> WritePlan:
    """Works out what checked arguments would do, or raises `ToolError`. Nothing is written."""
    name = arguments["path"]
    if not name or name.endswith("/"):
        raise ToolError("path must name a file, not a directory.")
    path = await allowed_path(workspace, arguments, write=True)
    with reporting_os_errors(f"write {name}"):
        try:
            # A multiple of four, so that the start of a larger UTF-32 file still decodes.
            before = await workspace.editor.read_before_write(path, MAX_EDIT_BYTES + 4)
        except FileNotFoundError:
            before = None
        if before and not await _is_known(workspace, path, before):
            raise ToolError(
                f"Not written: {name} has text that you have not seen. Someone changed it since "
                "you read it, or you never did. Read all of it, or use edit."
            )
    content = without_surrogates(arguments["content"])
    cwd, secrets = workspace.cwd, workspace.options().secrets
    return await run_in_daemon_thread(lambda: _plan(name, path, before, content, cwd, secrets))


async def _is_known(workspace: Workspace, path: Path, data: bytes) -> bool:
    knowledge = workspace.seen.knowledge(path, await Contents.of(data), data)
    if knowledge == "untouched":
        return await workspace.editor.unsaved_text(path) is None
    return knowledge == "seen"


def _plan(
    name: str, path: Path, before: bytes | None, content: str, cwd: Path, secrets: Collection[str]
) -> WritePlan:
    old = None if before is None else text_file(name, before)
    form = old or empty_file(name)
    text = form.in_form(content)
    check_change(name, path, form.text, text, cwd, secrets)
    is_whole = len(before or b"") <= MAX_EDIT_BYTES
    return WritePlan(
        path,
        before=(before or b"") if is_whole else None,
        after=form.encode(text),
        existed=before is not None,
        old_text=old.text if old and is_whole else None,
        new_text=text,
    )


async def preview_write(workspace: Workspace, arguments: JsonObject) -> Preview:
    """Returns what the write would change, for the user to approve."""
    plan = await plan_write(workspace, arguments)
    return await run_in_daemon_thread(lambda: _preview(workspace, plan))


def _preview(workspace: Workspace, plan: WritePlan) -> Preview:
    name, old, new = workspace.short_name(plan.path), plan.old_text, plan.new_text
    patch = patch_header(name, existed=old is not None, exists=True)
    if new != (base := old or ""):
        patch += diff_of("", base, [TextReplacement(0, len(base), new)]).hunks
    if plan.existed and old is None:
        note = f"{name} is binary or too large to compare. All of it is replaced with this:\n"
        return make_preview(workspace, plan.path, note + patch, plan.before, None)
    return make_preview(workspace, plan.path, patch, plan.before, (old, new))


async def _run(workspace: Workspace, call: ToolCall) -> ToolResult:
    name = call.arguments["path"]
    async with turn_at(resolve_path(workspace, name)):
        plan = await plan_write(workspace, call.arguments)
        details = await run_in_daemon_thread(lambda: _details(name, plan))
        if call.arguments.get("outsideSandbox"):
            workspace.sandbox.expect_changes()
        written = await Contents.of(plan.after)
        with reporting_os_errors(f"write {name}"):
            if not await is_as_approved(call.replacing, plan.before):
                raise FileChangedError
            notes = await workspace.editor.write(plan.path, plan.after, replacing=plan.before)
        workspace.seen.wrote(plan.path, written)
    return ToolResult.text(with_notes(f"Wrote {name}.", notes), details)


def _details(name: str, plan: WritePlan) -> JsonObject | None:
    """Returns the change for a front end to show, if it is one of text and not too large."""
    old, new = plan.old_text or "", plan.new_text
    if old == new or (plan.existed and plan.old_text is None) or len(new) > MAX_PATCH_CHARS:
        return None
    patch = diff_of(name, old, [TextReplacement(0, len(old), new)]).patch
    if not plan.existed:
        patch = "--- /dev/null" + patch.removeprefix(f"--- {name}")
    return {"patch": patch} if len(patch) <= MAX_PATCH_CHARS else None


WRITE = BuiltinTool(
    name="write",
    kind="edit",
    description=(
        "Create a file, with any missing directories, or replace one whole, keeping its line "
        "endings and encoding. To change part of a file, use edit."
    ),
    arguments=WriteArguments,
    run=_run,
    title=lambda arguments: f"Write {arguments['path']}",
    preview=preview_write,
)
