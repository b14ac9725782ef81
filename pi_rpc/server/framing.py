"""Splits bytes into messages, and frames messages as bytes. It does no I/O.

The first bytes choose the framing for the connection: `Content-Length` headers, or else one
message a line. Any bytes at all give frames and errors in linear time and bounded memory, and
the decoder always finds the next message.
"""

import codecs
import io
import re
from collections.abc import Iterator
from typing import Literal, TypeAlias

from pi_rpc.types.errors import ParseError, PiRpcError, TooLargeError

MAX_MESSAGE_BYTES = 64 * 1024 * 1024

Framing: TypeAlias = Literal["lines", "headers"]
Frame: TypeAlias = bytes | PiRpcError

_FIRST_HEADERS = (b"content-length:", b"content-type:")
_PADDING = re.compile(rb"(?:[ \t\r\n]|\xef\xbb\xbf)*+")
_LENGTH_HEADER = re.compile(rb"content-length:[ \t]*(\d{1,18})[ \t\r]*\Z", re.IGNORECASE)
_OTHER_HEADER = re.compile(rb"(?!content-length:)[\w-]+:", re.IGNORECASE)
_MAX_HEADER_BYTES = 8 * 1024


def frame_message(body: bytes, framing: Framing) -> bytes:
    if framing == "lines":
        return body + b"\n"
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


class FrameDecoder:
    def __init__(self, limit: int = MAX_MESSAGE_BYTES, framing: Framing | None = None) -> None:
        self.framing = framing
        self._limit = limit
        self._buffer = bytearray()
        self._begun = io.BytesIO()
        """This holds the start of a message, and can give a large one up without a copy."""
        self._searched = 0  # How much of the buffer is known to hold no line end.
        self._line_was_cut = False
        self._declared_length: int | None = None
        self._header_block: Literal["empty", "begun", "refused"] = "empty"
        self._body_length: int | None = None
        self._to_skip = 0

    def feed(self, data: bytes) -> list[Frame]:
        self._buffer += data
        self.framing = self.framing or self._detect()
        if self.framing is None:
            return []
        return list(self._lines() if self.framing == "lines" else self._bodies())

    def finish(self) -> list[Frame]:
        """Ends the input. A last line needs no line end, but a body needs all its bytes."""
        if self.framing != "headers":
            self.framing = "lines"
            return self.feed(b"\n")
        unfinished = self._body_length or self._header_block == "begun" or self._buffer.strip()
        return [ParseError("The input ended inside a message.")] if unfinished else []

    def _detect(self) -> Framing | None:
        del self._buffer[: _padding(self._buffer)]
        start = bytes(self._buffer[:16]).lower()
        if start.startswith(_FIRST_HEADERS):
            return "headers"
        undecided = any(each.startswith(start) for each in (codecs.BOM_UTF8, *_FIRST_HEADERS))
        return None if undecided else "lines"

    def _take_line(self) -> bytes | None:
        end = self._buffer.find(b"\n", self._searched)
        self._searched = 0 if end >= 0 else len(self._buffer)
        return self._take(end, and_drop=1) if end >= 0 else None

    def _take(self, size: int, and_drop: int = 0) -> bytes:
        with memoryview(self._buffer) as view:
            self._begun.write(view[:size])
        del self._buffer[: size + and_drop]
        taken, self._begun = self._begun.getvalue(), io.BytesIO()
        return taken

    def _set_aside(self) -> None:
        self._begun.write(self._buffer)
        self._buffer, self._searched = bytearray(), 0

    def _lines(self) -> Iterator[Frame]:
        while (line := self._take_line()) is not None:
            if self._line_was_cut:
                self._line_was_cut = False
            elif len(line) > self._limit:
                yield message_too_large(self._limit)
            elif message := line[_padding(line) :]:
                yield message
        self._set_aside()
        if self._line_was_cut or self._begun.tell() > self._limit:
            if not self._line_was_cut:
                yield message_too_large(self._limit)
            self._begun, self._line_was_cut = io.BytesIO(), True

    def _bodies(self) -> Iterator[Frame]:
        while True:
            skipped = min(self._to_skip, len(self._buffer))
            del self._buffer[:skipped]
            self._to_skip -= skipped
            if self._body_length is not None:
                if len(self._buffer) < (rest := self._body_length - self._begun.tell()):
                    self._set_aside()
                    return
                body, self._body_length = self._take(rest), None
                yield body.removeprefix(codecs.BOM_UTF8)
            elif (line := self._take_line()) is not None:
                yield from self._header(line[-_MAX_HEADER_BYTES:])
            else:
                # A real header can only be at the end of a line this long.
                del self._buffer[:-_MAX_HEADER_BYTES]
                self._searched = len(self._buffer)
                return

    def _header(self, line: bytes) -> Iterator[Frame]:
        line = line[_padding(line) :]
        if not line:
            yield from self._end_of_headers()
            return
        # After a body that was longer than it said, its rest stands before the next header.
        length = _LENGTH_HEADER.search(line)
        is_header = length.start() == 0 if length else _OTHER_HEADER.match(line)
        if not is_header and self._header_block != "refused":
            self._header_block = "refused"
            yield ParseError("Expected a header. Content-Length must count the body's bytes.")
        elif self._header_block == "empty":
            self._header_block = "begun"
        if length:
            self._declared_length = int(length[1])

    def _end_of_headers(self) -> Iterator[Frame]:
        length, block = self._declared_length, self._header_block
        self._declared_length, self._header_block = None, "empty"
        if length is not None and length > self._limit:
            self._to_skip = length
            yield message_too_large(self._limit)
        elif length is not None:
            self._body_length = length
        elif block != "empty":
            self._header_block = "refused"  # Its body follows, and is the same mistake.
            if block == "begun":
                yield ParseError("The headers have no Content-Length.")


def message_too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"A message may have at most {limit} bytes.", limit)


def _padding(data: bytes | bytearray) -> int:
    """Returns the length of the blanks and byte order marks that the data starts with."""
    match = _PADDING.match(data)
    return match.end() if match else 0
