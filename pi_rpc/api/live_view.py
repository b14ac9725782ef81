"""Builds, from the events, a view of the work that is in progress and not yet in the history."""

from typing import cast

from pi_rpc.api.output_tail import OutputTail
from pi_rpc.api.results import RunningTool
from pi_rpc.types.attempts import Attempt
from pi_rpc.types.clock_and_ids import now_ms
from pi_rpc.types.events import SessionEvent, ToolExecutionStart
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import AssistantMessage, AssistantMessageEvent

_OUTPUT_CHARS = 64 * 1024


class LiveView:
    def __init__(self) -> None:
        self._reply: AssistantMessage | None = None
        self._blocks: list[tuple[JsonObject, list[str]]] = []
        self._tools: dict[str, tuple[ToolExecutionStart, OutputTail]] = {}
        self.started_at: dict[str, int] = {}
        """The time at which each running call began, by the call's id."""
        self.attempts: dict[int, Attempt] = {}

    def apply(self, event: SessionEvent) -> None:
        if event.type == "message_update":
            self._add_piece(event.assistant_message_event)
        elif event.type == "message_start" and event.message["role"] == "assistant":
            self._reply = event.message
        elif event.type == "message_end" and event.message["role"] == "assistant":
            self._reply, self._blocks = None, []
        elif event.type == "tool_execution_start":
            self._tools[event.tool_call_id] = (event, OutputTail(_OUTPUT_CHARS))
            self.start_clock(event.tool_call_id)
        elif event.type == "tool_execution_update" and event.tool_call_id in self._tools:
            self._tools[event.tool_call_id][1].add(event.delta)
        elif event.type == "tool_execution_end":
            self._tools.pop(event.tool_call_id, None)
            self.started_at.pop(event.tool_call_id, None)
        elif event.type == "attempts_start":
            self.attempts = {each.number: each for each in event.attempts}
        elif event.type == "attempt_update":
            self.attempts[event.attempt.number] = event.attempt
        elif event.type == "attempts_end":
            self.attempts = {}

    def start_clock(self, call_id: str) -> None:
        if call_id in self._tools:
            self.started_at[call_id] = now_ms()

    def streaming_message(self) -> AssistantMessage | None:
        if self._reply is None:
            return None
        content = [_with_text(block, "".join(pieces)) for block, pieces in self._blocks]
        return cast("AssistantMessage", {**self._reply, "content": content})

    def running_tools(self) -> list[RunningTool]:
        return [
            RunningTool(**dict(start), output=tail.text(), started_at=self.started_at[id])
            for id, (start, tail) in self._tools.items()
        ]

    def _add_piece(self, piece: AssistantMessageEvent) -> None:
        index = piece["contentIndex"]
        if "delta" in piece:
            self._blocks[index][1].append(cast("JsonObject", piece)["delta"])
        elif piece["type"] == "toolcall_start":
            call = {"type": "toolCall", "id": piece["id"], "name": piece["toolName"]}
            self._blocks.append((call, []))
        elif piece["type"] == "toolcall_end":
            self._blocks[index] = (dict(piece["toolCall"]), [])
        elif piece["type"].endswith("_start"):
            self._blocks.append(({"type": piece["type"].removesuffix("_start")}, []))


def _with_text(block: JsonObject, text: str) -> JsonObject:
    if block["type"] != "toolCall":
        return {**block, block["type"]: text}
    return block if "arguments" in block else {**block, "arguments": {}, "partialJson": text}
