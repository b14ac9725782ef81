"""The child process behind grep and find. It imports little, so that it starts quickly.

The request is JSON in `PI_RPC_SEARCH`. Each line that it prints is JSON too: a string is a line of
output, and an object holds facts about the search. A failure exits with its cause as the last line.
"""

import json
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from pi_rpc.workspace.charsets import SAMPLE_BYTES, detect_charset
from pi_rpc.workspace.places import Places
from pi_rpc.workspace.redaction import redact
from pi_rpc.workspace.walking import Found, Glob, walk

_SHOWN_CHARS = 500
_SEARCHED_CHARS = 16 * 1024 * 1024  # Of one line.
_MAX_CONTEXT = 10_000
_MAX_OUTPUT_CHARS = 1024 * 1024  # Far more than the model is shown.
_BRACES = r"\{([^{}]*,[^{}]*)\}"
# Python would silently read `[[:digit:]]` as a set of six characters and a bracket.
_POSIX_CLASSES = {
    "[:alnum:]": "a-zA-Z0-9",
    "[:alpha:]": "a-zA-Z",
    "[:blank:]": r" \t",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r"\s",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9a-fA-F",
}


class _Search:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        self._root = Path(request["path"])
        self._matches = 0
        self._denied = Places(request["denied"], restricts=True)

    def find(self) -> Iterator[str]:
        pattern = self._request["pattern"]
        for found in self._walk(pattern, ignore_case=pattern == pattern.lower()):
            if not self._count_match():
                return
            yield found.path + "/" * found.is_directory

    def grep(self) -> Iterator[str]:
        regex = self._compile()
        if self._root.is_file():
            yield from self._grep_file(regex, self._root.name, _lines(self._root))
            return
        for found in self._walk(self._request.get("glob") or "*", ignore_case=False):
            if self._matches > self._request["limit"]:
                return
            try:
                if found.entry.is_file(follow_symlinks=False):
                    yield from self._grep_file(regex, found.path, _lines(Path(found.entry)))
            except OSError:
                _note("unreadable")

    def _walk(self, pattern: str, *, ignore_case: bool) -> Iterator[Found]:
        selects = _selector(re.sub(rf"^(\.|{re.escape(str(self._root))})/", "/", pattern))
        for found in walk(self._root, partial(_note, "unreadable")):
            if selects(found.path.lower() if ignore_case else found.path, found.is_directory):
                if self._request["denied"] and self._denied.matches(found.entry.path):
                    _note("denied")
                else:
                    yield found

    def _compile(self) -> re.Pattern[str]:
        pattern = self._request["pattern"]
        if self._request.get("literal"):
            pattern = re.escape(pattern)
        for name, members in _POSIX_CLASSES.items():
            pattern = pattern.replace(name, members)
        try:
            return re.compile(pattern, re.IGNORECASE if self._request.get("ignoreCase") else 0)
        except (re.error, OverflowError) as error:
            sys.exit(f"The pattern is invalid ({error}). Correct it, or set literal.")

    def _grep_file(self, regex: re.Pattern[str], name: str, lines: Iterable[str]) -> Iterator[str]:
        context = min(self._request.get("context", 0), _MAX_CONTEXT)
        before: deque[str] = deque(maxlen=context)
        shown_until = 0
        for number, line in enumerate(lines, 1):
            if regex.search(line):
                if not self._count_match():
                    return
                for earlier, text in enumerate(before, number - len(before)):
                    yield f"{name}-{earlier}- {self._clip(text)}"
                yield f"{name}:{number}: {self._clip(line)}"
                before.clear()
                shown_until = number + context
            elif number <= shown_until:
                yield f"{name}-{number}- {self._clip(line)}"
            else:
                before.append(line)

    def _count_match(self) -> bool:
        """Counts a match, and returns whether it is within the limit."""
        self._matches += 1
        if self._matches <= self._request["limit"]:
            return True
        _note("limitReached")
        return False

    def _clip(self, line: str) -> str:
        line = redact(line, self._request["secrets"])  # Half a key would go unnoticed later.
        if len(line) <= _SHOWN_CHARS:
            return line
        _note("linesTruncated")
        return line[:_SHOWN_CHARS] + "…"


def _selector(pattern: str) -> Callable[[str, bool], bool]:
    """Returns a test for a glob, which may have `{a,b}` or start with `!` to select the rest."""
    try:
        globs = [Glob(each) for each in _expand_braces(re.sub("^#", r"\\#", pattern))]
    except ValueError as error:
        sys.exit(f"The glob is invalid ({error}).")

    def selects(path: str, is_directory: bool) -> bool:
        if any(glob.matches(path, is_directory) for glob in globs):
            return not globs[0].negated
        # To leave out a directory is to leave out all that it holds.
        return globs[0].negated and ("/" not in path or selects(path.rpartition("/")[0], True))

    return selects


def _expand_braces(pattern: str) -> list[str]:
    braces = re.search(_BRACES, pattern)
    if not braces:
        return [pattern]
    head, tail = pattern[: braces.start()], pattern[braces.end() :]
    return [each for word in braces[1].split(",") for each in _expand_braces(head + word + tail)]


def _lines(path: Path) -> Iterator[str]:
    """Yields a text file's lines without their ends, and nothing for a binary file."""
    with path.open("rb") as file:
        data = file.read(SAMPLE_BYTES)
        charset = detect_charset(data)
        if charset is None:
            return
        decoder = charset.decoder()
        text = decoder.decode(data).removeprefix("\ufeff")
        while data:
            *lines, unfinished = text.replace("\r\n", "\n").split("\n")
            yield from lines
            data = file.read(max(SAMPLE_BYTES, min(len(unfinished), _SEARCHED_CHARS)))
            text = unfinished[:_SEARCHED_CHARS] + decoder.decode(data, final=not data)
        if text:
            yield text


@cache
def _note(fact: str) -> None:
    _send({fact: True})


def _send(value: object) -> None:
    print(json.dumps(value), flush=True)  # At once, since the time limit may end us.


def _main() -> None:
    request = json.loads(os.environ["PI_RPC_SEARCH"])
    search, size = _Search(request), 0
    try:
        for line in search.grep() if request["tool"] == "grep" else search.find():
            _send(line)
            size += len(line)
            if size > _MAX_OUTPUT_CHARS:
                break
    except OSError as error:
        sys.exit(f"{error.strerror}.")


if __name__ == "__main__":
    _main()
