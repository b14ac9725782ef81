"""Builds Landlock rulesets, which the helper applies to itself and to each command.

The `landlock` package knows neither the network, nor sockets, nor signals, so the two system calls
are made here. Landlock's grants only add up. To keep a place out of a grant, we grant each of the
entries beside it instead, and then nothing new can be made directly in the folders above it.
"""

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pi_rpc.workspace.sandbox import home_places
from pi_rpc.workspace.sandbox.git_places import as_path, entries_of, real
from pi_rpc.workspace.sandbox.policy import Policy

# The versions of the kernel's interface that brought each ability.
WITH_TRUNCATE, WITH_TCP, WITH_SCOPES, WITH_SOCKETS, WITH_UDP = 3, 4, 6, 9, 10

_CREATE_RULESET, _ADD_RULE = 444, 445
_WRITE_FILE, _READ_FILE, _REFER, _TRUNCATE, _RESOLVE_UNIX = (1 << n for n in (1, 2, 13, 14, 16))
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REMOVE_AND_MAKE = sum(1 << n for n in (4, 5, 7, 8, 9, 10, 12))
_WRITE = _WRITE_FILE | _TRUNCATE | _REMOVE_AND_MAKE | _REFER
_OF_FILES = _WRITE_FILE | _READ_FILE | _TRUNCATE | _RESOLVE_UNIX
_TCP, _UDP = 0b11, 0b1100
_ABSTRACT_SOCKETS, _SIGNALS = 1, 2
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")
# The C library asks these for the names of hosts and users.
_NAME_SERVICES = ("/run/nscd", "/run/systemd/resolve", "/run/systemd/userdb", "/var/lib/sss/pipes")


class PathGrant(NamedTuple):
    path: str
    access: int
    inode: int = 0
    """A grant stays with its file, so another file of the same name needs a new ruleset."""


@cache
def version() -> int:
    """Returns the version of the kernel's Landlock interface, or 0 if it has none."""
    try:
        return _call(_CREATE_RULESET, 0, 0, 1) if sys.platform == "linux" else 0
    except OSError:
        return 0


def ruleset_for_helper(socket_roots: Iterable[Path], *, network: bool, signals: bool) -> int | None:
    """Returns a ruleset that keeps sockets and signals among the helper's own descendants."""
    abi = version()
    files = _RESOLVE_UNIX | _REFER if abi >= WITH_SOCKETS else 0
    net = 0 if network else _TCP * (abi >= WITH_TCP) | _UDP * (abi >= WITH_UDP)
    scopes = (_ABSTRACT_SOCKETS | _SIGNALS * (not signals)) * (abi >= WITH_SCOPES)
    if not (files or net or scopes):
        return None
    grants = [PathGrant(str(each), _RESOLVE_UNIX) for each in (*socket_roots, *_NAME_SERVICES)]
    return _ruleset(files, net, scopes, [PathGrant("/", _REFER), *grants] if files else [])


def grants_for(policy: Policy) -> list[PathGrant]:
    """Returns what a command is granted, as the files now are. It blocks."""
    secrets = {path for path, rule in policy.rules.items() if rule.access == "hidden"}
    hidden = sorted(map(str, secrets - _exposed(policy)))
    readable = [str(path) for path, rule in policy.rules.items() if rule.access != "hidden"]
    devices = [*(f"/dev/{name}" for name in _DEVICES), *home_places.accelerators()]
    return [
        *(PathGrant(each, _READ_FILE | _WRITE_FILE | _TRUNCATE) for each in devices),
        *_around(["/", *readable], [*hidden, "/dev"], _READ_FILE),  # Root could read the disk.
        *_around(map(str, _writable(policy)), _walls(policy), _WRITE),
    ]


def ruleset_for_commands(grants: Iterable[PathGrant]) -> int:
    return _ruleset(_READ_FILE | _WRITE | _MAKE_DEVICES, 0, 0, grants)


def closed_folders(policy: Policy) -> list[Path]:
    """Returns the writable roots in which no entry can be made or removed directly."""
    above = _folders_above(_walls(policy))
    return [root for root in _writable(policy) if str(root) in above]


def _writable(policy: Policy) -> list[Path]:
    return [path for path, rule in policy.rules.items() if rule.access == "write"]


def _exposed(policy: Policy) -> set[Path]:
    """Returns the credentials that could be hidden only by closing the cache that they are in."""
    files = map(real, home_places.credentials_in_caches())
    return {each for each in files if policy.rule_for(each.parent).access == "write"}


def _walls(policy: Policy) -> list[str]:
    """Returns what is kept out of the grants to write.

    To keep out `.git/config` or `.pi` would stop git, and every new file at the project's top.
    Those are watched instead. In a project that is the home, credentials close the top anyway.
    """
    home = real(Path.home())
    watched = {each for each in policy.controls if each.parent != home} | _exposed(policy)
    closed = (path for path, rule in policy.rules.items() if rule.access != "write")
    return [str(path) for path in closed if path not in watched]


def _folders_above(paths: Iterable[str]) -> set[str]:
    folders = {"/"}
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def _around(roots: Iterable[str], walls: list[str], access: int) -> Iterator[PathGrant]:
    """Grants the largest places in the roots that neither are nor hold one of the walls."""
    above, seen, left = _folders_above(walls), set(walls), []
    for root in roots:
        with suppress(OSError):
            left.append((root, os.lstat(root).st_ino))
    for path, inode in left:
        if path in above and path not in seen:
            inside = (each for each in entries_of(as_path(path)) if not each.is_symlink())
            left += [(each.path, each.inode()) for each in inside]
        elif path not in seen:
            yield PathGrant(path, access, inode)
        seen.add(path)


def _ruleset(files: int, net: int, scopes: int, grants: Iterable[PathGrant]) -> int:
    handled = struct.pack("QQQ", files, net, scopes)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    try:
        for grant in grants:
            _grant(ruleset, grant.path, grant.access)
    except BaseException:
        os.close(ruleset)
        raise
    return ruleset


def _grant(ruleset: int, path: str, access: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:  # It is gone or closed to us, so there is nothing to grant.
        return
    try:
        allowed = access if stat.S_ISDIR(os.fstat(descriptor).st_mode) else access & _OF_FILES
        _call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
    finally:
        os.close(descriptor)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _call(*arguments: int | bytes) -> int:
    values = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if (result := int(_libc().syscall(*values))) < 0:
        raise OSError(ctypes.get_errno(), f"Landlock failed ({os.strerror(ctypes.get_errno())})")
    return result
