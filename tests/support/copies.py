"""Projects in git, and sessions in private copies of them, on a scripted model."""

import os
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

from pi_rpc import ModelRuntime, create_agent_session_runtime
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.targets import fork_target
from pi_rpc.testing import ScriptedModel

LINES = "".join(f"line {number}\n" for number in range(1, 21))


def git(folder, *arguments):
    identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def committed(folder, files):
    put(folder, files)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "First")


def change(path, old, new):
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def everything_in(folder):
    """The mode and bytes of every file, git's own included."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            str(path.readlink()) if path.is_symlink() else path.read_bytes(),
        )
        for path in paths
    }


def stored_copies(agent_dir):
    return list((agent_dir / "pi-rpc/copies").glob("*"))


@asynccontextmanager
async def scripted_runtime(project, **options):
    """Gives (runtime, scripted model)."""
    with ScriptedModel([]) as model:
        models = ModelRuntime(environ=model.environment)
        try:
            factory = SessionFactory(model_runtime=models, **options)
            async with create_agent_session_runtime(factory, cwd=project) as runtime:
                yield runtime, model
        finally:
            await models.aclose()


async def copy_of(runtime, source=None, entry_id=None, position="at"):
    """A fork in a private copy, beside its source."""
    source = source or runtime.session
    target = fork_target(source, entry_id, position, worktree=True)
    return await runtime.open_sessions.side.open(target, source)


async def actions(session, *paths):
    files = (await session.apply(list(paths) or None, dry_run=True)).files
    return {each.path: f"{each.status} {each.action}" for each in files}
