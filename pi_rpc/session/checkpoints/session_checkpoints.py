"""Holds a session's checkpoint store, and knows whether checkpoints are on."""

import os
from collections.abc import Collection, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from weakref import WeakSet

from anyio import CancelScope, to_thread

from pi_rpc.resources.settings import CheckpointSettings
from pi_rpc.session.checkpoints.delegation import Delegation
from pi_rpc.session.checkpoints.timeline import Timeline
from pi_rpc.session.event_hub import Diagnostics
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.session.toolbox import Toolbox
from pi_rpc.store.layout import listed_folder
from pi_rpc.store.manager import SessionManager
from pi_rpc.tools.titles import summarize_call
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import AbortedError, NotFoundError, StorageFailedError
from pi_rpc.types.messages import ToolCallBlock
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.checkpoints import running_calls
from pi_rpc.workspace.checkpoints.changes import CheckpointLimits
from pi_rpc.workspace.checkpoints.git import UnavailableError
from pi_rpc.workspace.checkpoints.store import CheckpointStore
from pi_rpc.workspace.checkpoints.users_git import top_of
from pi_rpc.workspace.command_files import NamedFiles
from pi_rpc.workspace.copies.place import copy_around
from pi_rpc.workspace.environment import LocalEnvironment
from pi_rpc.workspace.locations import own_dir
from pi_rpc.workspace.processes import Process
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace

# These are the default limits, in files and in bytes.
_IN_A_REPOSITORY = (500_000, 4 * 2**30)
_ELSEWHERE = (50_000, 2**30)

_memory_only: "WeakSet[SessionCheckpoints]" = WeakSet()
"""Those of the open memory-only sessions, which share one store in each directory."""


class SessionCheckpoints:
    def __init__(
        self,
        services: AgentSessionServices,
        manager: SessionManager,
        workspace: Workspace,
        tools: Toolbox,
        diagnostics: Diagnostics,
        delegation: Delegation | None = None,
    ) -> None:
        self.manager = manager
        self.workspace = workspace
        self.diagnostics = diagnostics
        self.agent_dir = services.agent_dir
        self._services = services
        self._tools = tools
        self._unavailable: str | None = None
        self._preparing: CancelScope | None = None
        self.delegation = delegation
        """This is set for a child that works in its parent's folder, and shares its store."""
        shared = delegation.checkpoints if delegation else None
        self.edited: set[str] = shared.edited if shared else set()
        """Files that tools have edited by name. They are recorded even if they are ignored."""
        self.store: CheckpointStore = (
            shared.store if shared else self._inherited_store() or self._new_store()
        )
        self.store.join(self)
        if manager.session_file is None:
            _memory_only.add(self)

    @property
    def why_off(self) -> str | None:
        if not self._services.settings.checkpoints.enabled:
            return "checkpoints.enabled is false"
        return self._unavailable

    async def prepare(self) -> None:
        """Gets ahead with the first checkpoint, if a tool could need one. It writes nothing."""
        if self._preparing or self.why_off:
            return
        if any(not tool.read_only for tool in self._tools.active().values()):
            with CancelScope() as self._preparing:
                await self.store.prepare()

    def announced(
        self, named: NamedFiles, root: Path | None = None
    ) -> AbstractAsyncContextManager[running_calls.RunningCall]:
        """Tells every other session that these files are being changed during the block."""
        folder = own_dir(self.agent_dir, "calls")
        kin = self.delegation.folder.calls if self.delegation else None
        return running_calls.announced(folder, root or self.store.root, named, kin)

    def store_of(self, directory: Path, *, max_file_bytes: int) -> CheckpointStore:
        """Returns the lasting store of any directory, for files up to at least this size."""
        limits = self._limits()
        limits = replace(limits, max_file_bytes=max(limits.max_file_bytes, max_file_bytes))
        stores = own_dir(self.agent_dir, "checkpoints")
        return CheckpointStore(
            LocalEnvironment(directory), stores, lambda: limits, left_out=self._own_files(directory)
        )

    def jobs(self) -> list[Process]:
        """Returns the model's jobs, and the commands that left something running with `&`."""
        return [*self._tools.jobs.processes(), *self.workspace.environment.jobs()]

    def left_a_job(self, call_id: str) -> bool:
        return any(job.tool_call_id == call_id for job in self._tools.jobs.running())

    async def timeline(self) -> Timeline:
        """Returns all that the session has done to files."""
        session_id, entries = self.manager.session_id, self.manager.get_entries()

        def load() -> Timeline:
            timeline = Timeline(session_id, entries, self.store.root)
            timeline.load(self.store.records.read)
            timeline.find_cut_short(self.store.records.existing)
            return timeline

        return await run_in_daemon_thread(load)

    def require_records(self, timeline: Timeline, span: range, also: Collection[str] = ()) -> None:
        """Raises unless each call that may have changed files in a span of moments has a record."""
        read_only = {name for name, tool in self._tools.all().items() if tool.read_only}
        for entry_id in timeline.unrecorded(read_only):
            if timeline.moment(entry_id) in span or entry_id in also:
                why = self.why_off
                cause = f"Checkpoints are off: {why}." if why else "It was pruned, or never taken."
                advice = f"What the tool of that entry did to files is unknown. {cause}"
                raise NotFoundError("checkpoint", entry_id, advice)

    def title_of(self, call: ToolCallBlock) -> str:
        return summarize_call(call, self._tools.all().get(call["name"])).title

    def only_on_branch(self, leaf: str | None, other: str | None) -> set[str]:
        """Returns the entries that lead to `leaf` and not to `other`.

        Their records are older than that of the restore which left them, so are pruned first.
        """
        ids, others = ({entry["id"] for entry in self.manager.get_branch(x)} for x in (leaf, other))
        return ids - others

    @contextmanager
    def as_request(self, signal: AbortSignal) -> Iterator[None]:
        """Turns an abort or trouble with the disk into an error for the caller."""
        try:
            with signal.scope() as scope:
                yield
        except OSError as error:
            raise StorageFailedError(error.filename or self.store.folder, error) from error
        if scope.cancelled_caught:
            raise AbortedError("The request was aborted. No file was changed.")

    def report(self, error: OSError) -> None:
        if isinstance(error, UnavailableError):
            self._unavailable = str(error)
            self.warn(f"Checkpoints are off, so files cannot be restored: {error}.")
        else:
            self.warn(f"A checkpoint failed: {error.strerror or error}.")

    def warn(self, message: str) -> None:
        self.diagnostics.add(Diagnostic(severity="warning", message=message))

    def try_again(self) -> None:
        self._unavailable = None

    async def aclose(self) -> None:
        self._preparing = self._preparing or CancelScope()
        self._preparing.cancel()
        self.store.leave(self)
        _memory_only.discard(self)
        if self.store.is_temporary and all(each.store is not self.store for each in _memory_only):
            await to_thread.run_sync(self.store.discard)

    def _inherited_store(self) -> CheckpointStore | None:
        if self.manager.session_file:
            return None
        for other in _memory_only:
            same_place = other.workspace.cwd == self.workspace.cwd
            if same_place and other.agent_dir == self.agent_dir:
                return other.store
        return None

    def _new_store(self) -> CheckpointStore:
        return CheckpointStore(
            self.workspace.environment,
            own_dir(self.agent_dir, "checkpoints"),
            self._limits,
            left_out=self._own_files(self.workspace.cwd),
            temporary=self.manager.session_file is None,
            shared=True,
        )

    def _limits(self) -> CheckpointLimits:
        return _limits_of(self._services.settings.checkpoints, self.workspace.cwd)

    def _own_files(self, directory: Path) -> "_OwnFiles":
        file = self.manager.session_file
        return _own_files(directory, self.agent_dir, file and listed_folder(file))


def store_for_coming_session(
    cwd: Path, agent_dir: Path, session_dir: Path | None, settings: CheckpointSettings
) -> CheckpointStore:
    """Returns a store whose work a stored session will share, if it opens while this is kept."""
    return CheckpointStore(
        LocalEnvironment(cwd),
        own_dir(agent_dir, "checkpoints"),
        lambda: _limits_of(settings, cwd),
        left_out=_own_files(cwd, agent_dir, session_dir),
        shared=True,
    )


def _limits_of(settings: CheckpointSettings, cwd: Path) -> CheckpointLimits:
    # A large folder outside a repository, such as a home folder, is seldom a project to copy.
    files, size = _IN_A_REPOSITORY if top_of(cwd) else _ELSEWHERE
    return CheckpointLimits(
        max_files=files if settings.max_files is None else settings.max_files,
        max_file_bytes=settings.max_file_bytes,
        max_total_bytes=size if settings.max_total_bytes is None else settings.max_total_bytes,
    )


def _own_files(directory: Path, agent_dir: Path, session_dir: Path | None) -> "_OwnFiles":
    """Returns a test for our own files, which may lie in the project and are never restored."""
    own = (own_dir(agent_dir, ""), agent_dir / "sessions")
    folders = tuple(os.path.realpath(folder) + "/" for folder in own)
    keys = os.path.realpath(agent_dir / "auth.json")
    sessions = os.path.realpath(session_dir) if session_dir else None
    if sessions and sessions.startswith(folders):
        sessions = None
    copy = copy_around(directory, agent_dir)
    return _OwnFiles(folders, keys, sessions, (f"{copy.top}/",) if copy else ())


@dataclass(frozen=True)
class _OwnFiles:
    """This is a value, so that sessions can tell that they leave out the same files."""

    folders: tuple[str, ...]
    keys: str
    sessions: str | None
    copied: tuple[str, ...]

    def __call__(self, path: str) -> bool:
        if path.startswith(self.copied):
            return False
        is_session = path.endswith(".jsonl") and str(listed_folder(Path(path))) == self.sessions
        return is_session or path == self.keys or path.startswith(self.folders)
