"""Sends a session's events in the form that pi gives them."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeAlias
from uuid import uuid4

from pi_rpc.api.output_tail import OutputTail
from pi_rpc.server.pi_lines.run_progress import RunProgress
from pi_rpc.session.queues import describe_undelivered
from pi_rpc.types.events import AgentEnd, AgentSettled, AgentStart, SessionEvent, ToolExecutionStart
from pi_rpc.types.jobs import describe_job
from pi_rpc.types.jsonio import JsonObject, encode_json
from pi_rpc.types.messages import text_block
from pi_rpc.types.plan import describe_plan
from pi_rpc.types.state import CompactionResult
from pi_rpc.types.usage import no_usage

Send: TypeAlias = Callable[[bytes], None]

bash_command_id: ContextVar[object] = ContextVar("bash_command_id", default=None)
"""Each `bash` command sets this in its own task, so that its output events carry its id."""

_RETRY_WAIT = ("attempt", "maxAttempts", "delayMs", "errorMessage")
# pi's events, each with the fields that ours has under the same name. No others are sent.
_SHARED_FIELDS = {
    "agent_start": (),
    "agent_end": ("messages", "willRetry"),
    "agent_settled": ("aborted", "error", "cleared", "output"),  # pi has only the first.
    "turn_start": (),
    "turn_end": ("message", "toolResults"),
    "message_start": ("message",),
    "message_update": ("assistantMessageEvent",),
    "message_end": ("message",),
    "tool_execution_start": ("toolCallId", "toolName", "args"),
    "tool_execution_end": ("toolCallId", "toolName", "result", "isError", "durationMs"),
    "bash_execution_update": ("delta",),
    "queue_update": ("steering", "followUp"),
    "entry_appended": ("entry",),
    "session_info_changed": ("name",),
    "thinking_level_changed": ("level",),
    "compaction_start": ("reason",),
    "compaction_end": ("reason", "aborted", "willRetry", "errorMessage"),
    "auto_retry_start": _RETRY_WAIT,
    "auto_retry_end": ("success", "attempt", "finalError"),
    "summarization_retry_scheduled": _RETRY_WAIT,
    "summarization_retry_attempt_start": ("source", "reason"),
    "summarization_retry_finished": (),
    "extension_error": ("extensionPath", "event", "error"),
}

_PARTIAL_RESULT_CHARS = 50 * 1024
_UPDATE_INTERVAL = 0.1
_UPDATE_BYTES_A_SECOND = 50_000


class EventRelay:
    """Listens to each session in turn, and sends its events as pi does."""

    def __init__(self, send: Send, notify: Callable[[str, str], None] | None = None) -> None:
        """`notify` takes the level and text of each notification, in place of the front end."""
        self.run = RunProgress()
        self._send = send
        self._notify = notify or self._send_notification
        self._tools: dict[str, _ToolProgress] = {}

    def __call__(self, event: SessionEvent) -> None:
        if event.type == "agent_settled":
            self._close_run(event)
        self._keep_track(event)
        if news := _for_the_user(event):
            self._notify(*news)
        if record := _pi_event(event):
            self._send(encode_json(record))

    def _close_run(self, settled: AgentSettled) -> None:
        """Ends a run in a way that front ends notice: they read only `agent_end` and replies."""
        if settled.error and not self.run.last_reply_failed:
            self._notify("error", settled.error.message)
        if not self.run.has_begun:
            self(AgentStart())
        if self.run.is_in_loop:
            self(AgentEnd(messages=[], entry_ids=[], will_retry=False))

    def _send_notification(self, level: str, message: str) -> None:
        self._send(encode_json(ui_request("notify", message=message, notifyType=level)))

    def _keep_track(self, event: SessionEvent) -> None:
        self.run.note(event)
        if event.type == "tool_execution_start":
            self._tools[event.tool_call_id] = _ToolProgress(event, self._send)
        elif event.type == "tool_execution_update" and event.tool_call_id in self._tools:
            self._tools[event.tool_call_id].add(event.delta)
        elif event.type == "tool_execution_end" and event.tool_call_id in self._tools:
            self._tools.pop(event.tool_call_id).end()


class _ToolProgress:
    """Sends a tool's output so far. The larger an update is, the longer the next one waits."""

    def __init__(self, start: ToolExecutionStart, send: Send) -> None:
        self._start = start
        self._send = send
        self._output = OutputTail(_PARTIAL_RESULT_CHARS)
        self._has_news = False
        self._pause: asyncio.TimerHandle | None = None

    def add(self, text: str) -> None:
        self._output.add(text)
        self._has_news = True
        if self._pause is None:
            self._update()

    def end(self) -> None:
        if self._pause:
            self._pause.cancel()

    def _update(self) -> None:
        self._pause = None
        if self._has_news:
            self._has_news = False
            partial = {"content": [text_block(self._output.text())], "details": {}}
            update = {"type": "tool_execution_update", "partialResult": partial}
            line = encode_json(_shared(self._start) | update)
            self._send(line)
            pause = max(_UPDATE_INTERVAL, len(line) / _UPDATE_BYTES_A_SECOND)
            self._pause = asyncio.get_running_loop().call_later(pause, self._update)


def pi_compaction(result: CompactionResult) -> JsonObject:
    return {key: value for key, value in result.to_json().items() if key != "vetoed"}


def _pi_event(event: SessionEvent) -> JsonObject | None:
    if event.type not in _SHARED_FIELDS:
        return None
    record = _shared(event)
    if record.get("message", {}).get("role") == "bashExecution":
        return None  # Front ends draw it from the command's response, and would draw it twice.
    if event.type == "message_update":
        record["usage"] = no_usage()
    elif event.type == "tool_execution_end":
        del record["result"]["isError"]
    elif event.type == "compaction_end" and event.result:
        record["result"] = pi_compaction(event.result)
    elif event.type == "bash_execution_update" and bash_command_id.get() is not None:
        record["id"] = bash_command_id.get()
    return record


def _shared(event: SessionEvent) -> JsonObject:
    ours = event.to_json()
    return {key: ours[key] for key in ("type", *_SHARED_FIELDS[event.type]) if key in ours}


def _for_the_user(event: SessionEvent) -> tuple[str, str] | None:
    """Returns the level and text of a notification, for an event of ours that pi lacks."""
    if event.type == "notice":
        return event.level, event.message
    if event.type == "job_start" or event.type == "job_end":
        return "info", describe_job(event.job)
    if event.type == "plan_update" and event.plan:
        return "info", describe_plan(event.plan)
    if event.type == "diagnostic":
        return event.severity, event.summary()
    if (event.type == "agent_settled" or event.type == "session_shutdown") and event.cleared:
        return "warning", describe_undelivered(event.cleared)
    return None


def ui_request(method: str, **fields: object) -> JsonObject:
    """Returns the record by which pi asks a front end to show something."""
    return {"type": "extension_ui_request", "id": str(uuid4()), "method": method, **fields}
