"""What the built-in tools share: their definition, path handling, errors and notes."""

import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import Field

from pi_rpc.tools.arguments import ToolArguments, coerce, parse_arguments
from pi_rpc.tools.redacting import redacting
from pi_rpc.tools.tool import CallSummary, Preview, Tool, ToolCall, ToolError
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import text_block
from pi_rpc.types.tools import Location, ToolKind, ToolResult
from pi_rpc.workspace.sandbox.sandbox import ADVICE
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace

_Run: TypeAlias = Callable[[Workspace, ToolCall], Awaitable[ToolResult]]
OutsideSandbox: TypeAlias = Annotated[
    bool | None, Field(description="Only after the sandbox denied it. The user is asked")
]

_MAX_NAMES = 20
_TITLE_CHARS = 120


@dataclass(frozen=True, kw_only=True)
class BuiltinTool:
    """A built-in tool before it is bound to a workspace."""

    name: str
    kind: ToolKind
    description: str
    arguments: type[ToolArguments]
    run: _Run
    title: Callable[[JsonObject], str]
    preview: Callable[[Workspace, JsonObject], Awaitable[Preview]] | None = None
    read_only: bool = False
    """A tool of the kind `read` or `search` is read-only in any case."""
    sequential: bool = False

    def bind(self, workspace: Workspace) -> Tool:
        tool = Tool(
            name=self.name,
            description=self.description,
            parameters=self.arguments.parameters(),
            execute=partial(self.run, workspace),
            check_arguments=self._check,
            summarize=partial(self._summarize, workspace),
            preview=partial(self.preview, workspace) if self.preview else None,
            kind=self.kind,
            read_only=self.read_only or self.kind in ("read", "search"),
            sequential=self.sequential,
        )
        return redacting(tool, lambda: workspace.options().secrets)

    def _check(self, arguments: JsonObject) -> JsonObject:
        coerced = coerce(self.arguments.normalize(arguments), self.arguments.parameters())
        parsed = parse_arguments(self.arguments, coerced)
        checked = parsed.model_dump(by_alias=True, exclude_unset=True)
        _check_path(checked.get("path", ""))
        return checked

    def _summarize(self, workspace: Workspace, arguments: JsonObject) -> CallSummary:
        first, *others = self.title(arguments).strip().splitlines() or [self.name]
        title = first[:_TITLE_CHARS] + ("…" if others or len(first) > _TITLE_CHARS else "")
        if "path" not in arguments:
            return CallSummary(title)
        path = str(workspace.resolve(arguments["path"]))
        return CallSummary(title, [Location(path=path, line=arguments.get("offset"))])


def resolve_path(workspace: Workspace, path: str) -> Path:
    resolved = workspace.resolve(path)
    if resolved.is_relative_to(workspace.cwd):
        require_cwd(workspace)
    return resolved


async def allowed_path(workspace: Workspace, arguments: JsonObject, *, write: bool = False) -> Path:
    """Returns the call's path, or raises `ToolError` if the sandbox keeps the call from it."""
    name = arguments.get("path") or "."
    path = resolve_path(workspace, name)
    if write and (copy := workspace.copy):
        target = Path(await run_in_daemon_thread(lambda: os.path.realpath(path)))
        if own := copy.counterpart(target):
            advice = f"Use {own}." if own != path else "It is shared through a link. Leave it."
            raise ToolError(
                f"{target} is in the original, but you work in a private copy. {advice}"
            )
        from pi_rpc.workspace.copies.base import note_edit

        with reporting_os_errors(f"use {name}"):
            await run_in_daemon_thread(lambda: note_edit(copy, target))
    is_outside = write and bool(arguments.get("outsideSandbox"))
    # A failed edit quotes the file before anybody is asked, so credentials stay hidden even then.
    if is_outside and not await run_in_daemon_thread(lambda: os.path.lexists(path)):
        return path
    with reporting_os_errors(f"use {name}"):
        refusal = await workspace.sandbox.refusal(path, write=write and not is_outside)
    if refusal and is_outside:
        raise ToolError(f"The sandbox denied this: {refusal}. Only bash can leave it for that.")
    if refusal:
        raise ToolError(f"The sandbox denied this: {refusal}.{f' {ADVICE}' * write}")
    return path


def require_cwd(workspace: Workspace) -> None:
    if not os.path.isdir(workspace.cwd):  # noqa: PTH112 (pathlib raises for lack of permission)
        raise ToolError(
            f"The working directory {workspace.cwd} no longer exists. Ask the user to restore it."
        )


@contextmanager
def reporting_os_errors(action: str) -> Iterator[None]:
    """Turns an `OSError` into a tool error that reads "Cannot ACTION: cause."."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {action}: {error.strerror or error}.") from error


def _check_path(path: str) -> None:
    try:
        if b"\0" in os.fsencode(path):
            raise ToolError("path: A path cannot hold a NUL character.")
    except UnicodeEncodeError as error:
        raise ToolError(f"path: The {error.encoding} locale cannot spell it. Use bash.") from None


def noting_unsaved(run: _Run) -> _Run:
    """Makes a tool that sees only the disk say which files are unsaved in the editor."""

    async def run_and_note(workspace: Workspace, call: ToolCall) -> ToolResult:
        at_start = (
            workspace.editor.unsaved_paths()
        )  # A save during a long command comes too late for it.
        result = await run(workspace, call)
        names = sorted(map(workspace.short_name, {*at_start, *workspace.editor.unsaved_paths()}))
        if not names:
            return result
        more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
        note = (
            f"[Unsaved in the editor, so not the same on disk: {', '.join(names[:_MAX_NAMES])}"
            f"{more}. This call saw the disk; read, edit and write use the editor's text.]"
        )
        return result.model_copy(update={"content": [*result.content, text_block(note)]})

    return run_and_note
