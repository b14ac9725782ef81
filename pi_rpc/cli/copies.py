"""`pi-rpc copies` lists, shows, applies and discards the work in private copies."""

import os
import sys
from pathlib import Path

import anyio

from pi_rpc.cli.arguments import Arguments, command_line
from pi_rpc.cli.attempts_view import conflict_advice, listed
from pi_rpc.cli.session_setup import directory_for, factory_for
from pi_rpc.cli.terminal import complain, counted, one_line, plain, print_json, print_table
from pi_rpc.resources.paths import is_folder
from pi_rpc.runtime.create import create_agent_session_runtime
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.store.listing import list_sessions
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.errors import ConflictError, InvalidParamsError, PiRpcError, StorageFailedError
from pi_rpc.workspace.checkpoints import locks
from pi_rpc.workspace.copies.place import CopyPlace, copies_dir, stored_places
from pi_rpc.workspace.copies.scratch import LOCK
from pi_rpc.workspace.copies.upkeep import list_copies, remove


def main(arguments: Arguments) -> int:
    cwd = directory_for(arguments)
    arguments.no_mcp = True  # No model is asked, so no server need start.
    with factory_for(arguments) as factory:
        command = {"list": _list, "discard": _discard}.get(arguments.action, _in_its_session)
        return anyio.run(command, arguments, factory, cwd)


async def _list(arguments: Arguments, factory: SessionFactory, cwd: Path) -> int:
    everywhere = await list_copies(factory.home)
    here = {place.session_id for place in _of_project(factory, cwd)}
    copies = [each for each in everywhere if each.session_id in here]
    if arguments.json:
        print_json({"worktrees": [each.to_json() for each in copies]})
    elif copies:
        session_dir = factory.session_dir_for(cwd)
        stored = list_sessions(agent_dir=factory.home, session_dir=session_dir, cwd=None)
        about = {each.session_id: each.name or each.first_message for each in stored}
        rows = [
            [
                each.session_id,
                "in use" if each.open else "kept",
                about.get(each.session_id, each.path),  # With no session, only its files are left.
            ]
            for each in sorted(copies, key=lambda each: each.session_id)
        ]
        print_table(["id", "state", "about"], rows)
    else:
        print(one_line(f"No private copy of {cwd} has unapplied work."))
    for each in () if arguments.json else everywhere:
        if not is_folder(Path(each.source)):
            diff = command_line(arguments, "copies", "diff", each.session_id)
            print(one_line(f"{each.source} has moved or is gone, and a copy of it is kept: {diff}"))
    return 0


async def _in_its_session(arguments: Arguments, factory: SessionFactory, cwd: Path) -> int:
    session_id = arguments.ids[0]
    if arguments.action != "undo":  # An applied copy is gone, and an undo makes it again.
        session_id = _find(arguments, factory, session_id).session_id
    stand_in = SessionManager.in_memory(cwd)
    async with create_agent_session_runtime(factory, session_manager=stand_in) as runtime:
        if (await runtime.resume(session_id, cwd=cwd)).vetoed:
            raise ConflictError("An extension refused to open the session.")
        act = {"diff": _diff, "apply": _apply, "undo": _undo}[arguments.action]
        await act(arguments, runtime.session)
    return 0


async def _diff(arguments: Arguments, session: AgentSession) -> None:
    files = await session.diff()
    if arguments.json:
        print_json({"files": [each.to_json() for each in files]})
        return
    for each in files:
        if not each.patch:
            complain(one_line(f"{each.path} is {each.status}, with no lines to show."))
        elif sys.stdout.isatty():
            print(plain(each.patch), end="")
        else:  # A program may apply it, so its line ends stay.
            sys.stdout.buffer.write(each.patch.encode(errors="replace"))


async def _apply(arguments: Arguments, session: AgentSession) -> None:
    try:
        result = await session.apply(allow_protected=arguments.allow_protected)
    except ConflictError as conflict:
        raise ConflictError(conflict_advice(conflict.message)) from None
    if arguments.json:
        print_json(result.to_json())
    elif result.applied:
        undo = command_line(arguments, "copies", "undo", session.session_id)
        print(plain(f"Applied:{listed(result.applied)}\n\nTo undo that:\n  {undo}"))
    else:
        print("The project has all of that work already.")


async def _undo(arguments: Arguments, session: AgentSession) -> None:
    result = await session.undo_restore()
    if arguments.json:
        print_json(result.to_json())
        return
    print(plain(f"Put back:{listed(result.restored)}"))
    if result.not_restored:
        print(plain(f"Left as they are:{listed(result.not_restored)}"))


async def _discard(arguments: Arguments, factory: SessionFactory, cwd: Path) -> int:
    """Removes the copies without opening their sessions, which may be gone."""
    ids = arguments.ids or [place.session_id for place in _of_project(factory, cwd)]
    discarded: list[str] = []
    for each in ids:
        try:
            await _remove(factory, place := _find(arguments, factory, each))
            discarded.append(place.session_id)
        except PiRpcError as error:
            complain(error.message)
    if arguments.json:
        print_json({"discarded": discarded})
    else:
        print(f"Discarded {counted(len(discarded), 'copy', 'copies')}.")
    return 0 if len(discarded) == len(ids) else 1


async def _remove(factory: SessionFactory, place: CopyPlace) -> None:
    name = f"The copy of {place.session_id}"
    if any(other.source_top == place.top for other in _all(factory)):
        raise ConflictError(f"{name} has copies of its own. Discard those first.")
    try:
        if not (lock := locks.try_alone(place.folder / LOCK)):
            raise ConflictError(f"{name} is in use. Close its session first.")
        with lock:
            await remove(place)
    except OSError as error:
        raise StorageFailedError(place.folder, error) from error


def _find(arguments: Arguments, factory: SessionFactory, start: str) -> CopyPlace:
    found = [each for each in _all(factory) if start and each.session_id.startswith(start)]
    if len(found) > 1:
        raise InvalidParamsError("ID", f"{len(found)} ids start with {start}: give more of it.")
    if not found:
        listing = command_line(arguments, "copies")
        raise InvalidParamsError("ID", f"'{start}' has no private copy. `{listing}` lists them.")
    return found[0]


def _all(factory: SessionFactory) -> list[CopyPlace]:
    return list(stored_places(copies_dir(factory.home)))


def _of_project(factory: SessionFactory, cwd: Path) -> list[CopyPlace]:
    """Returns the copies of a directory's project, with copies of copies before their sources."""
    real = Path(os.path.realpath(cwd))
    places = (each for each in _all(factory) if real.is_relative_to(each.project_top))
    return sorted(places, key=lambda each: each.source_top == each.project_top)
