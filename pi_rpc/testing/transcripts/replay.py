"""Plays the server's side of a transcript to a client. It touches no file and runs no command.

The client must change what the transcript changes, in the same order. Its `initialize`, its reads
and the way that it waits for a run may differ from the transcript's.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from pi_rpc.api.initialize_params import InitializationOptions, InitializeParams
from pi_rpc.api.jsonrpc import Refusal, parse_frame, response_to
from pi_rpc.api.methods.table import METHODS, workspace_root
from pi_rpc.api.native_frontend import server_capabilities
from pi_rpc.api.params import Params
from pi_rpc.server.framing import Frame, FrameDecoder, frame_message
from pi_rpc.store.layout import new_entry_id, new_session_id
from pi_rpc.testing.transcripts import format, ordering
from pi_rpc.testing.transcripts.format import Step, Transcript, TranscriptError
from pi_rpc.testing.transcripts.ordering import dig, with_version
from pi_rpc.testing.transcripts.patterns import (
    ABSENT,
    DepartureError,
    Difference,
    Variables,
    kind_of,
    mismatch,
    shown,
)
from pi_rpc.testing.transcripts.replayed_server import READS, ReplayedServer, introduction
from pi_rpc.testing.transcripts.server_process import bytes_of, places_of
from pi_rpc.types.clock_and_ids import now_ms, to_iso
from pi_rpc.types.errors import InvalidRequestError, PiRpcError, invalid_params
from pi_rpc.types.jsonio import JsonObject, encode_json

P = TypeVar("P", bound=Params)

_IGNORED_NOTIFICATIONS = ("initialized", "$/setTrace", "$/progress", "textDocument/", "workspace/")
"""An editor sends these notifications by itself, so a replay ignores them."""
_DECLARED = ("approvals", "dialogs", "tools", "hooks", "save", "diagnostics")
_QUEUES = {"session/prompt": None, "session/steer": "steer", "session/followUp": "followUp"}
_CAN_WAIT = (*_QUEUES, "session/retry")
_OPTIONAL_PARAMS = ("sessionId", "runId", "cursor")
"""A client may add these params to a request that changes something."""


class Replay:
    """Plays one transcript. `read` returns the client's next bytes, or none at their end."""

    def __init__(
        self,
        transcript: Transcript,
        project: Path,
        read: Callable[[], bytes],
        write: Callable[[bytes], object],
    ) -> None:
        self._transcript = transcript
        self._read = read
        self._write = write
        self._decoder = FrameDecoder()
        self._frames: deque[Frame] = deque()
        self._unread: deque[Any] = deque()
        self._input_ended = False
        self._variables = Variables({**places_of(project, Path.home()), "modelUrl": ""})
        self._steps = list(
            takewhile(lambda each: not isinstance(each[1], format.Restart), transcript.steps)
        )
        self._line = self._steps[0][0] if self._steps else 1
        self._client_ids: dict[str, object] = {}
        """This maps the `repr` of each id in the transcript to the id that the client used."""
        self._done: set[int] = set()
        """These are the lines that were played ahead of their turn, or are not to be played."""
        self._held_until_settled: set[int] = set()
        """These are the lines of the responses to prompts that only the client waits for."""
        self._request_numbers = count(1)
        self._latest: Any = None
        self._shutdown: JsonObject | None = None
        self._own = InitializationOptions()

    def play(self) -> int:
        """Returns the server's exit status. Raises `TranscriptError` if the client departs."""
        status = None
        try:
            self._take_initialize()
            for line, step in self._steps:
                self._line = line
                if isinstance(step, format.Exit):
                    status = step.exit
                    break
                if self._line not in self._done:
                    self._take(step)
            if status is None:
                self._await_end()
            if self._shutdown:
                self._send(response_to(self._shutdown.get("id"), None))
                self._await_end()
        except DepartureError as error:
            departure = TranscriptError(self._transcript.path, self._line, str(error))
            if dig(self._latest, "method") and "id" in self._latest:  # Or it would wait for ever.
                self._send(response_to(self._latest["id"], InvalidRequestError(departure.message)))
            raise departure from None
        return status or 0

    @cached_property
    def _greeting(self) -> tuple[int, JsonObject] | None:
        """Returns the line and the message of the `initialize` that the transcript begins with."""
        for line, step in self._steps:
            if isinstance(step, format.Send) and dig(step.send, "method") == "initialize":
                return line, dig(step.send)
            if isinstance(step, format.Send | format.Raw):
                break
        return None

    @cached_property
    def _recorded(self) -> InitializationOptions:
        with suppress(ValidationError):
            params = dig(self._greeting and self._greeting[1], "params")
            return InitializeParams.model_validate(params).initialization_options
        return InitializationOptions()

    @cached_property
    def _server(self) -> ReplayedServer:
        """This is built at its first use, since `initialize` gives the options and the project."""
        events = (s.expect for _, s in self._steps if isinstance(s, format.Expect))
        start = next((it for it in events if ordering.event_type(it) == "session_start"), None)
        is_first = ordering.event_in(start).get("reason") == "startup"
        first = self._fill(ordering.session_of(start)) if is_first else None
        stored = [self._variables.fill(each) for each in self._transcript.header.sessions.values()]
        cwd = self._variables.values["project"]
        return ReplayedServer(self._send, self._recorded, self._own, cwd, stored, first)

    def _take_initialize(self) -> None:
        """Takes the client's `initialize`, whether or not the transcript has one."""
        got = self._next_message()
        params = None
        if dig(got, "method") == "initialize" and "id" in got:
            params = _checked(InitializeParams, got)
            self._own = params.initialization_options
            if root := workspace_root(params):
                self._variables.values |= places_of(Path(root), Path.home())
        elif got is not None:
            self._unread.append(got)
        for name in _DECLARED:
            if getattr(self._recorded, name) and not getattr(self._own, name):
                raise DepartureError(f"The client should declare {name} in initialize.")
        if self._greeting and dig(self._response(*self._greeting)[1], "result"):
            line, request = self._greeting
            self._done.add(line)
            self._client_ids[repr(request.get("id"))] = dig(got, "id")
            if params:
                self._answer_greeting(line, request, params)
            else:
                self._pass_over(line, request)
        elif params and self._greeting:
            self._unread.append(got)
        elif params:
            self._server.greet(got["id"], server_capabilities(params))
        self._latest = None

    def _answer_greeting(self, line: int, request: JsonObject, params: InitializeParams) -> None:
        at, response = self._response(line, request)
        if self._is_next_message(line, at):  # Otherwise the server asks something first.
            self._done.add(at)
            own = introduction(server_capabilities(params))
            self._say({**response, "result": response["result"] | own})

    def _is_next_message(self, line: int, later: int) -> bool:
        between = (step for number, step in self._steps if line < number < later)
        return not any(isinstance(step, format.Expect) for step in between)

    def _take(self, step: Step) -> None:
        match step:
            case format.Send():
                self._await(step.send)
            case format.Raw():
                decoder = FrameDecoder(framing=self._transcript.header.framing)
                for frame in decoder.feed(bytes_of(step.raw)):
                    self._await(_parsed(frame))
            case format.Expect():
                self._say(step.expect)
            case format.Close():
                self._await_end()

    def _await(self, expected: Any) -> None:
        if _is_ignored(expected):
            return None
        is_optional = self._is_optional(expected)
        if is_optional and expected["method"] == "session/waitForIdle":
            return self._pass_over(self._line, expected)  # The client may be waiting for events.
        while True:
            got = self._next_message()
            differences = self._differences_of_batch(expected, got)
            if not differences:
                return self._accept(expected, got)
            if self._answer_unlisted(got):
                continue
            if is_optional:
                self._unread.extendleft([] if got is None else [got])
                return self._pass_over(self._line, expected)
            if got is None:
                raise DepartureError(f"The client's input ended. It should send {shown(expected)}")
            raise mismatch("The client sent something else.", differences, got)

    def _await_end(self) -> None:
        """Waits for the client to close the pipe, or to send `shutdown` and `exit` as in LSP."""
        while self._answer_unlisted(got := self._next_message()):
            pass
        if dig(got, "method") == "shutdown" and not self._shutdown:
            self._shutdown = got
        elif got is not None and dig(got, "method") != "exit":
            raise DepartureError(f"The client should be done, and it sent {shown(got)}")

    def _is_optional(self, expected: Any) -> bool:
        """Tells whether the client may leave out a read: one that succeeds, beside other work."""
        method = dig(expected, "method")
        if method not in READS or "result" not in self._response(self._line, expected)[1]:
            return False
        others = {dig(request, "method") for _, request in self._requests()}
        return method == "session/waitForIdle" or bool(others - READS - {"initialize", "shutdown"})

    def _pass_over(self, line: int, request: JsonObject) -> None:
        """Leaves out the response to a request that the client has not made."""
        at, response = self._response(line, request)
        self._done.add(at)
        self._server.note(self._fill(response))

    def _answer_unlisted(self, got: Any) -> bool:
        """Deals with a message that the transcript lacks, and returns whether it is harmless."""
        if not isinstance(got, dict):
            return False
        method, params = got.get("method"), _without_defaults(got.get("params"))
        if method is None:
            return dig(got, "result", "later") is True or got.get("id") in self._server.withdrawn
        if "id" not in got:
            return False
        if method == "question/answer" and self._server.is_asking(dig(params, "questionId")):
            self._send(response_to(got["id"], {}))
            self._unread.appendleft(
                {"id": dig(params, "questionId"), "result": dig(params, "answer")}
            )
            return True
        if method not in READS and not _only_adds_tools(method, params):
            return False
        _checked(METHODS[method].params, got)
        try:
            self._server.answer(got["id"], method, dig(params), self._recorded_result(got))
        except PiRpcError as error:
            raise DepartureError(f"The client's {method} is wrong. {error.message}") from None
        return True

    def _recorded_result(self, got: JsonObject) -> Any:
        """Returns the transcript's last answer so far to the same request, or else its next."""
        found, own = None, (got["method"], _without_defaults(got.get("params")))
        for line, request in self._requests():
            asked = dig(request, "method"), _without_defaults(dig(request, "params"))
            if asked == own and (found is None or line < self._line):
                found = self._response(line, request)[1].get("result")
        return self._fill(found)

    def _requests(self) -> Iterator[tuple[int, Any]]:
        sent = ((n, step.send) for n, step in self._steps if isinstance(step, format.Send))
        return (each for each in sent if isinstance(each[1], list) or "method" in each[1])

    def _response(self, line: int, request: Any) -> tuple[int, JsonObject]:
        """Returns the line and the pattern of a request's response, or 0 and an empty object."""
        id = request.get("id", ABSENT)
        for number, step in self._steps:
            sent = step.expect if number > line and isinstance(step, format.Expect) else None
            if isinstance(sent, dict) and "method" not in sent and sent.get("id") == id:
                return number, sent
        return 0, {}

    def _differences_of_batch(self, expected: Any, got: Any) -> list[Difference]:
        if isinstance(got, list) and isinstance(expected, list) and len(got) == len(expected):
            return next(filter(None, map(self._differences, expected, got)), [])
        return self._differences(expected, got)

    def _differences(self, pattern: Any, message: Any) -> list[Difference]:
        if not isinstance(pattern, dict) or not isinstance(message, dict):
            return self._variables.match(pattern, message)
        if "method" not in pattern:
            # Any error is a refusal.
            return self._variables.match(
                pattern | ({"error": {}} if "error" in pattern else {}), message
            )
        if "id" in pattern and "id" not in message:
            return [Difference(".id", pattern["id"], ABSENT)]
        wanted, given = self._comparable(pattern, message)
        return self._variables.match(wanted | ({} if "id" in pattern else {"id": ABSENT}), given)

    def _comparable(self, pattern: JsonObject, message: JsonObject) -> tuple[Any, Any]:
        """Returns the expected and the given request, without what would make no difference."""
        method, own_method = pattern["method"], message.get("method")
        wanted, given = (
            _without_defaults(pattern.get("params")),
            _without_defaults(message.get("params")),
        )
        if method == "initialize":
            wanted = given = {}
        elif method == "$/cancelRequest":
            wanted = {"id": self._client_id(dig(wanted, "id"))}
        if isinstance(wanted, dict) and isinstance(given, dict):
            result = self._response(self._line, pattern)[1].get("result")
            if (
                method in _QUEUES
                and isinstance(own_method, str)
                and own_method in _QUEUES
                and result
            ):
                for name, params in ((method, wanted), (own_method, given)):
                    queue = params.pop("streamingBehavior", _QUEUES[name])
                    if dig(result, "disposition") == "queued":
                        params["streamingBehavior"] = queue or ABSENT
                own_method = method
                if "runId" not in given:
                    wanted.pop("runId", None)
            if method in _CAN_WAIT and result:
                wanted.pop("wait", None)
                given.pop("wait", None)
            added = given.keys() - ({"sessionId"} if method in READS else {*_OPTIONAL_PARAMS})
            wanted = dict.fromkeys(added, ABSENT) | wanted
        sent = message | {"method": own_method, "params": given}
        return {"method": method, "params": wanted}, sent

    def _accept(self, expected: Any, got: Any) -> None:
        for pattern, message in (
            zip(expected, got, strict=True) if isinstance(got, list) else [(expected, got)]
        ):
            if dig(pattern, "method") and "id" in pattern:
                self._client_ids[repr(pattern["id"])] = message["id"]
            elif isinstance(message, dict) and not dig(message, "result", "later"):
                self._server.note_answer(message.get("id"))
        if dig(expected, "method") == "question/answer":
            self._server.note_answer(dig(got, "params", "questionId"))
        if dig(expected, "method") in _CAN_WAIT:
            at, response = self._response(self._line, expected)
            waited, waits = (bool(dig(each, "params", "wait")) for each in (expected, got))
            if waits and not waited:
                self._held_until_settled.add(at)
            elif waited and not waits and (result := response.get("result")):
                self._done.add(at)
                names = ("disposition", "runId", "queueId")
                self._say({**response, "result": {k: result[k] for k in names if k in result}})

    def _next_message(self) -> Any:
        """Returns the client's next message, or `None` at the end of input."""
        self._latest = self._unread.popleft() if self._unread else None
        while self._latest is None and (self._frames or not self._input_ended):
            if not self._frames:
                data = self._read()
                self._input_ended = not data
                self._frames += self._decoder.feed(data) if data else self._decoder.finish()
            elif not _is_ignored(message := _parsed(self._frames.popleft())):
                self._latest = message
        return self._latest

    def _say(self, pattern: Any) -> None:
        message = with_version(self._fill(pattern))
        for each in message if isinstance(message, list) else [message]:
            if "method" not in each:
                each["id"] = self._client_id(each.get("id"))
        self._server.say(message, once_settled=self._line in self._held_until_settled)

    def _fill(self, pattern: Any) -> Any:
        return self._variables.fill(pattern, self._invent)

    def _send(self, message: object) -> None:
        framing = self._decoder.framing or self._transcript.header.framing
        self._write(frame_message(encode_json(message), framing))

    def _client_id(self, id: object) -> object:
        return self._client_ids.get(repr(id), id)

    def _invent(self, name: str) -> object:
        match kind := kind_of(name):
            case "session":
                return new_session_id()
            case "entry":
                return new_entry_id(self._variables.values.values())
            case "request":
                return f"pi-{next(self._request_numbers)}"
            case "sessionFile":
                stamp = to_iso(now_ms()).replace(":", "-").replace(".", "-")
                return f"{self._variables.values['sessions']}/{stamp}_{new_session_id()}.jsonl"
            case _:
                return f"{kind}_{os.urandom(6).hex()}"


def _checked(kind: type[P], request: JsonObject) -> P:
    try:
        return kind.model_validate(request.get("params"))
    except ValidationError as error:
        problem = invalid_params(error).message
        raise DepartureError(f"A server would refuse this {request['method']}. {problem}") from None


def _only_adds_tools(method: object, params: object) -> bool:
    """Tells whether a request only switches optional tools on, as many clients do at the start."""
    names = dig(params, "activeTools")
    if method != "session/configure" or not isinstance(names, list):
        return False
    is_all = dig(params).keys() <= {"activeTools", "sessionId"}
    return is_all and all(str(name).startswith("+") for name in names)


def _parsed(frame: Frame) -> Any:
    """Parses a frame. What a server would refuse is replaced with the name of its error."""
    parsed = parse_frame(frame) if isinstance(frame, bytes) else Refusal(frame)
    if isinstance(parsed, list):
        return [_named(each) for each in parsed]
    return _named(parsed)


def _named(message: JsonObject | Refusal) -> JsonObject | str:
    return f"(input that gets {message.error.name()})" if isinstance(message, Refusal) else message


def _is_ignored(message: Any) -> bool:
    method = dig(message, "method")
    is_notification = isinstance(method, str) and "id" not in message
    return is_notification and method.startswith(_IGNORED_NOTIFICATIONS)


def _without_defaults(params: object) -> object:
    """Returns the params without absent fields, which clients spell in many ways."""
    if not isinstance(params, dict):
        return {} if params in (None, [], [None]) else params
    return {
        key: value
        for key, value in params.items()
        if key != "_meta" and not (value in (None, [], {}) or _is_default_flag(key, value))
    }


def _is_default_flag(key: str, value: object) -> bool:
    return value is False and not key.startswith("auto")  # Those two are on until turned off.
