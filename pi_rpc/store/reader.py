"""Reads a session file of any version and in any state, without changing it."""

import codecs
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, compress, count
from operator import is_not
from pathlib import Path
from typing import BinaryIO, TypeAlias, TypeGuard, cast

from pi_rpc.store.layout import VERSION
from pi_rpc.store.migrate_and_repair import (
    Report,
    compaction_off_its_path,
    migrate,
    sound_tree,
    with_sound_links,
    with_unique_ids,
)
from pi_rpc.store.normalize import is_plain_message, loses_content, role_of
from pi_rpc.store.tree import EntryTree
from pi_rpc.types.collector import collector_paused
from pi_rpc.types.entries import Entry, SessionHeader
from pi_rpc.types.errors import InvalidSessionError, NotFoundError, StorageFailedError
from pi_rpc.types.jsonio import JsonObject, decode_json
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.charsets import detect_charset

Stamp: TypeAlias = tuple[int, ...]

_MAX_HEADER_BYTES = 1024 * 1024
_MAX_DIAGNOSTICS = 20
_MAX_FALSE_STARTS = 16  # Each may scan the rest of its line.


def stamp_of(status: os.stat_result) -> Stamp:
    """Returns a value that differs once a file has been written to or replaced."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass
class SessionFile:
    """Holds the contents of a file as a valid tree of the current version."""

    stamp: Stamp
    header: SessionHeader | None = None
    """This is `None` for a blank file."""
    version: int = VERSION
    """This is the version on the disk."""
    tree: EntryTree = field(default_factory=EntryTree)
    lines: list[int] = field(default_factory=list)
    """These are the line numbers of the entries."""
    unrepaired: dict[str, Entry] = field(default_factory=dict)
    """These are the entries whose links were repaired, as the file has them."""
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @property
    def entries(self) -> list[Entry]:
        return self.tree.entries


def read_session(path: Path) -> SessionFile:
    """Reads a file, or raises `NotFoundError`, `InvalidSessionError` or `StorageFailedError`."""
    problems: list[tuple[int, str]] = []

    def report(line: int, problem: str) -> None:
        problems.append((line, problem))

    with _opened(path, buffering=256 * 1024) as file, collector_paused():
        stamp = stamp_of(os.fstat(file.fileno()))
        start, first_line = _first_line(file, path)
        if not first_line:
            return SessionFile(stamp)
        header, version = _header(first_line, path, start)
        numbered = enumerate(chain([first_line], file), start)
        records, lines, unusual = _records(numbered, report)
        migrate(records, version)
        found = SessionFile(stamp, header, version)
        if tree := sound_tree(records):
            found.tree, found.lines = tree, lines
        else:
            stored, found.lines = with_unique_ids(records, lines, report)
            found.tree = EntryTree(with_sound_links(stored, found.lines, report))
            repaired = compress(stored, map(is_not, stored, found.entries))
            found.unrepaired = {entry["id"]: entry for entry in repaired}
        _report_hidden_content(found, unusual, report)
    found.diagnostics = _diagnostics(path, problems)
    return found


def read_header(path: Path) -> SessionHeader | None:
    """Returns the header, or `None` for a blank file. It raises as `read_session` does."""
    with _opened(path) as file:
        number, line = _first_line(file, path)
    return _header(line, path, number)[0] if line else None


@contextmanager
def _opened(path: Path, buffering: int = -1) -> Iterator[BinaryIO]:
    missing = NotFoundError("session", path, "Check the path, or list the sessions.")
    try:
        try:
            mode = path.stat().st_mode
        except ValueError:  # No file has a null byte in its name.
            raise missing from None
        if not stat.S_ISREG(mode):  # Opening a pipe would wait for ever.
            raise InvalidSessionError(path, "This is not an ordinary file.")
        with path.open("rb", buffering) as file:
            yield file
    except (FileNotFoundError, NotADirectoryError):
        raise missing from None
    except OSError as error:
        raise StorageFailedError(path, error) from error


def _first_line(file: BinaryIO, path: Path) -> tuple[int, bytes]:
    number = 0
    while line := file.readline(_MAX_HEADER_BYTES):
        number += 1
        if len(line) == _MAX_HEADER_BYTES:
            raise InvalidSessionError(path, "The line is too long for a session header.", number)
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            break
    return number, line


def _header(line: bytes, path: Path, number: int) -> tuple[SessionHeader, int]:
    """Returns the header as the current version has it, and the version that it named."""
    header = next(iter(_parse(line)[0]), {})
    if header.get("type") != "session" or not (header.get("id") and type(header["id"]) is str):
        if (charset := detect_charset(line)) and charset.is_wide:
            raise InvalidSessionError(path, f"This is {charset.name}. Save it as UTF-8.", number)
        problem = 'A session starts with a header on one line: {"type":"session","id":...}.'
        raise InvalidSessionError(path, problem, number)
    version = 1 if header.get("version") is None else header["version"]
    if version not in range(1, VERSION + 1):
        problem = f"Its version is {version!r:.20}, and this pi-rpc reads 1 to {VERSION}."
        raise InvalidSessionError(path, problem, number)
    for name in ("timestamp", "cwd"):
        if not isinstance(header.get(name), str):
            header[name] = ""
    return cast(SessionHeader, header | {"version": VERSION}), int(version)


def _records(
    numbered: Iterable[tuple[int, bytes]], report: Report
) -> tuple[list[JsonObject], list[int], set[int]]:
    """Returns the entries, the line of each, and the lines that are not a plain message.

    Nearly every line is a plain message, so those take the shortest way, and are checked while they
    are in the CPU's cache.
    """
    unusual: set[int] = set()
    records: list[JsonObject] = []
    lines: list[int] = []
    header_seen = False
    for number, line in numbered:
        try:
            record = decode_json(line)
        except ValueError:
            record = None
        if is_plain_message(record):
            records.append(record)
            lines.append(number)
            continue
        unusual.add(number)
        found, intact = ([record], True) if _is_record(record) else _parse(line)
        if not intact:
            outcome = "what could be read of it was kept" if found else "it was skipped"
            report(number, f"is damaged or cut short; {outcome}")
        for record in found:
            if record["type"] != "session":
                records.append(record)
                lines.append(number)
            elif header_seen:
                report(number, "is a second header, and was skipped")
            header_seen = True
    return records, lines, unusual


def _parse(line: bytes) -> tuple[list[JsonObject], bool]:
    """Returns the records on a line, and whether the line is undamaged."""
    try:
        value = decode_json(line)
    except ValueError:
        return ([], True) if line.isspace() else (_salvage(line), False)
    return ([value], True) if _is_record(value) else ([], False)


def _salvage(line: bytes) -> list[JsonObject]:
    """Returns the whole records on a line that a torn write or a lost line end has damaged."""
    text = line.decode("utf-8", "replace")
    decoder = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
    records: list[JsonObject] = []
    false_starts = 0
    start = text.find("{")
    while start >= 0 and false_starts < _MAX_FALSE_STARTS:
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            false_starts += 1
            start = text.find('{"type":', start + 1)
            continue
        # A block inside a broken entry has a type too, but no time.
        if _is_record(value) and isinstance(value.get("timestamp"), str):
            records.append(value)
        start = text.find("{", end)
    return records


def _is_record(value: object) -> TypeGuard[JsonObject]:
    return isinstance(value, dict) and isinstance(value.get("type"), str)


def _report_hidden_content(found: SessionFile, unusual_lines: set[int], report: Report) -> None:
    """Reports what the file holds that the model will not see."""
    if (stray := compaction_off_its_path(found.tree)) is not None:
        problem = "keeps from an entry on another branch, so only its summary is seen"
        report(found.lines[stray], problem)
    for index in compress(count(), map(unusual_lines.__contains__, found.lines)):
        entry, line = found.entries[index], found.lines[index]
        if (entry["type"] == "message" or "message" in entry) and not role_of(entry):
            report(line, "holds no message of a known kind, so the model will not see it")
        elif loses_content(entry):
            report(line, "has malformed or unknown content, which the model will not see")


def _diagnostics(path: Path, problems: list[tuple[int, str]]) -> list[Diagnostic]:
    problems.sort()
    messages = [f"line {line} {problem}." for line, problem in problems[:_MAX_DIAGNOSTICS]]
    if rest := problems[_MAX_DIAGNOSTICS:]:
        messages.append(f"{len(rest)} more problems follow, from line {rest[0][0]} on.")
    return [
        Diagnostic(severity="warning", message=f"{path.name}: {message}", path=str(path))
        for message in messages
    ]
