"""Merges a copy's work with what the original holds now. git merges the text and finds renames.

"Ours" is the original's side, and "theirs" is the copy's.
"""

import stat
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from pi_rpc.workspace.charsets import BOM, detect_charset
from pi_rpc.workspace.checkpoints.changes import Changes, Version
from pi_rpc.workspace.checkpoints.git import Git
from pi_rpc.workspace.checkpoints.objects import add_blobs
from pi_rpc.workspace.copies.base import kept_version
from pi_rpc.workspace.threads import run_in_daemon_thread

Versions: TypeAlias = Mapping[str, Version | None]

_BOTH_CHANGED = "The copy and the original have both changed it, in ways that do not merge."
_TOO_LARGE = "It is too large to apply, or cannot be read."
_RENAMED = "One side renamed it, and the other deleted it or gave it another name."
_MERGE_STATUSES = (*range(128), 255)  # The number of conflicts, or 255 for a binary file.


@dataclass(frozen=True)
class Outcome:
    version: Version | None
    """This is what the original should hold, or in a conflict what the copy holds."""
    is_merged: bool = False
    conflict: str | None = None


class Merger:
    """Merges files. `contents` holds the bytes of all three sides, and gains the merged ones."""

    def __init__(self, git: Git, contents: dict[str, bytes]) -> None:
        self._git = git
        self._contents = contents

    async def merge(
        self, work: Changes, ours: Versions, our_new_files: Callable[[], Awaitable[Versions]]
    ) -> dict[str, Outcome]:
        """Returns an outcome for each file of the work, and for each that one was renamed to."""
        outcomes = {
            path: await self._merge(base, ours[path], theirs)
            for path, (base, theirs) in work.items()
        }
        touched = {p: base for p, (base, _) in work.items() if base and ours[p] != base}
        their_names = await self._renames(
            {path: base for path, base in touched.items() if work[path].after is None},
            {path: theirs for path, (base, theirs) in work.items() if base is None},
        )
        gone = {path: base for path, base in touched.items() if ours[path] is None}
        new = await our_new_files() if gone else {}
        our_names = await self._renames(gone, new)
        for old in their_names.keys() | our_names.keys():
            base, theirs = work[old]
            our_name, their_name = our_names.get(old), their_names.get(old)
            if their_name and our_name == their_name:
                merged = await self._merge(base, new[their_name], work[their_name].after)
                outcomes[their_name] = merged
            elif their_name and ours[old]:
                if ours[their_name] is None:
                    merged = await self._merge(base, ours[old], work[their_name].after)
                    outcomes |= {old: Outcome(None), their_name: merged}
            elif our_name and theirs:
                if our_name not in work:
                    merged = await self._merge(base, new[our_name], theirs)
                    outcomes |= {old: Outcome(None), our_name: merged}
            else:
                name = their_name or old
                outcomes[name] = Outcome(work[name].after, conflict=_RENAMED)
        return outcomes

    async def _merge(
        self, base: Version | None, ours: Version | None, theirs: Version | None
    ) -> Outcome:
        if not all(each.blob for each in (base, ours, theirs) if each):
            return Outcome(theirs, conflict=_TOO_LARGE)
        if ours in (base, theirs):
            return Outcome(theirs)
        if base == theirs:
            return Outcome(ours, is_merged=True)
        if ours is None or theirs is None:
            side = "original" if ours is None else "copy"
            return Outcome(theirs, conflict=f"The {side} deleted it, and the other changed it.")
        sides = [each for each in (ours, base, theirs) if each]
        if not all(stat.S_ISREG(each.mode) for each in sides):
            return Outcome(theirs, conflict=_BOTH_CHANGED)
        mode = theirs.mode if base and ours.mode == base.mode else ours.mode
        if theirs.blob == ours.blob or (base and theirs.blob == base.blob):
            return Outcome(ours._replace(mode=mode), is_merged=True)
        if base and ours.blob == base.blob:
            return Outcome(theirs._replace(mode=mode), is_merged=True)
        if base is None or (data := await self._merge_text(sides)) is None:
            return Outcome(theirs, conflict=_BOTH_CHANGED)
        return Outcome(kept_version(mode, data, self._contents), is_merged=True)

    async def _merge_text(self, sides: list[Version]) -> bytes | None:
        texts = [self._contents[each.blob or ""] for each in sides]
        if not any(b"\0" in each for each in texts):
            return await self._merge_any_line_ends(texts)
        # git takes UTF-16 and UTF-32 for binary, so it is given them as UTF-8.
        converted = await run_in_daemon_thread(lambda: [*filter(None, map(_as_utf_8, texts))])
        if len(converted) < len(texts):
            return None
        ours, base, theirs = (encoding for encoding, _ in converted)
        if (merged := await self._merge_any_line_ends([text for _, text in converted])) is None:
            return None
        name, mark = theirs if ours == base else ours
        return await run_in_daemon_thread(lambda: (mark + merged.decode()).encode(name))

    async def _merge_any_line_ends(self, texts: list[bytes]) -> bytes | None:
        ours, base, theirs = ends = await run_in_daemon_thread(lambda: [*map(_line_end, texts)])
        if None in ends or ours == base == theirs:
            return await self._merge_lines(texts)
        # One side changed every line's end, as git does with `core.autocrlf`.
        merged = await self._merge_lines([each.replace(b"\r\n", b"\n") for each in texts])
        return merged and merged.replace(b"\n", (theirs if ours == base else ours) or b"\n")

    async def _merge_lines(self, texts: list[bytes]) -> bytes | None:
        files = [self._git.scratch / name for name in ("ours", "base", "theirs")]
        for file, data in zip(files, texts, strict=True):
            await run_in_daemon_thread(partial(file.write_bytes, data))
        output = await self._git.run("merge-file", *map(str, files), answers=_MERGE_STATUSES)
        if output.status == 255 and b"binary" not in output.warnings:
            raise OSError(f"git merge-file failed: {output.warnings.decode(errors='replace')}")
        return None if output.status else await run_in_daemon_thread(files[0].read_bytes)

    async def _renames(self, gone: Versions, new: Versions) -> dict[str, str]:
        """Returns the new name of each file that is gone, if git takes a new file for it."""
        old_files, new_files = (
            [(path, each.blob) for path, each in side.items() if each and each.blob and each.size]
            for side in (gone, new)
        )
        if not (old_files and new_files):
            return {}
        await add_blobs(self._git, [self._contents[blob] for _, blob in old_files + new_files])
        listed = "".join(
            "".join(f"100644 blob {blob}\t{side}{n}\n" for n, (_, blob) in enumerate(files)) + "\n"
            for side, files in (("a", old_files), ("b", new_files))
        )
        trees = (await self._git.run("mktree", "--batch", given=listed.encode())).data.split()
        options = ("--find-renames", "--diff-filter=R", "--name-status")
        output = await self._git.run("diff-tree", *options, *map(bytes.decode, trees))
        pairs = (line.split()[1:] for line in output.data.splitlines())
        return {old_files[int(a[1:])][0]: new_files[int(b[1:])][0] for a, b in pairs}


def _as_utf_8(data: bytes) -> tuple[tuple[str, str], bytes] | None:
    """Returns a file's encoding and byte order mark, and its text. It must be sound Unicode."""
    if (charset := detect_charset(data)) and charset.name.startswith("UTF-"):
        with suppress(UnicodeError):
            text = data.decode(charset.name)
            return (charset.name, BOM * text.startswith(BOM)), text.removeprefix(BOM).encode()
    return None


def _line_end(text: bytes) -> bytes | None:
    """Returns what all the lines end with, or `None` if they differ."""
    with_return = text.count(b"\r\n")
    return b"\n" if not with_return else b"\r\n" if with_return == text.count(b"\n") else None
