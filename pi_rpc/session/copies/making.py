"""Takes a project's files as the user sees them, and opens the copy that a session works in."""

import os
import stat
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import anyio
from anyio import to_thread

from pi_rpc.resources.settings import Settings
from pi_rpc.session.checkpoints.unsaved_text import as_saved
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import AbortedError, ConflictError, NotFoundError, StorageFailedError
from pi_rpc.workspace.checkpoints import locks
from pi_rpc.workspace.checkpoints.git import Git, UnavailableError
from pi_rpc.workspace.copies.base import Work, is_whole, left_out_for_size, unapplied_work
from pi_rpc.workspace.copies.place import CopyPlace, copies_dir, copy_around, id_in, load_place
from pi_rpc.workspace.copies.scratch import LOCK
from pi_rpc.workspace.copies.snapshot import Content, ProjectFiles, project_files
from pi_rpc.workspace.copies.upkeep import mark_in_use, remove, remove_if_done
from pi_rpc.workspace.copies.variables import variables_for
from pi_rpc.workspace.editor import Editor


@dataclass(frozen=True)
class OpenCopy:
    """Holds a copy for one session, which keeps it from being removed."""

    place: CopyPlace
    lock: BinaryIO
    variables: Mapping[str, str | None]
    too_large: list[str]
    is_remade: bool
    began_in: Path

    async def aclose(self) -> None:
        """Lets go of the copy, and removes it unless it is in use or has unapplied work."""
        self.lock.close()
        with anyio.CancelScope(shield=True):
            await remove_if_done(self.place)


@contextmanager
def reporting_failure(agent_dir: Path, signal: AbortSignal | None = None) -> Iterator[None]:
    """Turns an abort or trouble with the disk, while a copy is made, into the caller's error."""
    try:
        with (signal or AbortSignal()).scope() as scope:
            yield
    except OSError as error:
        advice = "No private copy was made."
        if not isinstance(error, UnavailableError):
            advice += " Check the disk's free space, then try again."
        raise StorageFailedError(copies_dir(agent_dir), error, advice) from error
    if scope.cancelled_caught:
        raise AbortedError("The request was aborted. No private copy was made.")


@asynccontextmanager
async def files_of(
    cwd: Path,
    agent_dir: Path,
    settings: Settings,
    editor: Editor | None,
    origin_id: str | None = None,
    earlier: Mapping[Path, Content | None] | None = None,
    *,
    signal: AbortSignal | None = None,
) -> AsyncIterator[ProjectFiles]:
    """Gives the files with the editor's unsaved text, and with `earlier` versions over both."""
    async with AsyncExitStack() as stack:
        with reporting_failure(agent_dir, signal):
            reading = project_files(
                cwd,
                agent_dir,
                choices=settings.worktree.ignored,
                max_ignored_bytes=settings.worktree.max_ignored_bytes,
                origin_id=origin_id,
                instead={**(await _unsaved(editor) if editor else {}), **(earlier or {})},
            )
            files = await stack.enter_async_context(reading)
        yield files


async def open_copy(
    manager: SessionManager, project: Path, agent_dir: Path, settings: Callable[[], Settings]
) -> OpenCopy:
    """Opens the copy that a session's header names. One that is gone is made anew."""
    named = manager.header["worktree"]
    folder = copies_dir(agent_dir) / id_in(named["path"])
    async with AsyncExitStack() as stack:
        with reporting_failure(agent_dir):
            lock = stack.enter_context(await locks.share(folder / LOCK))
            place = await to_thread.run_sync(load_place, folder)
            if place and not await to_thread.run_sync(place.has_files):
                await remove(place)
                place, lock = None, stack.enter_context(await locks.share(folder / LOCK))
            is_remade = place is None
            if place is None:
                outer = copy_around(named["source"], agent_dir)
                source = outer.cwd if outer and _is_of(outer, project) else project
                async with files_of(source, agent_dir, settings(), None) as files:
                    place = await files.make_copy(folder.name, manager.session_id)
            elif not _is_of(place, project):
                problem = f"The session's private copy is of {place.project}, not of {project}."
                raise ConflictError(problem, place.cwd)
            began_in = Path(str(named.get("beganIn", project)))
            opened = await to_thread.run_sync(_opened, place, lock, is_remade, began_in)
        stack.pop_all()
    return opened


async def read_work(git: Git, place: CopyPlace) -> Work:
    """Returns the unapplied work, or raises `NotFoundError` if the copy has been deleted."""
    if not is_whole(place):
        advice = (
            "The private copy has been deleted, and the original is as it was. "
            "If only the copy's .git is gone, run git init there."
        )
        raise NotFoundError("file", place.top, advice)
    return await unapplied_work(git, place)


def _opened(place: CopyPlace, lock: BinaryIO, is_remade: bool, began_in: Path) -> OpenCopy:
    mark_in_use(place)
    place.cwd.mkdir(parents=True, exist_ok=True)
    return OpenCopy(
        place, lock, variables_for(place), left_out_for_size(place), is_remade, began_in
    )


def _is_of(place: CopyPlace, project: Path) -> bool:
    """Tells whether a copy is of this project. If its own has moved, any project counts."""
    is_inside = Path(os.path.realpath(project)).is_relative_to(place.project_top)
    return is_inside or not place.project.is_dir()


async def _unsaved(editor: Editor) -> dict[Path, Content | None]:
    found: dict[Path, Content | None] = {}
    for path in list(editor.unsaved_paths()):
        mode = stat.S_IFREG | 0o644
        with suppress(OSError):
            mode = stat.S_IFREG | stat.S_IMODE(path.stat().st_mode)
        with suppress(OSError):
            if (text := await editor.unsaved_text(path)) is not None:
                found[path] = Content(mode, await as_saved(path, text))
    return found
