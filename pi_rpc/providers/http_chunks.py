"""Reading many HTTP chunks in one step.

A model sends each delta as a chunk, and h11 and the layers above it spend more on a chunk than we
do on its delta. So the chunks that have already arrived are handed up as one. Whatever is unusual
or incomplete is left to h11.

This changes h11 for the whole process, so only our own server asks for it.
"""

import re

import h11
from h11._readers import READERS, ChunkedReader
from h11._receivebuffer import ReceiveBuffer

# The end of one chunk, and the size of the next unless that is the last, empty one.
_BOUNDARY = re.compile(rb"\r\n([1-9a-fA-F][0-9a-fA-F]{0,7})\r\n")


class JoiningReader(ChunkedReader):
    def __call__(self, buf: ReceiveBuffer) -> h11.Data | h11.EndOfMessage | None:
        event = super().__call__(buf)
        if not (isinstance(event, h11.Data) and event.chunk_end):
            return event
        waiting, taken, pieces = bytes(buf), 0, [event.data]
        while boundary := _BOUNDARY.match(waiting, taken):
            start = boundary.end()
            if (end := start + int(boundary[1], 16)) > len(waiting):
                break
            pieces.append(waiting[start:end])
            taken = end
        buf.maybe_extract_at_most(taken)  # h11 is again just before the end of a chunk.
        return h11.Data(b"".join(pieces), event.chunk_start, chunk_end=True)


def join_chunks() -> None:
    body_readers = READERS[h11.SEND_BODY]
    assert isinstance(body_readers, dict)
    body_readers["chunked"] = JoiningReader
