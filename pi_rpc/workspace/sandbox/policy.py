"""Decides what is writable, read-only and hidden, for commands and for the file tools alike.

Everything is readable and nothing is writable, except as a rule says. The deepest rule above a
real path decides. The rules are worked out anew for each use, since files come and go.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from pi_rpc.workspace.checkpoints.users_git import common_dir
from pi_rpc.workspace.copies.place import copy_around
from pi_rpc.workspace.locations import default_agent_dir, own_dir
from pi_rpc.workspace.sandbox import home_places
from pi_rpc.workspace.sandbox.git_places import entries_of, git_places, real
from pi_rpc.workspace.sandbox.options import SandboxOptions

Access: TypeAlias = Literal["write", "read", "hidden"]

# Of the agent directory, these can hold keys, or come and go too often to be mounted.
_NOT_SHOWN = re.compile(r"(auth|oauth|models|mcp[\w-]*)\.json.*|pi-rpc|.*\.(lock|tmp)")
_PROCESS_SECRETS = re.compile(r"/proc/\d+/(task/\d+/)?(environ|mem)")
_START_UP_FILES = """.bashrc .bash_profile .bash_login .bash_aliases .profile .zshenv .zprofile
    .zshrc .zlogin .gitconfig .config .ssh .pi"""


class AccessRule(NamedTuple):
    access: Access
    reason: str
    """This finishes a sentence that starts with the path."""


_WRITABLE = AccessRule("write", "is writable")
_OUTSIDE = AccessRule("read", "is outside the project")
_READ_ONLY = AccessRule("read", "cannot be changed, since the sandbox's mode is readOnly")
_CONTROL = AccessRule("read", "is read-only, since it can grant rights or run by itself")
_ORIGINAL = AccessRule("read", "is in the original, and this session works in a private copy")
_CREDENTIAL = AccessRule("hidden", "may hold credentials")


@dataclass(frozen=True)
class Policy:
    project: Path
    rules: Mapping[Path, AccessRule]
    controls: list[Path]
    """These are read-only places amid the project's own files. They may be links, or missing."""
    default: AccessRule

    def rule_for(self, path: Path) -> AccessRule:
        """Returns the rule for a real path."""
        return _deepest(self.rules, path) or self.default

    def refusal(self, path: Path, *, write: bool) -> str | None:
        """Returns why a file tool may not use the path, if it may not. It blocks."""
        target = Path(os.path.realpath(path))  # As the file tools find it.
        rule = _CREDENTIAL if _PROCESS_SECRETS.fullmatch(str(target)) else self.rule_for(target)
        if rule.access == "hidden" or (write and rule.access == "read"):
            return f"{target} {rule.reason}"
        if write and self._has_names_elsewhere(target):
            return f"{target} has a hard link that is not among the project's own files"
        return None

    def _has_names_elsewhere(self, file: Path) -> bool:
        try:
            status = file.stat()
        except OSError:
            return False
        if status.st_nlink == 1 or not file.is_file():
            return False
        names, folders = {file}, [self.project]
        while folders and len(names) < status.st_nlink:
            for entry in entries_of(folders.pop()):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(Path(entry))
                elif entry.inode() == status.st_ino and self.rule_for(Path(entry)) is _WRITABLE:
                    with suppress(OSError):
                        if os.path.samestat(entry.stat(follow_symlinks=False), status):
                            names.add(Path(entry))
        return len(names) < status.st_nlink


def policy_for(project: Path, options: SandboxOptions) -> Policy:
    """Returns the policy for a project, given by its real path, as the files now are. It blocks."""
    home, may_write = real(Path.home()), options.mode == "workspace"
    rules = dict.fromkeys(map(real, home_places.temporary_folders()), _WRITABLE)
    if home not in rules and _deepest(rules, home):  # A scratch home is still a home.
        rules[home] = _OUTSIDE if may_write else _READ_ONLY
    git = git_places(
        project, home, lambda path: _is_within(path, project) or _deepest(rules, path) is _WRITABLE
    )
    controls, roots = [], options.writable_roots
    if copy := copy_around(project, options.agent_dir):
        roots = tuple(copy.counterpart(real(each)) or each for each in roots)
        originals = [*copy.originals, real(common_dir(copy.project_top))]
        rules |= dict.fromkeys(filter(os.path.exists, originals), _ORIGINAL)
        rules |= dict.fromkeys(filter(os.path.exists, [copy.top, copy.objects]), _OUTSIDE)
    if may_write:
        _add_roots(rules, project, [*git.directories, *roots])
        controls = _controls(project, home, rules, git.controls)
        rules |= {each: _CONTROL for each in controls if not os.path.islink(each)}  # noqa: PTH114
    else:
        rules |= dict.fromkeys([project, *git.directories], _READ_ONLY)
    of_copy = {path: rule for path, rule in rules.items() if copy and _is_within(path, copy.folder)}
    for folder in _agent_dirs(options, home):
        rules = {path: rule for path, rule in rules.items() if not _is_within(path, folder)}
        rules |= dict(_rules_of_agent_dir(folder, rules))
    rules |= of_copy
    rules |= _rules_of_credentials()
    return Policy(project, rules, controls, _OUTSIDE if may_write else _READ_ONLY)


def may_be_hidden(path: Path, options: SandboxOptions) -> bool:
    """Tells whether the policy could refuse to read a path. It blocks.

    This is for most reads, which are spared the search for caches and for git's files.
    """
    target, rules = Path(os.path.realpath(path)), [*_rules_of_credentials().items()]
    for folder in _agent_dirs(options, real(Path.home())):
        rules += _rules_of_agent_dir(folder, {})
    return bool(_PROCESS_SECRETS.fullmatch(str(target))) or any(
        rule.access == "hidden" and _is_within(target, place) for place, rule in rules
    )


def _agent_dirs(options: SandboxOptions, home: Path) -> set[Path]:
    return set(map(real, {options.agent_dir, default_agent_dir(), home / ".pi/agent"}))


def _rules_of_credentials() -> dict[Path, AccessRule]:
    secrets = map(real, home_places.credentials())
    return {each: _CREDENTIAL for each in secrets if not _is_within(each, Path("/dev"))}


def _add_roots(rules: dict[Path, AccessRule], project: Path, others: Iterable[Path]) -> None:
    rules[project] = _WRITABLE
    caches = _add_unless_planted(rules, home_places.caches())
    _add_unless_planted(rules, others)
    for program in home_places.run_from_caches():
        if _deepest(caches, program) and not _is_within(program, project):
            rules[real(program)] = _CONTROL


def _add_unless_planted(
    rules: dict[Path, AccessRule], roots: Iterable[Path]
) -> dict[Path, AccessRule]:
    """Adds writable roots, but none that is reached by a link which the model could have made."""
    added = {}
    for root in roots:
        target = real(root)
        links = () if target == root else filter(os.path.islink, (root, *root.parents))
        if not any(_deepest(rules, real(link.parent)) is _WRITABLE for link in links):
            rules[target] = added[target] = added[root] = _WRITABLE
    return added


def _controls(
    project: Path, home: Path, rules: dict[Path, AccessRule], of_git: list[Path]
) -> list[Path]:
    places = [project / ".pi", *of_git]
    for folder in (project / ".pi", project / ".pi/extensions", *of_git):
        places += [real(each.path) for each in entries_of(folder) if each.is_symlink()]
    if _deepest(rules, home) is _WRITABLE:  # Much of what is hidden there runs at a login.
        hidden = [Path(each) for each in entries_of(home) if each.name.startswith(".")]
        places += [each for each in hidden if each not in rules and each.name != ".git"]
        places += [home / name for name in _START_UP_FILES.split()]
    found: dict[Path, None] = {}
    for place in places:
        entry = real(place.parent) / place.name
        for name in (entry, real(entry)) if os.path.islink(entry) else (entry,):  # noqa: PTH114
            if _deepest(rules, name) is _WRITABLE and not _is_within(project, name):
                found[name] = None
    return list(found)


def _rules_of_agent_dir(
    folder: Path, rules: Mapping[Path, AccessRule]
) -> Iterator[tuple[Path, AccessRule]]:
    """Hides the folder and shows entries of it, so that a key that is stored later is hidden."""
    yield folder, AccessRule("hidden", "is in the agent directory, and may hold credentials")
    shown = AccessRule("read", "is in the agent directory, which is read-only")
    yield own_dir(folder, "output"), shown
    for entry in entries_of(folder):
        target = real(entry.path) if entry.is_symlink() else Path(entry)
        if _NOT_SHOWN.fullmatch(entry.name):
            if entry.is_symlink():
                yield target, _CREDENTIAL
        elif not entry.is_symlink() or (_deepest(rules, target) and target not in rules):
            yield target, shown


def _deepest(rules: Mapping[Path, AccessRule], path: Path) -> AccessRule | None:
    text = f"{path}/"
    above = [each for each in rules if text.startswith(_with_slash(each))]
    return rules[max(above, key=lambda each: len(str(each)))] if above else None


def _is_within(path: Path, folder: Path) -> bool:
    """Does what `is_relative_to` does, many times faster."""
    return f"{path}/".startswith(_with_slash(folder))


def _with_slash(folder: Path) -> str:
    return str(folder).rstrip("/") + "/"
