"""A client's end of the wire, which shares no code with the server's."""

import json
from itertools import count

import anyio

from tests.support.schema import SchemaChecker

PATIENCE = 30
"""Seconds after which a hang becomes a failure."""


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(method, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def framed(message, framing="lines"):
    """Bytes stand for themselves."""
    body = message if isinstance(message, bytes) else json.dumps(message).encode()
    return body + b"\n" if framing == "lines" else b"Content-Length: %d\r\n\r\n" % len(body) + body


def error_of(response):
    """The error's code and data, once it is seen to have a message and no traceback."""
    error = response["error"]
    assert "result" not in response
    assert error["message"]
    assert "Traceback" not in error["message"]
    return {"code": error["code"], **error["data"]}


class Peer:
    """Built on `send_bytes` and `next_message`. It checks that every `seq` is the next one.

    `write` takes bytes and does not wait. `read` gives some bytes, or none at the end.
    """

    speaks_native = True
    """If so, every message is checked against the published schema."""

    def __init__(self, write, read, framing="lines"):
        self.send_bytes = write
        self.framing = framing
        self.received = []
        self._read = read
        self._buffer = b""
        self._ids = count(1)
        self._responses = {}
        self._seqs = {}
        self._schema = SchemaChecker() if self.speaks_native else None

    async def next_message(self):
        """`None` at the end of the output."""
        with anyio.fail_after(PATIENCE):
            while (body := self._take_body()) is None:
                if not (data := await self._read()):
                    assert not self._buffer, "the output ended inside a message"
                    return None
                self._buffer += data
        message = json.loads(body.decode("utf-8"))
        for each in message if isinstance(message, list) else [message]:
            self._note(each)
        self.received.append(message)
        return message

    def send(self, *messages):
        """In one write."""
        for message in messages:
            if self._schema:
                self._schema.sent(message)
        self.send_bytes(b"".join(framed(message, self.framing) for message in messages))

    def post(self, method, **params):
        """Send a request, and give its id."""
        id = f"auto-{next(self._ids)}"
        self.send(request(id, method, **params))
        return id

    def cancel(self, id):
        self.send(notification("$/cancelRequest", id=id))

    async def until(self, condition):
        while not (found := condition()):
            assert await self.next_message() is not None, "the output ended"
        return found

    async def until_the_end(self):
        while await self.next_message() is not None:
            pass

    async def response(self, id):
        return await self.until(lambda: self._responses.get(id))

    async def result(self, id):
        response = await self.response(id)
        assert "error" not in response, response["error"]
        return response["result"]

    async def error(self, id):
        return error_of(await self.response(id))

    async def call(self, method, **params):
        return await self.result(self.post(method, **params))

    async def refusal(self, method, **params):
        return await self.error(self.post(method, **params))

    def is_answered(self, id):
        return id in self._responses

    def sent_by_server(self, method):
        return [m for m in self.received if isinstance(m, dict) and m.get("method") == method]

    def envelopes(self, *types):
        every = [message["params"] for message in self.sent_by_server("session/event")]
        return [each for each in every if not types or each["event"]["type"] in types]

    def events(self, *types):
        return [envelope["event"] for envelope in self.envelopes(*types)]

    def deltas(self, type="text_delta"):
        pieces = (event["assistantMessageEvent"] for event in self.events("message_update"))
        return [piece["delta"] for piece in pieces if piece["type"] == type]

    async def event(self, type, count=1):
        """The `count`th event of a type, whether it has come already or is still to."""
        return (await self.until(lambda: self.events(type)[count - 1 :]))[0]

    def _take_body(self):
        head, found, rest = self._buffer.partition(
            b"\n" if self.framing == "lines" else b"\r\n\r\n"
        )
        if found and self.framing == "lines":
            self._buffer = rest
            return head
        if found and len(rest) >= (length := int(head.removeprefix(b"Content-Length: "))):
            self._buffer = rest[length:]
            return rest[:length]
        return None

    def _note(self, message):
        assert message["jsonrpc"] == "2.0"
        if self._schema:
            self._schema.received(message)
        if message.get("method") == "session/event":
            params = message["params"]
            last = self._seqs.get(params["sessionId"], 0)
            assert params["seq"] in (last + 1, 1), "seq has a gap"  # 1 if it was opened again.
            self._seqs[params["sessionId"]] = params["seq"]
        elif "method" not in message and message["id"] is not None:
            assert message["id"] not in self._responses, "a request was answered twice"
            self._responses[message["id"]] = message
