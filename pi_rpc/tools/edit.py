"""The edit tool, with its advice to the model when `oldText` is not in the file."""

import difflib
import heapq
import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from pi_rpc.tools.arguments import ToolArguments
from pi_rpc.tools.builtin_base import (
    BuiltinTool,
    OutsideSandbox,
    allowed_path,
    reporting_os_errors,
    resolve_path,
)
from pi_rpc.tools.diffs import TextDiff, diff_of, make_preview
from pi_rpc.tools.edit_matching import (
    Edit,
    Mismatch,
    MismatchError,
    TextReplacement,
    fold,
    match_edits,
    replace,
    split_lines,
)
from pi_rpc.tools.file_form import is_as_approved, text_file
from pi_rpc.tools.hidden_keys import check_change
from pi_rpc.tools.tool import Preview, ToolCall, ToolError
from pi_rpc.tools.truncation import with_notes
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.atomic import FileChangedError
from pi_rpc.workspace.disk_files import turn_at
from pi_rpc.workspace.patches import patch_header
from pi_rpc.workspace.redaction import REDACTED, redact
from pi_rpc.workspace.seen_files import Contents
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace

MAX_EDIT_BYTES = 32 * 1024 * 1024
MAX_PATCH_CHARS = 1024 * 1024  # Details are stored in the session and sent to the front end.
_EXPLAINED_MISMATCHES = 5
_COMMON_LINE = 50  # A line that occurs more often than this says nothing about the place.
_COMPARED_LINES = 20_000
_SHOWN_LINES = 12
_LINE_CHARS = 240


class _EditItem(ToolArguments):
    old_text: str
    new_text: str


class EditArguments(ToolArguments):
    path: str
    edits: list[_EditItem] = Field(min_length=1)
    outside_sandbox: OutsideSandbox = None

    @classmethod
    def normalize(cls, arguments: JsonObject) -> JsonObject:
        """Accepts `edits` as JSON text or as one object, and one edit at the top level."""
        edits = arguments.get("edits")
        if isinstance(edits, str):
            with suppress(ValueError, RecursionError):
                edits = json.loads(edits, strict=False)  # Its line ends are often left unescaped.
        if isinstance(edits, dict):
            edits = [edits]
        keys = ("oldText", "newText")
        lone = {key: arguments[key] for key in keys if arguments.get(key) is not None}
        if lone and isinstance(edits, list | None) and lone not in (edits or []):
            edits = [*(edits or []), lone]
        return arguments if edits is None else {**arguments, "edits": edits}


class EditPlan(NamedTuple):
    """An edit that has been worked out and not yet written."""

    path: Path
    before: bytes
    after: bytes
    text: str
    """This is `before` as text."""
    replacements: Sequence[TextReplacement]
    diff: TextDiff


async def plan_edit(workspace: Workspace, arguments: JsonObject) -> EditPlan:
    """Works out what checked arguments would do, or raises `ToolError`. Nothing is written."""
    name = arguments["path"]
    path = await allowed_path(workspace, arguments, write=True)
    edits = [Edit(edit["oldText"], edit["newText"]) for edit in arguments["edits"]]
    secrets = workspace.options().secrets
    with reporting_os_errors(f"edit {name}"):
        before = await workspace.editor.read(path, MAX_EDIT_BYTES + 1)
    return await run_in_daemon_thread(
        lambda: _plan(name, path, before, edits, workspace.cwd, secrets)
    )


async def preview_edit(workspace: Workspace, arguments: JsonObject) -> Preview:
    """Returns what the edit would change, for the user to approve."""
    plan = await plan_edit(workspace, arguments)
    return await run_in_daemon_thread(lambda: _preview(workspace, plan))


def _preview(workspace: Workspace, plan: EditPlan) -> Preview:
    header = patch_header(workspace.short_name(plan.path), existed=True, exists=True)
    texts = plan.text, replace(plan.text, plan.replacements)
    return make_preview(workspace, plan.path, header + plan.diff.hunks, plan.before, texts)


async def _run(workspace: Workspace, call: ToolCall) -> ToolResult:
    name = call.arguments["path"]
    async with turn_at(resolve_path(workspace, name)):
        plan = await plan_edit(workspace, call.arguments)
        if call.arguments.get("outsideSandbox"):
            workspace.sandbox.expect_changes()
        before, after = await Contents.of(plan.before), await Contents.of(plan.after)
        knowledge = workspace.seen.knowledge(plan.path, before, plan.before)
        with reporting_os_errors(f"edit {name}"):
            try:
                if not await is_as_approved(call.replacing, plan.before):
                    raise FileChangedError
                # Turns bind only our own tools, and matching in a large file can take seconds.
                notes = await workspace.editor.write(plan.path, plan.after, replacing=plan.before)
            except FileChangedError:
                problem = f"Not edited: something else just changed {name}. Read it again."
                raise ToolError(problem) from None
        # An edit shows the model nothing, so what others had changed stays unseen.
        write = workspace.editor.last_write(plan.path)
        was_unsaved = write is not None and write.replaced_unsaved_text
        if knowledge == "seen" or (knowledge == "untouched" and not was_unsaved):
            workspace.seen.wrote(plan.path, after)
    diff = plan.diff
    text = f"Edited {name}; the first change is at line {diff.first_changed_line}."
    if any(replacement.loose for replacement in plan.replacements):
        text += " oldText matched apart from look-alike characters or trailing spaces."
    text = with_notes(text, notes)
    shown = {"diff": diff.numbered, "patch": diff.patch}
    details = shown if len(diff.patch) <= MAX_PATCH_CHARS else {}
    return ToolResult.text(text, {**details, "firstChangedLine": diff.first_changed_line})


def _plan(
    name: str, path: Path, before: bytes, edits: Sequence[Edit], cwd: Path, secrets: Collection[str]
) -> EditPlan:
    if len(before) > MAX_EDIT_BYTES:
        raise ToolError(f"{name} is over {MAX_EDIT_BYTES >> 20} MiB. Change it with bash.")
    file = text_file(name, before)
    if file is None:
        raise ToolError(f"{name} is binary, and edit changes only text.")
    text = file.text
    try:
        replacements = match_edits(text, edits)
    except MismatchError as error:
        raise _explain(name, text, edits, error.mismatches, secrets) from None
    edited = replace(text, replacements)
    if edited == text:
        raise ToolError(f"{name} is unchanged: newText is the same as the text that it replaces.")
    check_change(name, path, text, edited, cwd, secrets)
    after = file.encode(edited)
    return EditPlan(path, before, after, text, replacements, diff_of(name, text, replacements))


def _explain(
    name: str,
    text: str,
    edits: Sequence[Edit],
    mismatches: Sequence[Mismatch],
    secrets: Collection[str],
) -> ToolError:
    shown = redact(text, secrets)  # The advice clips long lines, and half a key would go unnoticed.
    resend = " Correct these, and resend every edit:" if len(edits) > 1 else ""
    lines = [f"{name} is unchanged.{resend}"]
    for mismatch in mismatches[:_EXPLAINED_MISMATCHES]:
        edit = edits[mismatch.index]
        advice = (
            f" {_advice_for_missing(shown, edit, holds_key=shown != text)}"
            if mismatch.missing
            else ""
        )
        lines.append(f"edits[{mismatch.index}].oldText {mismatch.problem}{advice}")
    if others := mismatches[_EXPLAINED_MISMATCHES:]:
        lines.append("Also failed: " + ", ".join(f"edits[{each.index}]" for each in others))
    return ToolError("\n".join(lines))


def _advice_for_missing(text: str, edit: Edit, *, holds_key: bool = False) -> str:
    """Tells the model what to do about an edit that matched nowhere in `text`."""
    if not text:
        return "The file is empty. Use write."
    if REDACTED in edit.old and holds_key:
        return (
            f"{REDACTED} is not the file's real text. Leave it out, or change that line with sed."
        )
    lines = split_lines(text.removeprefix("\ufeff"))
    wanted = split_lines(edit.old.strip("\r\n"))
    start = _likeliest_start(
        [_without_spaces(line) for line in lines], [_without_spaces(line) for line in wanted]
    )
    if start is None:
        return "Nothing like it is there. Read the file again."
    first = max(start, 0)
    near = lines[first : start + len(wanted)]
    differing = _first_difference(near, wanted[first - start :])
    skipped = max(min(differing - _SHOWN_LINES // 2, len(near) - _SHOWN_LINES), 0)
    shown = [_clip(line) for line in near[skipped : skipped + _SHOWN_LINES]]
    if edit.new.strip() and split_lines(edit.new.strip("\r\n")) == near:
        return f"newText is already at line {first + 1}."
    same_but_for_spaces = list(map(_without_spaces, near)) == list(map(_without_spaces, wanted))
    how = "only in whitespace, first" if same_but_for_spaces else "first"
    return "\n".join(
        [
            f"The nearest text differs {how} at line {first + differing + 1}. "
            f"From line {first + skipped + 1} it reads:",
            *shown,
        ]
    )


def _without_spaces(line: str) -> str:
    return "".join(fold(line).split())


def _likeliest_start(lines: Sequence[str], wanted: Sequence[str]) -> int | None:
    """Returns where the quoted lines most likely start. A long, rare line counts most."""
    places = defaultdict(list)
    for number, line in enumerate(lines):
        places[line].append(number)
    votes: defaultdict[int, float] = defaultdict(float)
    for index, line in enumerate(wanted):
        found = places.get(line, ())
        if line and len(found) <= _COMMON_LINE:
            for number in found:
                votes[number - index] += len(line) / len(found)
    if votes:
        return max(votes, key=votes.__getitem__)
    longest = max(wanted, key=len)
    similar = _most_similar(longest, list(islice(places, _COMPARED_LINES))) if longest else None
    return None if similar is None else places[similar][0] - wanted.index(longest)


def _most_similar(wanted: str, lines: Sequence[str]) -> str | None:
    if containing := next((line for line in lines if wanted in line), None):
        return containing
    # Comparing is costly, so only the lines that share most pairs of letters are compared.
    pairs = set(pairwise(wanted))
    short = (line for line in lines if len(line) <= _LINE_CHARS)
    likely = heapq.nlargest(20, short, key=lambda line: len(pairs.intersection(pairwise(line))))
    return next(iter(difflib.get_close_matches(wanted, likely, n=1)), None)


def _first_difference(near: Sequence[str], wanted: Sequence[str]) -> int:
    for index, (line, quoted) in enumerate(zip(near, wanted, strict=False)):
        line, quoted = fold(line).rstrip(), fold(quoted).rstrip()
        # The quotation may start and stop in mid-line.
        fits = line.endswith(quoted) if index == 0 else line == quoted
        if not fits:
            return index
    return len(near) - 1


def _clip(line: str) -> str:
    return line if len(line) <= _LINE_CHARS else line[:_LINE_CHARS] + "…"


EDIT = BuiltinTool(
    name="edit",
    kind="edit",
    description=(
        "Replace text in an existing file. Copy each oldText exactly, indentation included, and "
        "make it just long enough to occur once. Put all changes to a file in one call: each is "
        "matched against the original, so they must not overlap. If one fails, none is applied. "
        "Line endings and encoding are kept."
    ),
    arguments=EditArguments,
    run=_run,
    title=lambda arguments: f"Edit {arguments['path']}",
    preview=preview_edit,
)
