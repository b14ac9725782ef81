"""Finds the files that grant rights or run by themselves, which no standing permission covers.

A file is protected by its name, or because git, a shell or our own configuration points to it.
"""

import os
import re
import shlex
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pi_rpc.resources.paths import is_folder, real
from pi_rpc.workspace.config_files import Problems
from pi_rpc.workspace.copies.place import copy_around
from pi_rpc.workspace.environment import Environment
from pi_rpc.workspace.locations import absolute
from pi_rpc.workspace.sandbox.git_places import named_by_settings
from pi_rpc.workspace.threads import run_in_daemon_thread

# Each is protected wherever it lies, along with all that it holds.
_NAMES_BY_OWNER = {
    "git": """.git .gitconfig .config/git .githooks .husky .pre-commit-config.yaml
        lefthook.yml .lefthook.yml lefthook-local.yml .lefthook .lefthook-local .hg""",
    "agents": """.pi .mcp.json .claude/settings.json .claude/settings.local.json .claude/hooks
        .codex/config.toml .cursor/mcp.json .cursor/hooks.json .gemini/settings.json""",
    "shells": """.profile .bashrc .bashrc.d .bash_profile .bash_login .bash_logout .bash_aliases
        .zshenv .zprofile .zshrc .zlogin .zlogout .oh-my-zsh .kshrc .cshrc .tcshrc .login
        .config/fish .config/nushell .tmux.conf .config/tmux""",
    "environments": """.envrc .direnv .direnvrc .config/direnv .local/share/direnv mise.toml
        .mise.toml .mise mise/config.toml .config/mise sitecustomize.py usercustomize.py .npmrc
        .yarnrc .yarnrc.yml .pnpmfile.cjs .pnpmfile.mjs .cargo/config .cargo/config.toml .venv/bin
        bin/activate bin/activate.fish bin/activate.csh bin/activate.nu pyvenv.cfg""",
    "editors": """.vscode .zed .idea .devcontainer .devcontainer.json .exrc .vimrc .vim .nvimrc
        .nvim.lua .lazy.lua .config/nvim .local/share/nvim .dir-locals.el .dir-locals-2.el .emacs
        .emacs.d .config/emacs .config/zed .config/Code""",
    "logins": """.ssh .xinitrc .xprofile .xsession .pam_environment .config/autostart
        .config/environment.d .config/systemd Library/LaunchAgents""",
    "builds on a push": ".github/workflows .gitlab-ci.yml",
}
_NAMES = [name for names in _NAMES_BY_OWNER.values() for name in names.split()]
# A file named HEAD can make a git directory of its folder, and Python runs .pth files.
_FILE_NAME = re.compile(
    r"head|.*\.(pth|code-workspace)|\.?lefthook(-local)?\.(ya?ml|toml|jsonc?)|\.?mise\..+\.toml"
)
_SOURCED = re.compile(r"""(?:^|[\s;&|({])(?:source|\.)[ \t]+((?:"[^"\n]*"|'[^'\n]*'|[^\s;&|)])+)""")
_START_UP_VARIABLES = ("BASH_ENV", "ENV", "PYTHONSTARTUP", "GIT_CONFIG_GLOBAL")
# These are large, and nothing in them is run through a link.
_NOT_SEARCHED = frozenset({"objects", "refs", "logs", "lfs", "node_modules", "sessions", "pi-rpc"})
_SEARCH_DEPTH = 3
_GIT_TIMEOUT_SECONDS = 5


def is_protected(path: Path, cwd: Path, configured: Iterable[Path]) -> bool:
    """Returns whether writing to the path would change a protected file, under any of its names.

    `configured` holds the files and folders that git and the session's configuration name.
    It blocks.
    """
    return bool(protected_among([path], cwd, configured))


def protected_among(paths: Collection[Path], cwd: Path, configured: Iterable[Path]) -> list[Path]:
    """Returns the paths that are protected. One in a private copy is judged as its original is."""
    configured, copy = list(configured), copy_around(cwd)
    if copy and not any(copy.folder.is_relative_to(real(each)) for each in configured):
        copy = None  # It only looks like one, since it is not in the agent directory.

    def as_original(path: Path) -> Path:
        is_copied = copy and path.is_relative_to(copy.top)
        return copy.project_top / path.relative_to(copy.top) if copy and is_copied else path

    folders = _folders_around(paths, cwd)
    places = [*configured, *_named_in(folders), *_of_environment(), *_sourced_by_shells()]
    prefixes = tuple(
        f"{_folded(as_original(each))}/".replace("//", "/") for each in _real_paths(places)
    )

    def is_one(path: Path) -> bool:
        target = as_original(Path(real(path)))
        is_named = _has_protected_name(as_original(path)) or _has_protected_name(target)
        return is_named or f"{_folded(target)}/".startswith(prefixes)

    return list(filter(is_one, paths))


async def places_of_git(environment: Environment, paths: Iterable[Path]) -> list[Path]:
    """Returns the git directories, configuration files and hooks around these files."""
    cwd, places = environment.root, []
    try:
        for root in await run_in_daemon_thread(lambda: _repositories(paths, cwd)):
            directories = await _ask_git(
                environment, root, "rev-parse", "--git-dir", "--git-common-dir"
            )
            settings = await _ask_git(
                environment, root, "config", "--list", "--show-origin", "--null"
            )
            places += [root / each for each in directories.splitlines()]
            places += named_by_settings(root, settings)
    except TimeoutError:
        return [Path("/")]  # Without git's answer, any file may be a hook.
    return places


def _folders_around(paths: Iterable[Path], cwd: Path) -> set[Path]:
    above = (folder for path in (*paths, Path("_")) for folder in Path(real(cwd / path)).parents)
    return {cwd, *above}


def _has_protected_name(path: Path) -> bool:
    folded = _folded(path)
    return bool(_FILE_NAME.fullmatch(folded.name)) or any(
        f"/{name.casefold()}/" in f"{folded}/" for name in _NAMES
    )


def _folded(path: Path) -> Path:
    """Returns the path in one letter case and one form of accents, as many disks see it."""
    return Path(unicodedata.normalize("NFC", str(path)).casefold())


def _named_in(folders: Iterable[Path]) -> list[Path]:
    """Returns the protected names that exist here or in the home, since each may be a link."""
    named = (f"{folder}/{name}" for folder in {*folders, absolute("~")} for name in _NAMES)
    return [Path(each) for each in named if os.path.lexists(each)]


def _of_environment() -> Iterator[Path]:
    yield from (absolute(value) for name in _START_UP_VARIABLES if (value := os.environ.get(name)))
    if moved := os.environ.get("XDG_CONFIG_HOME"):
        inside = (name for name in _NAMES if name.startswith(".config/"))
        yield from (absolute(moved) / name.removeprefix(".config/") for name in inside)
    if moved := os.environ.get("ZDOTDIR"):
        yield from _named_in([absolute(moved)])


def _sourced_by_shells() -> list[Path]:
    """Returns the shells' start-up files, and all that they source by a literal path."""
    home = absolute("~")
    files = [home / name for name in _NAMES_BY_OWNER["shells"].split()]
    files += [home / ".config/fish/config.fish", *home.glob(".bashrc.d/*"), *_of_environment()]
    for file in files:
        for word in _SOURCED.findall(Problems().read(file) or ""):
            with suppress(ValueError):
                path = absolute(os.path.expandvars("".join(shlex.split(word))), home)
                if path not in files and not is_folder(path):
                    files.append(path)
    return files


def _repositories(paths: Iterable[Path], cwd: Path) -> list[Path]:
    folders = _folders_around(paths, cwd)
    return [f for f in folders if os.path.lexists(f / ".git") or os.path.lexists(f / "HEAD")] or [
        cwd
    ]


async def _ask_git(environment: Environment, folder: Path, *arguments: str) -> str:
    """Returns nothing where there is no git. Neither command runs what a repository names."""
    git = ["git", "-c", "safe.directory=*", "-C", str(folder), *arguments]
    async with environment.spawn(
        ["/bin/sh", "-c", 'exec "$@" 2>/dev/null', "sh", *git],
        cwd=Path("/"),
        variables=os.environ,
        timeout=_GIT_TIMEOUT_SECONDS,
    ) as process:
        output = b"".join([piece async for piece in process])
    if process.timed_out:
        raise TimeoutError
    return os.fsdecode(output)


def _real_paths(places: Iterable[Path]) -> set[Path]:
    """Returns where the places really are, and where the links in them lead."""
    found = {real(place) for place in set(places)}
    level, searched = set(found), set[str]()
    for _ in range(_SEARCH_DEPTH):
        folders, level = [each for each in level - searched if is_folder(each)], set()
        searched.update(folders)
        for folder in folders:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    path = real(entry.path) if entry.is_symlink() else entry.path
                    if path != entry.path:
                        found.add(path)
                    if entry.name not in _NOT_SEARCHED and entry.is_dir():
                        level.add(path)
    return set(map(Path, found))
