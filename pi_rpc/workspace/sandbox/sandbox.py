"""The environment of the model's commands and edits, and what it tells the model and the user.

The modules that do the confining are imported at the first use, so start-up does not pay for them.
"""

import errno
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import anyio
import anyio.to_thread

from pi_rpc.types.state import SandboxState
from pi_rpc.workspace.environment import LocalEnvironment
from pi_rpc.workspace.locations import own_dir
from pi_rpc.workspace.processes import Process
from pi_rpc.workspace.sandbox.options import SandboxOptions
from pi_rpc.workspace.sandbox.probe import probe, wait_for_probe
from pi_rpc.workspace.sandbox.unfinished import changed_unwatched, recording
from pi_rpc.workspace.threads import run_in_daemon_thread

if TYPE_CHECKING:
    from pi_rpc.workspace.sandbox.enclosure import Enclosure, Plan
    from pi_rpc.workspace.sandbox.watch import PlaceWatch

ADVICE = "If it is needed, repeat the call with outsideSandbox: true, and the user is asked."

# git says "busy" of a file that is mounted read-only, and often exits with 0 all the same.
_DENIED = re.compile(r"read-only file system|EROFS|device or resource busy", re.IGNORECASE)
_GIT_CONFIG = re.compile(r"could not (write|lock) config file|unable to write upstream")
_GIT_FILES = re.compile(r"unable to (unlink|create file)|failed to remove")
_GIT_REWRITES = re.compile(
    r"\bgit\b.*\b(stash|checkout|switch|restore|reset|merge|rebase|cherry-pick|revert)\b", re.DOTALL
)
_MAYBE_DENIED = re.compile(
    r"permission denied|operation not permitted|resource busy|cross-device link|EACCES|EPERM"
    r"|no new privileges|host key verification|gpg failed|failed to sign|(locate|find) credentials"
    r"|could not read username|docker daemon",
    re.IGNORECASE,
)
_OFFLINE = re.compile(
    r"resolve host|name resolution|unreachable|connection refused|(n't|not|failed to) connect"
    r"|ENOTFOUND|EAI_AGAIN",
    re.IGNORECASE,
)


@dataclass
class _Command:
    options: SandboxOptions
    plan: "Plan | None" = None
    """It is `None` for a command that ran unconfined."""
    script: str = ""
    """This is the shell's text. It is empty if changes cannot be put down to the command."""
    cwd: Path = Path()
    started_ns: int = field(default_factory=time.time_ns)
    notes: list[str] = field(default_factory=list)


class Sandbox:
    """Wraps the local environment, whose `jobs` and `close` cover the commands in here too.

    `options` is called at each use, so a change applies to the next call. `warn` tells the user.
    `saves_since` returns the files that the user's editor has saved since a time in nanoseconds.
    """

    def __init__(
        self,
        outside: LocalEnvironment,
        options: Callable[[], SandboxOptions] = SandboxOptions,
        warn: Callable[[str], None] = lambda _: None,
        saves_since: Callable[[int], Collection[Path]] = lambda _: (),
    ) -> None:
        self.root = outside.root
        self.files = outside.files
        self._project = Path(os.path.realpath(outside.root))
        self._outside = outside
        self._options = options
        self._warn = warn
        self._saves_since = saves_since
        self._enclosures: dict[SandboxOptions, Enclosure] = {}
        self._commands: WeakKeyDictionary[Process, _Command] = WeakKeyDictionary()
        self._watch_of_jobs: PlaceWatch | None = None

    @property
    def confines(self) -> bool:
        """Tells whether a command that starts now is really confined."""
        return self._options().mode != "off" and probe().mechanism != "none"

    @property
    def state(self) -> SandboxState:
        options = self._options()
        if options.mode == "off":
            return SandboxState(mode="off", mechanism="none")
        return SandboxState(mode=options.mode, mechanism=probe().mechanism, gaps=_gaps(options))

    @asynccontextmanager
    async def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        variables: Mapping[str, str],
        timeout: float | None = None,
        stdio: Sequence[int] = (),
        keep_jobs: bool = False,
    ) -> AsyncIterator[Process]:
        if (options := await self._options_in_force()) is None:
            async with self._outside.spawn(
                argv,
                cwd=cwd,
                variables=variables,
                timeout=timeout,
                stdio=stdio,
                keep_jobs=keep_jobs,
            ) as process:
                self._commands[process] = _Command(SandboxOptions())
                yield process
            return
        enclosure = await self._enclosure(options)
        await self._look_after_jobs()
        started_ns = time.time_ns()
        child, plan = await enclosure.start(argv, cwd, variables, stdio)
        process = Process(child, timeout)
        script = argv[-1] if "-c" in argv[1:-1] else ""
        command = _Command(options, plan, script, Path(cwd), started_ns)
        self._commands[process] = command
        record = ExitStack()
        try:
            async with self._outside.owning(process, keep_jobs=keep_jobs):
                if script and options.mode == "workspace":
                    keeping = recording(plan.watch, self._project, options.agent_dir)
                    with anyio.CancelScope(shield=True):
                        await anyio.to_thread.run_sync(record.enter_context, keeping)
                yield process
        finally:
            with record, anyio.CancelScope(shield=True):
                await self._look_after(command, plan.watch)
                if process.is_alive and not self._watch_of_jobs:
                    self._watch_of_jobs = await anyio.to_thread.run_sync(plan.watch.renewed)

    async def refusal(self, path: Path, *, write: bool) -> str | None:
        """Returns why a file tool may not read or write the path, if it may not."""
        if (options := await self._options_in_force()) is None:
            return None

        def decide() -> str | None:
            from pi_rpc.workspace.sandbox.policy import may_be_hidden, policy_for

            if not write and not may_be_hidden(path, options):
                return None
            return policy_for(self._project, options).refusal(path, write=write)

        return await run_in_daemon_thread(decide)

    async def command_refusal(self, script: str) -> str | None:
        """Returns why a command must not start: git would stop halfway, at a protected file."""
        if (options := self._options()).mode != "workspace" or not _GIT_REWRITES.search(script):
            return None
        await wait_for_probe()
        if probe().mechanism != "bubblewrap":
            return None

        def find() -> list[Path]:
            from pi_rpc.workspace.sandbox.policy import policy_for
            from pi_rpc.workspace.sandbox.tracked import rewritten_by

            controls = policy_for(self._project, options).controls
            held = [each for each in controls if each.exists() and not each.is_symlink()]
            return rewritten_by(script, self._project, held)

        try:
            files = await run_in_daemon_thread(find)
        except OSError:  # The start of the command reports it.
            return None
        cause = f"git would stop halfway, since the sandbox keeps {_listed(files)} read-only."
        return f"{cause} {ADVICE}" if files else None

    def unreported_changes(self) -> list[str]:
        """Returns, once, a warning of what changed after a server died during a command."""
        changed = changed_unwatched(self._project, self._options().agent_dir)
        warning = (
            f"{_listed(changed)} changed during or after a command whose server was killed. "
            "It is protected, so check it, unless the change was yours."
        )
        return [warning] if changed else []

    def expect_changes(self) -> None:
        """Notes that the user is at work outside, so a change may not be a running command's."""
        self._watch_of_jobs = None
        for command in self._commands.values():
            command.script = ""

    def notes_on(self, process: Process, output: str) -> list[str]:
        """Returns what the model should know of a command whose `spawn` block has ended."""
        command = self._commands.get(process)
        if command is None or command.plan is None:
            return []
        causes = _likely_causes(command.options, command.plan, output, bool(process.exit_code))
        denial = f"The sandbox may have denied this. {' '.join(causes)} {ADVICE}"
        return [*command.notes, *([denial] if causes else [])]

    def has_looser_jobs(self) -> bool:
        """Tells whether a command is still running with more rights than a new one would get."""
        now = self._options() if self.confines else SandboxOptions()
        alive = (command for process, command in self._commands.items() if process.is_alive)
        return any(command.options.allows_more_than(now) for command in alive)

    def jobs(self) -> list[Process]:
        return self._outside.jobs()

    def close(self) -> None:
        self._outside.close()

    async def _options_in_force(self) -> SandboxOptions | None:
        if (options := self._options()).mode == "off":
            return None
        await wait_for_probe()
        if probe().mechanism != "none":
            return replace(options, required=True)
        if options.required:
            raise OSError(errno.ENOTSUP, f"A sandbox was asked for, but {probe().obstacle}")
        return None

    async def _enclosure(self, options: SandboxOptions) -> "Enclosure":
        """Returns one for each choice, since processes that share one can use each other."""

        def load() -> "type[Enclosure]":
            from pi_rpc.workspace.sandbox.enclosure import Enclosure

            return Enclosure

        if options not in self._enclosures:
            made = (await run_in_daemon_thread(load))(self._project, options, probe())
            if self._enclosures.setdefault(options, made) is made:
                self._outside.on_close(lambda: self._enclosures.pop(options).close())
        return self._enclosures[options]

    async def _look_after(self, command: _Command, watch: "PlaceWatch") -> None:
        try:
            if not (changed := await anyio.to_thread.run_sync(watch.changed)):
                return
            saved = list(self._saves_since(command.started_ns))
            changed, left = await anyio.to_thread.run_sync(_divide, command, watch, changed, saved)
            if left:
                kept = f"{_listed(left)} changed while a command ran, and was left as it is."
                command.notes.append(
                    f"{kept} It is protected. The change may be the user's, so do not revert it. "
                    "If your command made it, tell the user."
                )
                self._warn(f"{kept} It is protected, so check it, unless the change was yours.")
            if not changed:
                return
            store = own_dir(command.options.agent_dir, "set-aside")
            aside = await anyio.to_thread.run_sync(watch.undo, changed, store)
        except OSError as error:
            self._warn(f"A command may have changed a protected file for good: {error}.")
            return
        undone = f"The sandbox undid a command's change to {_listed(changed)}, which is protected."
        command.notes.append(f"{undone} {ADVICE}")
        self._warn(f"{undone} If the change was yours, it is in {aside}.")

    async def _look_after_jobs(self) -> None:
        if watch := self._watch_of_jobs:
            if changed := await run_in_daemon_thread(watch.changed):
                self._warn(_unexplained(changed))
            self._watch_of_jobs = await run_in_daemon_thread(watch.renewed) if self.jobs() else None


def _divide(
    command: _Command, watch: "PlaceWatch", changed: list[Path], saved: list[Path]
) -> tuple[list[Path], list[Path]]:
    from pi_rpc.workspace.sandbox.authorship import Authorship

    authorship = Authorship(command.script, command.cwd, watch.places, saved)
    return watch.divide(changed, authorship.is_the_commands)


def _unexplained(changed: Sequence[Path]) -> str:
    return (
        f"{_listed(changed)} changed while a job of the model was running, and the sandbox could "
        "not hold it. Check it, unless the change was yours."
    )


def _listed(paths: Sequence[Path]) -> str:
    return ", ".join(map(str, paths))


def _likely_causes(options: SandboxOptions, plan: "Plan", output: str, failed: bool) -> list[str]:
    causes = []
    # `cmd | tail` and `cmd; echo` hide a failure, so the clearest signs count without one.
    is_denied = bool(
        _DENIED.search(output)
        or (_MAYBE_DENIED.search(output) and (failed or ": Permission denied" in output))
    )
    if is_denied and options.mode == "readOnly":
        causes.append("Only temporary folders are writable.")
    elif is_denied:
        roots = "".join(f"{each}, " for each in options.writable_roots)
        causes.append(
            f"Only the project, {roots}temporary folders and package caches are writable. "
            ".pi and git's hooks and config are not (git -c sets a value for one command)."
        )
    if is_denied and _GIT_CONFIG.search(output):
        causes.append("git could not save a setting, such as an upstream. The rest may be done.")
    if is_denied and _GIT_FILES.search(output):
        causes.append("git may have stopped halfway, so look at git status and git stash list.")
    if is_denied and plan.closed_folders:
        causes.append(f"Nothing can be made directly in {_listed(plan.closed_folders)}.")
    hidden = (path for path, rule in plan.policy.rules.items() if rule.access == "hidden")
    if is_denied or (failed and any(str(path) in output for path in hidden)):
        causes.append("Stored credentials, sudo and other programs' sockets are out of reach.")
    if not options.network and (is_denied or _OFFLINE.search(output)):
        causes.append("The network is off.")
    return causes


def _gaps(options: SandboxOptions) -> list[str] | None:
    found = probe()
    if found.mechanism == "none":
        return [f"Nothing is confined: {found.obstacle}."]
    if found.mechanism == "bubblewrap":
        return None
    from pi_rpc.workspace.sandbox import home_places, landlock

    tokens = home_places.credentials_in_caches() if options.mode == "workspace" else []
    gaps = {
        f"Landlock is in use, since {found.obstacle}.": True,
        "A command can change .pi and git's hooks and config. That is undone when it ends if its "
        "text names the place, and otherwise only reported.": options.mode == "workspace",
        f"A command can read and change {_listed(tokens)}, since caches are writable.": bool(
            tokens
        ),
        "A command can change the mode, owner and times of files outside the project, and list "
        "the names in folders of credentials.": True,
        "A command can reach Unix sockets that lead outside, such as Docker's.": (
            landlock.version() < landlock.WITH_SOCKETS
        ),
        "A command can signal the user's other processes.": (
            landlock.version() < landlock.WITH_SCOPES
        ),
        f"Of the network, only TCP{' and UDP' * (landlock.version() >= landlock.WITH_UDP)} "
        "connections are refused, on loopback too.": not options.network,
    }
    return [gap for gap, applies in gaps.items() if applies]
