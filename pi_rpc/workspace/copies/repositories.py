"""Gives a copy git repositories of its own, which share nothing with the user's that can change.

Branches, tags, the index and most settings are copied. Objects are hard links in a folder outside
the copy, which git there only borrows from. So they cost no space, and outlive the user's `git gc`.
"""

import errno
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from anyio import from_thread

from pi_rpc.workspace.checkpoints.git import Git
from pi_rpc.workspace.checkpoints.users_git import common_dir, git_dir
from pi_rpc.workspace.disk_files import read_file
from pi_rpc.workspace.threads import run_in_daemon_thread

_OBJECT = re.compile(r"[0-9a-f]{38,64}|pack-[0-9a-f]+\.(pack|idx|rev|promisor)")
_OBJECT_FOLDER = re.compile(r"[0-9a-f]{2}|pack")
# These would lead git back to the original, or describe a layout that the copy does not have.
_LEFT_OUT = re.compile(
    r"core\.(worktree|bare|fsmonitor)|extensions\.(worktreeconfig|refstorage|relativeworktrees)"
    r"|include(if)?\..*|remote\..*\.(pushurl|mirror)|lfs\.storage|maintenance\..*"
)
# Only these come from included files, since a command may have included one that it cannot read.
_FROM_ANYWHERE = r"^(user\.|filter\.|core\.(autocrlf|eol|excludesfile|attributesfile)$)"
_MOST_LOG_BYTES = 16 * 1024 * 1024
_STEP = re.compile(rb"^(\w+) (\w+) [^\t\n]*\t([\w-]+)", re.MULTILINE)
_COMMITTING = (b"commit", b"cherry-pick", b"revert", b"am", b"merge", b"rebase")
_NO_PUSH = "/dev/null/a-private-copy-does-not-push"


@dataclass(frozen=True)
class Repository:
    files: Mapping[str, bytes]
    """These are the small files of its git directory, by their names in there."""
    shared: Path
    """This is the user's git directory that holds the objects."""
    submodules: Sequence[str]
    """Each of these needs its folder even if that is empty, or git takes it for deleted."""


async def read_repository(git: Git, top: Path) -> Repository | None:
    """Returns a repository as it is now, or `None` if git does not take the folder for one."""
    ask = partial(git.ask_users_git, top)
    head = await ask("symbolic-ref", "--quiet", "HEAD")
    head = b"ref: " + head if head else await ask("rev-parse", "--verify", "--quiet", "HEAD")
    if not head:
        return None
    kinds = ("refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace")
    refs = await ask("for-each-ref", "--format=%(objectname) %(refname)", *kinds)
    files = await run_in_daemon_thread(lambda: dict(_small_files(top)))
    settings = b""
    for name, scope in (("config", "--local"), ("config.worktree", "--worktree")):
        if files.pop(name, None):
            settings += await ask("config", scope, "--no-includes", "--list", "--null")
    settings += await ask("config", "--null", "--get-regexp", _FROM_ANYWHERE)
    files |= {"HEAD": head, "packed-refs": refs, "config": _config(os.fsdecode(settings))}
    listed = await ask("config", "--null", "--file=.gitmodules", "--get-regexp", r"\.path$")
    paths = [each.partition("\n")[2] for each in os.fsdecode(listed).split("\0")[:-1]]
    return await run_in_daemon_thread(
        lambda: Repository(files, common_dir(top), [p for p in paths if _is_inside(top, p)])
    )


def write_repository(repository: Repository, top: Path, borrowed: Path) -> None:
    """Makes `top/.git`, which borrows its objects from a new folder. It blocks, in a worker."""
    folder = top / ".git"
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
        (folder / name).mkdir(parents=True)
    for name, data in repository.files.items():
        (folder / name).write_bytes(data)
    (folder / "objects/info/alternates").write_bytes(bytes(borrowed / "objects") + b"\n")
    for path in repository.submodules:
        if os.path.realpath(top / path) == str(top / path) and not (top / path).exists():
            (top / path).mkdir(parents=True)
    (borrowed / "objects").mkdir(parents=True)
    for objects in _object_folders(repository.shared / "objects"):
        _link_objects(objects, borrowed / "objects")
        _link_objects(objects.parent / "lfs/objects", borrowed / "lfs/objects")
        # A `git gc` may have packed loose objects meanwhile.
        _link_objects(objects / "pack", borrowed / "objects/pack")


async def start_repository(git: Git, top: Path) -> None:
    """Gives a copy of a plain folder a repository, with the files as its first commit."""
    own = Git(top / ".git", git.environment, scratch=git.scratch)
    await run_in_daemon_thread(own.create)
    identity = ["user.name=pi-rpc", "user.email=pi-rpc@localhost", "gc.auto=0"]
    settings = [*identity, "core.logAllRefUpdates=false"]  # This commit is no work to keep.
    await own.run("init", "--quiet", "--template=", work_tree=top)
    with suppress(OSError):  # git cannot add a nested repository that has no commit.
        await own.run("add", "--all", "--ignore-errors", work_tree=top)
    message = "The files as they were copied"
    await own.run("commit", "-q", "--allow-empty", "-m", message, work_tree=top, settings=settings)


def has_work_set_aside(top: Path) -> bool:
    """Tells whether git holds work that the files may lack: a stash, or commits that were left."""
    if not (logs := top / ".git/logs").is_dir():
        return False
    current = logs / os.fsdecode(read_file(top / ".git/HEAD", 4096)).removeprefix("ref: ").strip()
    others = (log for log in logs.glob("refs/heads/**/*") if log != current)
    if (logs / "refs/stash").exists() or any(_made(_steps(log)) for log in others):
        return True
    steps = _steps(logs / "HEAD")  # Commits on a detached HEAD are in no other log.
    left = {old for old, _, action in steps if action == b"checkout"} & _made(steps)
    return bool(left - {new for _, new, _ in [*_steps(current), *steps[-1:]]})


def _steps(log: Path) -> list[tuple[bytes, bytes, bytes]]:
    """Returns the old commit, the new one and git's command, for each line of a ref's log."""
    return _STEP.findall(read_file(log, _MOST_LOG_BYTES)) if log.is_file() else []


def _made(steps: Sequence[tuple[bytes, bytes, bytes]]) -> set[bytes]:
    return {new for _, new, action in steps if action in _COMMITTING}


def forget_work_set_aside(top: Path) -> None:
    """Deletes git's logs, so that the stash and the branches no longer keep the copy."""
    if os.path.realpath(logs := top / ".git/logs") == str(logs) and logs.exists():
        shutil.rmtree(logs)


def _config(listed: str) -> bytes:
    lines, remotes = [], set()
    for key, has_value, value in (each.partition("\n") for each in listed.split("\0")[:-1]):
        if _LEFT_OUT.fullmatch(key) or (key == "core.hookspath" and value.startswith(("/", "~"))):
            continue
        lines.append(_setting(key, value if has_value else "true"))
        if key.startswith("remote.") and key.endswith(".url"):
            remotes.add(key.removesuffix(".url"))
    lines += [_setting(f"{remote}.pushurl", _NO_PUSH) for remote in sorted(remotes)]
    return os.fsencode("".join(lines))


def _setting(key: str, value: str) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    section, _, rest = key.partition(".")
    subsection, has_one, name = rest.rpartition(".")
    return f"[{section}{f' {quoted(subsection)}' if has_one else ''}]\n\t{name} = {quoted(value)}\n"


def _is_inside(top: Path, path: str) -> bool:
    folder = top / path
    return folder.is_dir() and folder.resolve() == folder and folder.is_relative_to(top)


def _small_files(top: Path) -> Iterator[tuple[str, bytes]]:
    own, shared = git_dir(top), common_dir(top)
    indexes = ["index", *(each.name for each in own.glob("sharedindex.*"))]
    for folder, names in (
        (own, [*indexes, "config.worktree", "info/sparse-checkout"]),
        (shared, ["config", "shallow", "info/exclude", "info/attributes"]),
    ):
        for name in names:
            # A command may have planted a link to what it cannot read itself.
            path = Path(os.path.realpath(folder), name)
            if path.is_file() and os.path.realpath(path) == str(path):
                yield name, path.read_bytes()


def _object_folders(first: Path) -> list[Path]:
    """Returns a folder of objects, and those that it borrows from."""
    folders = [first]
    for folder in folders:
        with suppress(OSError):
            for line in os.fsdecode((folder / "info/alternates").read_bytes()).splitlines():
                other = Path(os.path.realpath(folder / line))
                if line and other not in folders:
                    folders.append(other)
    return folders


def _link_objects(source: Path, target: Path) -> None:
    from_thread.check_cancelled()
    try:
        entries = list(os.scandir(source))
    except (FileNotFoundError, NotADirectoryError):
        return
    target.mkdir(parents=True, exist_ok=True)
    for entry in entries:
        if _OBJECT.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
            with suppress(FileNotFoundError, FileExistsError):
                link_or_copy(entry.path, f"{target}/{entry.name}")
        elif _OBJECT_FOLDER.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False):
            _link_objects(Path(entry), target / entry.name)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP):
            raise
        shutil.copyfile(source, target)
