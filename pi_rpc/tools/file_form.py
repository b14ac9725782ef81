"""Keeps a file's encoding, byte order mark and line ends when its text changes.

An encoding that is only a guess is never trusted to spell anything new. A change to such a file
may add ASCII, and may keep, copy or remove the other text that is there. To check that, the old
and the new bytes are compared in every encoding that the file could really have.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pi_rpc.tools.edit_matching import shared_length
from pi_rpc.tools.tool import ToolError
from pi_rpc.types.jsonio import without_surrogates
from pi_rpc.workspace.charsets import (
    BOM,
    STRAY_BYTE,
    UTF_8,
    Charset,
    declared_charset,
    detect_charset,
)
from pi_rpc.workspace.threads import run_in_daemon_thread

_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
# In these, the second byte of a character can look like an ASCII letter or a backslash.
_DOUBLE_BYTE = ("GB18030", "CP932", "Big5-HKSCS", "CP949")


class TextFile(NamedTuple):
    """What a text file holds before a change."""

    name: str
    data: bytes
    charset: Charset
    text: str

    def in_form(self, content: str) -> str:
        """Gives new content this file's byte order mark and line ends.

        A line that stays keeps its own end, and the stray bytes that `read` showed as U+FFFD.
        A carriage return in the content was meant, and is left alone.
        """
        mark = BOM if self.text.startswith(BOM) or content.startswith(BOM) else ""
        text, content = self.text.removeprefix(BOM), content.removeprefix(BOM)
        has_strays = without_surrogates(text) != text
        if "\r" not in text and not has_strays:
            return mark + content
        old, new = _LINE.findall(text), _LINE.findall(content)
        ends = Counter(end for _, end in old if end)
        usual = max(ends, key=ends.__getitem__, default="\n")
        origins = _origins([without_surrogates(line) for line, _ in old], [line for line, _ in new])
        pieces = [mark]
        for index, ((line, end), origin) in enumerate(zip(new, origins, strict=True)):
            if origin is None and has_strays and "\ufffd" in line:
                raise ToolError(
                    f"{self.name} is unchanged: \ufffd stands for bytes that are not "
                    f"{self.charset.name}, and would replace them. Use edit on the text around it."
                )
            replaced_end = old[index][1] if len(old) == len(new) else ""
            kept, own_end = (line, replaced_end) if origin is None else old[origin]
            pieces += [kept, (own_end or usual) if end == "\n" else end]
        return "".join(pieces)

    def encode(self, text: str) -> bytes:
        """Returns the bytes of the file's new text, or raises `ToolError` if they are in doubt."""
        charset = self.charset
        declared = declared_charset(text[:2048].encode(errors="replace"))
        is_redeclared = declared and declared != declared_charset(self.data) and not charset.is_wide
        # Only the start of a file is sampled, and the rest may turn out not to fit.
        in_doubt = charset.guessed or (
            not (charset.is_wide or self.text.startswith(BOM)) and STRAY_BYTE.search(self.text)
        )
        if declared and is_redeclared and not in_doubt and not text.startswith(BOM):
            return _encode(self.name, text, declared)
        if not in_doubt:
            return self._with_old_lines(_encode(self.name, text, charset))
        try:
            data = self._with_old_lines(charset.encode(text))
        except UnicodeEncodeError as error:
            raise self._refusal(f"adds {text[error.start]!r}") from None
        if added := _new_runs(self.text, text):
            raise self._refusal(f"adds {without_surrogates(added[0][:20])!r}")
        for reading in self._other_readings():
            if _new_runs(reading.decode(self.data), reading.decode(data)):
                raise self._refusal(f"would spoil a character if the file is {reading.name}")
        return data

    def _with_old_lines(self, data: bytes) -> bytes:
        """Some encodings spell a character in two ways, so lines that stay get their old bytes."""
        if self.charset.is_wide or self.charset.encode(self.text) == self.data:
            return data
        old, new = self.data.splitlines(True), data.splitlines(True)
        respelt = [self.charset.encode(self.charset.decode(line)) for line in old]
        origins = _origins(respelt, new)
        return b"".join(
            line if origin is None else old[origin]
            for line, origin in zip(new, origins, strict=True)
        )

    def _other_readings(self) -> Iterator[Charset]:
        for charset in map(Charset, _DOUBLE_BYTE):
            found = "".join(_NON_ASCII.findall(charset.decode(self.data)))
            if len(STRAY_BYTE.findall(found)) * 10 < len(found):  # A damaged file counts too.
                yield charset
        yield Charset("Latin-1")  # It shows the bytes themselves.

    def _refusal(self, problem: str) -> ToolError:
        return ToolError(
            f"{self.name} is unchanged: it is not valid UTF-8, its encoding is only a guess "
            f"({self.charset.name}), and the change {problem}. Write that text as an escape in "
            "ASCII. Or confirm the encoding, and use iconv in bash to convert the file to UTF-8, "
            "and back after the change."
        )


def text_file(name: str, data: bytes) -> TextFile | None:
    """Returns `None` for a binary file, and raises `ToolError` for damaged UTF-16 or UTF-32."""
    charset = detect_charset(data)
    try:
        return TextFile(name, data, charset, charset.decode(data)) if charset else None
    except UnicodeDecodeError as error:
        assert charset
        raise ToolError(f"{name} is {charset.name}, and damaged at byte {error.start}.") from None


def empty_file(name: str) -> TextFile:
    return TextFile(name, b"", UTF_8, "")


async def is_as_approved(approved: bytes | None, now: bytes | None) -> bool:
    """Returns whether a file still has the text that the user was shown, if they were asked.

    Its form may differ. An editor that has opened or closed it since gives the same text without
    the file's byte order mark, encoding or mixed line ends.
    """
    if approved in (None, now):
        return True

    def compare() -> bool:
        lines = _lines_of(approved)
        return lines is not None and lines == _lines_of(now)

    return await run_in_daemon_thread(compare)


def _lines_of(data: bytes | None) -> list[str] | None:
    with suppress(ToolError):
        if data is not None and (file := text_file("", data)):
            return re.split(r"\r\n?|\n", file.text.removeprefix(BOM))
    return None


def _encode(name: str, text: str, charset: Charset) -> bytes:
    try:
        return charset.encode(text)
    except UnicodeEncodeError as error:
        raise ToolError(
            f"{name} is unchanged: its encoding is {charset.name}, which has no "
            f"{text[error.start]!r}. Use an escape, or have the file declare UTF-8."
        ) from None


def _new_runs(old: str, new: str) -> list[str]:
    """Returns the stretches of non-ASCII characters that only the new text has."""
    known = set(_NON_ASCII.findall(old))
    return [run for run in _NON_ASCII.findall(new) if run not in known]


def _origins(old: Sequence[object], new: Sequence[object]) -> Iterator[int | None]:
    """Yields for each new line the index of the old line that it repeats, if there is one."""
    head = shared_length(old, new)
    tail = shared_length(old[head:][::-1], new[head:][::-1])
    places: dict[object, deque[int]] = defaultdict(deque)
    for index in range(head, len(old) - tail):
        places[old[index]].append(index)
    yield from range(head)
    for line in new[head : len(new) - tail]:
        yield places[line].popleft() if places.get(line) else None
    yield from range(len(old) - tail, len(old))
