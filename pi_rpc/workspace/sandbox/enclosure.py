"""Keeps the helpers that hold one choice of sandbox, and starts commands through them.

With bubblewrap, the first helper is the init of a PID namespace, which all the commands share. Its
mounts are fixed. When the files need other mounts, as after `git init`, a new helper joins that
namespace, so a command can still see and kill the jobs of earlier ones.

With Landlock there is one helper, whose own ruleset keeps signals and sockets inside. Each command
gets a further ruleset for the files.
"""

import errno
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.to_thread

from pi_rpc.workspace.locations import make_private_dirs, own_dir
from pi_rpc.workspace.pacing import WorkSlots
from pi_rpc.workspace.processes import Child
from pi_rpc.workspace.sandbox import bubblewrap, home_places, landlock
from pi_rpc.workspace.sandbox.git_places import real
from pi_rpc.workspace.sandbox.helper_link import Helper, HelperGoneError
from pi_rpc.workspace.sandbox.options import SandboxOptions
from pi_rpc.workspace.sandbox.policy import Policy, policy_for
from pi_rpc.workspace.sandbox.probe import ProbeResult
from pi_rpc.workspace.sandbox.watch import PlaceWatch
from pi_rpc.workspace.threads import run_in_daemon_thread

# A helper's start keeps a core busy, and the loop waits for each new process to be scheduled.
_first_starts = WorkSlots(os.cpu_count() or 1)


class Plan(NamedTuple):
    """Describes how one command is confined, as the files were when it started."""

    policy: Policy
    watch: PlaceWatch
    mounts: list[bubblewrap.Mount]
    grants: list[landlock.PathGrant]
    closed_folders: list[Path]


class Enclosure:
    def __init__(self, project: Path, options: SandboxOptions, found: ProbeResult) -> None:
        self._project = project
        self._options = options
        self._bubblewrap = found.program
        self._helpers: list[Helper] = []
        self._mounts: list[bubblewrap.Mount] = []
        self._grants: list[landlock.PathGrant] = []
        self._ruleset: int | None = None
        self._temporary: str | None = None
        self._lock = anyio.Lock(fast_acquire=True)

    async def start(
        self, argv: Sequence[str], cwd: Path, variables: Mapping[str, str], stdio: Sequence[int]
    ) -> tuple[Child, Plan]:
        async with self._lock, nullcontext() if self._helpers else _first_starts.held():
            plan = await run_in_daemon_thread(self._plan)
            if self._temporary:
                variables = {**variables, "TMPDIR": self._temporary}
            if plan.grants != self._grants:
                ruleset = await anyio.to_thread.run_sync(landlock.ruleset_for_commands, plan.grants)
                self._close_ruleset()
                self._grants, self._ruleset = plan.grants, ruleset

            async def through(helper: Helper) -> tuple[Child, Plan]:
                if plan.grants != self._grants:  # Without its ruleset, it must not run.
                    raise OSError(errno.ECANCELED, "The session has closed")
                return await helper.start(argv, cwd, variables, stdio, self._ruleset), plan

            helper = await self._helper_for(plan)
            try:
                return await through(helper)
            except HelperGoneError:  # It was killed just now, and has run nothing.
                helper.close()
            return await through(await self._helper_for(plan))

    def _plan(self) -> Plan:
        """Works out how to confine a command now. It blocks."""
        if not self._helpers:
            self._make_folders()
        policy = policy_for(self._project, self._options)
        if not self._bubblewrap:
            closed = landlock.closed_folders(policy)
            unheld = [each for each in policy.controls if each.parent not in closed]
            self._make_temporary_folder(closed)
            grants = landlock.grants_for(policy)
            return Plan(policy, PlaceWatch(unheld, self._project), [], grants, closed)
        unheld = [each for each in policy.controls if each.is_symlink() or not each.exists()]
        return Plan(
            policy, PlaceWatch(unheld, self._project), bubblewrap.mounts_for(policy), [], []
        )

    def close(self) -> None:
        self._close_helpers()
        self._close_ruleset()
        if self._temporary:
            shutil.rmtree(self._temporary, ignore_errors=True)

    def _close_helpers(self) -> None:
        while self._helpers:
            self._helpers.pop().close()

    def _close_ruleset(self) -> None:
        if self._ruleset is not None:
            os.close(self._ruleset)
        self._grants, self._ruleset = [], None

    def _make_folders(self) -> None:
        """Makes what must exist before it can be shown or be writable."""
        with suppress(OSError):
            make_private_dirs(own_dir(self._options.agent_dir, "output"))
        if self._options.mode == "workspace":
            home_places.make_caches()

    def _make_temporary_folder(self, closed: list[Path]) -> None:
        """Makes a folder for `TMPDIR`, if Landlock has to close the usual one."""
        usual = real(os.environ.get("TMPDIR") or "/tmp")
        if usual in closed and not (self._temporary and Path(self._temporary).is_dir()):
            self._temporary = tempfile.mkdtemp(prefix="pi-rpc-", dir=usual)

    async def _helper_for(self, plan: Plan) -> Helper:
        if self._helpers and not self._helpers[0].is_alive:
            self._close_helpers()
        last = self._helpers[-1] if self._helpers and self._mounts == plan.mounts else None
        if last and last.is_alive and not (self._bubblewrap and last.has_lost_mounts()):
            return last
        helper = self._new_helper(plan)
        try:
            await helper.wait_until_ready()
        except BaseException:
            helper.close()
            raise
        for idle in [each for each in self._helpers[1:] if not each.is_busy]:
            self._helpers.remove(idle)
            idle.close()
        self._helpers.append(helper)
        self._mounts = plan.mounts
        return helper

    def _new_helper(self, plan: Plan) -> Helper:
        options, has_namespaces = self._options, bool(self._bubblewrap)
        if not (options.network or has_namespaces or landlock.version() >= landlock.WITH_TCP):
            cause = "Without bubblewrap, sandboxNetwork can be false only on Linux 6.7 or later"
            raise OSError(errno.ENOTSUP, cause)
        roots = [real(each) for each in (self._project, *options.writable_roots)]
        # The home and the temporary folders hold the sockets of the user's other programs.
        shared = [real(Path.home()), *map(real, home_places.temporary_folders())]
        socket_roots = [
            root
            for root in roots
            if plan.policy.rule_for(root).access == "write"
            and not any(each.is_relative_to(root) for each in shared)
        ]
        with ExitStack() as stack:
            ruleset = landlock.ruleset_for_helper(
                socket_roots, network=options.network or has_namespaces, signals=has_namespaces
            )
            if ruleset is not None:
                stack.callback(os.close, ruleset)
            if not has_namespaces:
                return Helper([], [], ruleset)
            namespaces = self._helpers[0].namespaces if self._helpers else []
            joining, descriptors = bubblewrap.joining(namespaces, stack)
            mounting = bubblewrap.arguments(plan.mounts, network=options.network)
            return Helper([self._bubblewrap, *joining, *mounting, "--"], descriptors, ruleset)
