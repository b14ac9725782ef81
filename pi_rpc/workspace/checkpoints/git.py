"""Runs git on the private repository of checkpoints, and read-only on the user's.

The private one has no index, no configuration and no shared ref, so a killed git leaves no lock.
"""

import hashlib
import io
import os
import re
import shutil
import stat
import time
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from anyio import to_thread

from pi_rpc.workspace.checkpoints.changes import Changes, Version, is_kept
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
        also_reading: Path | None = None,
    ) -> Output:
        """Raises `OSError` unless git's exit status is among `answers`. Cancellation kills it.

        `also_reading` is another repository's folder of objects.
        """
        variables = self._variables(work_tree)
        if also_reading:
            variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = os.fsdecode(quoted(str(also_reading)))
        output = await self._run(
            arguments, (*_SETTINGS, *settings), work_tree or self.directory, variables, given
        )
        if output.status not in answers:
            said = output.warnings.decode(errors="replace").strip().partition("\n")[0]
            raise OSError(f"git {arguments[0]} failed: {said or f'exit status {output.status}'}")
        return output

    async def ask_users_git(self, top: Path, *arguments: str) -> bytes:
        """Runs a reading command with the user's configuration. A failure gives no output."""
        variables = {name: os.environ[name] for name in _USERS_VARIABLES if name in os.environ}
        # A repository can name programs to run for a file monitor or a fetch of missing objects.
        variables |= {"GIT_ALLOW_PROTOCOL": "", "GIT_CEILING_DIRECTORIES": str(top.parent)}
        output = await self._run(arguments, ["core.fsmonitor="], top, variables, b"")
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


def find_git() -> str:
    return _git_on(os.environ.get("PATH", os.defpath))


@lru_cache(maxsize=1)
def _git_on(path: str) -> str:
    if (program := shutil.which("git", path=path)) is None:
        raise UnavailableError("git is not installed, or is not on the PATH")
    return os.path.abspath(program)  # noqa: PTH100


BACKUP_REFS = "refs/overwritten"
_FILE_HEADER = re.compile(rb"^diff --git a/(\d+) .*\n", re.MULTILINE)
# git ends this line with a piece of the file, cut at a point that may be inside a secret.
_HUNK_HEADER = re.compile(rb"^(@@ [^@]* @@).*", re.MULTILINE)


def blob_id(data: bytes) -> str:
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


async def add_blobs(git: Git, contents: Collection[bytes]) -> None:
    def stream() -> bytes:
        # A pack is named for its contents, and git fails if another is making one of that name.
        blobs = [*contents, os.urandom(16)]
        return b"".join(b"blob\ndata %d\n%s\n" % (len(data), data) for data in blobs)

    if contents:
        await _import(git, await run_in_daemon_thread(stream))


async def blob_sizes_in(git: Git, objects: Path, blobs: Iterable[str]) -> Iterator[int | None]:
    """Returns the size of each blob in another repository, or `None` for one that it lacks.

    The sizes end early if that repository is damaged.
    """
    given = await run_in_daemon_thread(partial(_lines, blobs))
    arguments = ("cat-file", "--buffer", "--batch-check=%(objectsize)")
    output = await git.run(*arguments, given=given, also_reading=objects, answers=range(256))
    return (int(line) if line.isdigit() else None for line in output.data.split(b"\n")[:-1])


async def copy_blobs(git: Git, objects: Path, blobs: Iterable[str]) -> None:
    """Copies blobs from another repository, as they are compressed there."""
    given = await run_in_daemon_thread(partial(_lines, blobs))
    arguments = ("--window=0", "--quiet", str(git.directory / "objects/pack/pack"))
    await git.run("pack-objects", *arguments, given=given, also_reading=objects)


async def read_blobs(git: Git, blobs: Collection[str]) -> dict[str, bytes]:
    def split(output: io.BytesIO) -> dict[str, bytes]:
        contents = {}
        for blob in blobs:
            if (size := output.readline().split()[-1]) == b"missing":
                raise OSError(f"the object {blob} is missing")
            contents[blob] = output.read(int(size))
            output.readline()
        return contents

    output = await git.run("cat-file", "--batch", given=_lines(blobs))
    return await run_in_daemon_thread(partial(split, io.BytesIO(output.data)))


async def commit_backup(git: Git, name: str, files: Mapping[str, Version]) -> str:
    """Makes the files easy to reach with plain git. Returns the ref."""
    ref = f"{BACKUP_REFS}/{name}"
    lines = [f"commit {ref}", f"committer pi-rpc <> {int(time.time())} +0000", "data <<END"]
    # The name makes the pack differ from one that a failed try has just left.
    stream = _lines([*lines, f"Before a restore ({name})", "END"])
    stream += b"".join(
        f"M {_git_mode(version)} {version.blob} ".encode() + quoted(path.lstrip("/")) + b"\n"
        for path, version in files.items()
    )
    await _import(git, stream)
    return ref


async def hunks_of(git: Git, changes: Changes) -> dict[str, bytes]:
    """Returns the body of a unified diff for each text file whose bytes changed."""
    paths = [path for path, change in changes.items() if is_kept(change)]
    if not paths:
        return {}

    def tree(versions: Iterable[Version | None]) -> bytes:
        """Files go by number and have one mode, so that git's output is plain to read."""
        return _lines(f"100644 blob {v.blob}\t{n}" for n, v in enumerate(versions) if v) + b"\n"

    def split(patch: bytes) -> dict[str, bytes]:
        parts = _FILE_HEADER.split(_HUNK_HEADER.sub(rb"\1", patch))
        return {
            paths[int(number)]: body[hunk.start() :]
            for number, body in zip(parts[1::2], parts[2::2], strict=True)
            if (hunk := _HUNK_HEADER.search(body))
        }

    sides = tree(changes[p].before for p in paths) + tree(changes[p].after for p in paths)
    trees = await git.run("mktree", "--batch", given=sides)
    output = await git.run("diff-tree", "--patch", *trees.data.decode().split())
    return await run_in_daemon_thread(partial(split, output.data))


def packs_of(git: Git) -> list[Path]:
    """Returns the pack files, including those that a killed git left unfinished."""
    return [path for path in (git.directory / "objects/pack").iterdir() if path.suffix != ".idx"]


async def keep_only(git: Git, blobs: Iterable[str]) -> None:
    """Deletes every object but these and the backups. Nobody else may be using the repository."""
    objects = git.directory / "objects"

    def delete_the_rest(name: str) -> None:
        # The indexes go first: git looks only at a pack that has one.
        for path in sorted((objects / "pack").iterdir(), key=lambda each: each.suffix != ".idx"):
            if path.stem != f"pack-{name}":
                path.unlink()
        for path in [*objects.glob("??/*"), *git.scratch.iterdir()]:
            path.unlink()

    arguments = ("--revs", "--all", "--window=0", "--quiet", str(objects / "pack/pack"))
    output = await git.run("pack-objects", *arguments, given=_lines(blobs))
    await to_thread.run_sync(delete_the_rest, output.data.decode().strip())


async def _import(git: Git, stream: bytes) -> None:
    await git.run("fast-import", "--quiet", "--depth=0", given=stream)


def _git_mode(version: Version) -> str:
    if stat.S_ISLNK(version.mode):
        return "120000"
    return "100755" if version.mode & stat.S_IXUSR else "100644"


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
