"""A scripted model on loopback whose replies are ready bytes, so that it costs next to nothing."""

import json
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from itertools import count

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_call_numbers = count()


def _event(kind, **fields):
    """Each event is an HTTP chunk of its own, as from a server that flushes after each."""
    data = json.dumps({"type": kind, **fields}, separators=(",", ":"))
    event = f"event: {kind}\ndata: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def _opening(block):
    usage = {"input_tokens": 1000, "output_tokens": 1}
    message = {"id": "msg", "role": "assistant", "model": "scripted", "content": [], "usage": usage}
    start = _event("message_start", message=message)
    return _HEAD + start + _event("content_block_start", index=0, content_block=block)


def _closing(stop_reason):
    end = _event("message_delta", delta={"stop_reason": stop_reason}, usage={"output_tokens": 9})
    return _event("content_block_stop", index=0) + end + _event("message_stop") + b"0\r\n\r\n"


def _text_delta(text):
    return _event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})


def saying(*deltas):
    opening = _opening({"type": "text", "text": ""})
    return [opening + b"".join(map(_text_delta, deltas)) + _closing("end_turn")]


def calling(name, arguments, delta_size=24):
    text = json.dumps(arguments)
    block = {"type": "tool_use", "id": f"toolu_{next(_call_numbers)}", "name": name, "input": {}}
    pieces = (text[start : start + delta_size] for start in range(0, len(text), delta_size))
    deltas = ({"type": "input_json_delta", "partial_json": piece} for piece in pieces)
    events = (_event("content_block_delta", index=0, delta=delta) for delta in deltas)
    return [_opening(block) + b"".join(events) + _closing("tool_use")]


def paced(deltas, seconds_apart, sent_at):
    """Notes in `sent_at` when each delta leaves."""
    yield _opening({"type": "text", "text": ""})
    for event in list(map(_text_delta, deltas)):
        time.sleep(seconds_apart)
        sent_at.append(time.perf_counter())
        yield event
    time.sleep(seconds_apart)
    yield _closing("end_turn")


def flooding():
    yield _opening({"type": "text", "text": ""})
    burst = _text_delta("word ") * 1000
    while True:
        yield burst


class Model:
    """Answers each request with the next of `replies`, each an iterable of bytes."""

    def __init__(self):
        self.replies = deque()
        self.bodies = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection = self._listener.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        with suppress(OSError), connection, connection.makefile("rb") as incoming:
            while incoming.readline():
                lines = iter(lambda: incoming.readline().strip().lower(), b"")
                headers = dict(line.split(b": ", 1) for line in lines)
                self.bodies.append(incoming.read(int(headers[b"content-length"])))
                for piece in self.replies.popleft():
                    connection.sendall(piece)
