"""Stores, reads, compares and deletes contents in the private repository of checkpoints."""

import hashlib
import io
import os
import re
import shutil
import stat
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from anyio import to_thread

from pi_rpc.workspace.atomic import replace_file
from pi_rpc.workspace.checkpoints.changes import Changes, Version, is_kept
from pi_rpc.workspace.checkpoints.git import Git
from pi_rpc.workspace.patches import quoted
from pi_rpc.workspace.threads import run_in_daemon_thread

BACKUP_REFS = "refs/overwritten"
_MOST_LOOSE_AT_ONCE = 4
_MOST_LOOSE_BYTES = 256 * 1024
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

    if len(contents) > _MOST_LOOSE_AT_ONCE or sum(map(len, contents)) > _MOST_LOOSE_BYTES:
        await _import(git, await run_in_daemon_thread(stream))
    elif contents:
        await to_thread.run_sync(_write_loose, git, contents)


def _write_loose(git: Git, contents: Iterable[bytes]) -> None:
    """Writes a file for each blob. Starting git would be a fifth of a small command's turn."""
    for data in contents:
        blob = blob_id(data)
        path = git.directory / "objects" / blob[:2] / blob[2:]
        path.parent.mkdir(mode=0o700, exist_ok=True)
        replace_file(path, zlib.compress(b"blob %d\0%b" % (len(data), data), 1), mode=0o600)


async def blob_ids_of(git: Git, root: Path, paths: Iterable[str]) -> list[str]:
    """Hashes files as they are on the disk. The ids end early at a file that cannot be read."""
    given = await run_in_daemon_thread(lambda: b"".join(quoted(path) + b"\n" for path in paths))
    arguments = ("hash-object", "--no-filters", "--stdin-paths")
    output = await git.run(*arguments, given=given, work_tree=root, answers=range(256))
    return output.data.decode().split("\n")[:-1]


async def blob_sizes_in(
    git: Git, sources: Sequence[Path], blobs: Iterable[str]
) -> Iterator[int | None]:
    """Returns the size of each blob in other folders of objects, or `None` if they lack it.

    The sizes end early if one of those folders is damaged.
    """
    given = await run_in_daemon_thread(partial(_lines, blobs))
    arguments = ("cat-file", "--buffer", "--batch-check=%(objectsize)")
    output = await git.run(*arguments, given=given, also_reading=sources, answers=range(256))
    return (int(line) if line.isdigit() else None for line in output.data.split(b"\n")[:-1])


async def copy_blobs(git: Git, sources: Sequence[Path], blobs: Iterable[str]) -> None:
    """Copies blobs from other folders of objects, as they are compressed there."""
    await _pack(git, blobs, also_reading=sources)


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


def loose_files_of(git: Git) -> list[Path]:
    """Returns the files that hold one object each, and any that a kill left unfinished."""
    return list((git.directory / "objects").glob("??/*"))


async def pack_loose(git: Git, files: Collection[Path]) -> None:
    """Puts these loose objects in one pack. Nobody else may be using the repository."""
    await _pack(git, (path.parent.name + path.name for path in files if len(path.name) == 38))
    await to_thread.run_sync(_delete_loose, git)


async def keep_only(git: Git, blobs: Iterable[str]) -> None:
    """Deletes every object but these and the backups. Nobody else may be using the repository."""
    objects = git.directory / "objects"

    def delete_the_rest(name: str) -> None:
        # The indexes go first: git looks only at a pack that has one.
        for path in sorted((objects / "pack").iterdir(), key=lambda each: each.suffix != ".idx"):
            if path.stem != f"pack-{name}":
                path.unlink()
        _delete_loose(git)
        for path in git.scratch.iterdir():
            path.unlink()

    await to_thread.run_sync(delete_the_rest, await _pack(git, blobs, "--revs", "--all"))


async def _pack(
    git: Git, objects: Iterable[str], *options: str, also_reading: Sequence[Path] = ()
) -> str:
    """Makes a pack of these objects, and returns its name."""
    given = await run_in_daemon_thread(partial(_lines, objects))
    arguments = (*options, "--window=0", "--quiet", str(git.directory / "objects/pack/pack"))
    output = await git.run("pack-objects", *arguments, given=given, also_reading=also_reading)
    return output.data.decode().strip()


def _delete_loose(git: Git) -> None:
    for folder in (git.directory / "objects").glob("??"):
        shutil.rmtree(folder)


async def _import(git: Git, stream: bytes) -> None:
    await git.run("fast-import", "--quiet", "--depth=0", given=stream)


def _git_mode(version: Version) -> str:
    if stat.S_ISLNK(version.mode):
        return "120000"
    return "100755" if version.mode & stat.S_IXUSR else "100644"


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
