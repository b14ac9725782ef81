"""Makes the targets of `--session-id`, `--fork`, and a session file that is not yet written."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio

from pi_rpc.extensions.hook_table import SessionBeforeSwitchEvent
from pi_rpc.runtime.targets import Target, Targets, resume_question
from pi_rpc.session.children.lineage import pass_on_restrictions
from pi_rpc.store.layout import file_name, new_header
from pi_rpc.store.listing import list_sessions
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.reserve import read_whole_session
from pi_rpc.store.writer import SessionWriter
from pi_rpc.types.errors import ConflictError, InvalidSessionError
from pi_rpc.workspace.locations import absolute


@dataclass(frozen=True, kw_only=True)
class FirstSession:
    """Opens this directory's session with an id, or starts one, empty or as a copy of `fork`."""

    session_id: str | None
    fork: str | None
    in_memory: bool

    async def target(self, targets: Targets) -> Target:
        stored = await anyio.to_thread.run_sync(self._stored, targets)
        if stored and self.fork:
            message = f"A session here has the id '{self.session_id}' already. Choose another."
            raise ConflictError(message, stored)
        if stored:
            return targets.resume(stored, targets.cwd)
        source = await targets.find(self.fork) if self.fork else None
        create = partial(anyio.to_thread.run_sync, self._create, targets, source)
        return Target(
            "new", SessionBeforeSwitchEvent(reason="new"), create, makes_file=bool(source)
        )

    def _stored(self, targets: Targets) -> Path | None:
        if self.in_memory or not self.session_id:
            return None
        factory, cwd = targets.factory, targets.cwd
        folder = factory.session_dir_for(cwd)
        sessions = list_sessions(agent_dir=factory.home, session_dir=folder, cwd=cwd)
        return next((Path(it.path) for it in sessions if it.session_id == self.session_id), None)

    def _create(self, targets: Targets, source: Path | None) -> SessionManager:
        header = new_header(targets.cwd, source)
        header["id"] = self.session_id or header["id"]
        if self.in_memory:
            return SessionManager(header, targets.cwd)
        home, folder = targets.factory.home, targets.factory.session_folder(targets.cwd)
        writer = SessionWriter(folder / file_name(header), header, home)
        if source is None:
            return SessionManager(header, targets.cwd, writer=writer)
        found = read_whole_session(source, home)  # It needs no lock, so the source may be open.
        if found.header is None:
            raise InvalidSessionError(source, "It is empty, so there is nothing to fork.")
        writer.diagnostics += found.diagnostics
        writer.create(found.entries)
        copy = SessionManager(header, targets.cwd, found.tree, writer)
        original = SessionManager(
            found.header, targets.cwd, found.tree, SessionWriter(source, found.header, home)
        )
        pass_on_restrictions(home, original, copy)
        return copy


def unwritten_file(reference: str, cwd: Path) -> Path | None:
    """Returns the path that a reference names, if it cannot be an id and nothing is there."""
    if ("/" not in reference and not reference.endswith(".jsonl")) or reference.endswith("/"):
        return None
    path = absolute(reference, cwd)
    return None if os.path.lexists(path) else path


async def start_at(path: Path, targets: Targets) -> Target:
    """Returns the target of an empty session that will be stored at this path."""

    async def create() -> SessionManager:
        header = new_header(targets.cwd)
        writer = SessionWriter(path, header, targets.factory.home)
        return SessionManager(header, targets.cwd, writer=writer)

    return Target("resume", resume_question(path), create)
