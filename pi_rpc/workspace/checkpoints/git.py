"""Runs git on the private repository of checkpoints, and read-only on the user's.

The private one has no index, no configuration and no shared ref, so a killed git leaves no lock.
"""

import os
import shutil
from collections.abc import Container, Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from pi_rpc.workspace.environment import Environment
from pi_rpc.workspace.patches import quoted
from pi_rpc.workspace.threads import run_in_daemon_thread

_REDIRECTING = 'umask 077; given=$1 output=$2; shift 2; exec "$@" <"$given" >"$output"'
_SETTINGS = (
    "core.compression=1",
    "fastimport.unpackLimit=0",  # A pack is synced to the disk, and loose objects are not.
)
_USERS_VARIABLES = (
    "PATH",
    "HOME",
    "XDG_CONFIG_HOME",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
)
_TIMEOUT_SECONDS = 300
_KILLED = range(130, 193)  # 129 is also git's status for an option that it does not know.


class UnavailableError(OSError):
    """There is no git, or the directory is too large, so it is no use trying again."""


class Output(NamedTuple):
    data: bytes
    warnings: bytes
    status: int


class Git:
    def __init__(
        self, directory: Path, environment: Environment, scratch: Path | None = None
    ) -> None:
        self.directory = directory
        self.scratch = scratch or directory / "scratch"
        self.environment = environment

    def create(self) -> None:
        """Makes the repository. `git init` would cost a process and copy the machine's hooks."""
        for name in ("", "objects", "objects/pack", "refs"):
            (self.directory / name).mkdir(mode=0o700, exist_ok=True)
        self.scratch.mkdir(mode=0o700, exist_ok=True)
        head = self.directory / "HEAD"
        head.touch(0o600)
        if not head.stat().st_size:
            with head.open("r+") as file:  # Not emptied first: another session may be here too.
                file.write("ref: refs/heads/main\n")

    async def run(
        self,
        *arguments: str,
        given: bytes = b"",
        work_tree: Path | None = None,
        settings: Sequence[str] = (),
        answers: Container[int] = (0,),
        also_reading: Sequence[Path] = (),
    ) -> Output:
        """Raises `OSError` unless git's exit status is among `answers`. Cancellation kills it.

        `also_reading` are other repositories' folders of objects.
        """
        variables = self._variables(work_tree)
        if also_reading:
            folders = b":".join(quoted(str(each)) for each in also_reading)
            variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = os.fsdecode(folders)
        output = await self._run(
            arguments, (*_SETTINGS, *settings), work_tree or self.directory, variables, given
        )
        if output.status not in answers:
            raise _failure(arguments, output)
        return output

    async def ask_users_git(self, top: Path, *arguments: str) -> bytes:
        """Runs a reading command with the user's configuration. A refusal gives no output.

        Raises `OSError` if git was killed or had no room for its answer, which says nothing about
        the repository.
        """
        variables = {name: os.environ[name] for name in _USERS_VARIABLES if name in os.environ}
        # A repository can name programs to run for a file monitor or a fetch of missing objects.
        variables |= {"GIT_ALLOW_PROTOCOL": "", "GIT_CEILING_DIRECTORIES": str(top.parent)}
        output = await self._run(arguments, ["core.fsmonitor="], top, variables, b"")
        if output.status in _KILLED or (output.status and b"standard output" in output.warnings):
            raise _failure(arguments, output)
        return b"" if output.status else output.data

    async def _run(
        self,
        arguments: Sequence[str],
        settings: Sequence[str],
        cwd: Path,
        variables: dict[str, str],
        given: bytes,
    ) -> Output:
        options = [word for setting in settings for word in ("-c", setting)]
        command = [find_git(), "--no-optional-locks", "--literal-pathspecs", *options, *arguments]
        with (
            NamedTemporaryFile(dir=self.scratch) as source,
            NamedTemporaryFile(dir=self.scratch) as output,
        ):
            if given:
                await run_in_daemon_thread(lambda: Path(source.name).write_bytes(given))
            async with self.environment.spawn(
                ["/bin/sh", "-c", _REDIRECTING, "sh", source.name, output.name, *command],
                cwd=cwd,
                variables=variables,
                timeout=_TIMEOUT_SECONDS,
            ) as process:
                warnings = b"".join([piece async for piece in process])
            return Output(await run_in_daemon_thread(output.read), warnings, await process.wait())

    def _variables(self, work_tree: Path | None) -> dict[str, str]:
        return {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self.directory),
            "LC_ALL": "C",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_DIR": str(self.directory),
            "GIT_WORK_TREE": str(work_tree or self.directory),
        }


def _failure(arguments: Sequence[str], output: Output) -> OSError:
    said = output.warnings.decode(errors="replace").strip().partition("\n")[0]
    return OSError(f"git {arguments[0]} failed: {said or f'exit status {output.status}'}")


def find_git() -> str:
    return _git_on(os.environ.get("PATH", os.defpath))


@lru_cache(maxsize=1)
def _git_on(path: str) -> str:
    if (program := shutil.which("git", path=path)) is None:
        raise UnavailableError("git is not installed, or is not on the PATH")
    return os.path.abspath(program)  # noqa: PTH100
