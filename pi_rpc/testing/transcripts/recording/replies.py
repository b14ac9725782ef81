"""A real model's reply, as a reply of a script."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pi_rpc.providers.reply import Failure
from pi_rpc.types.errors import FailureKind
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import AssistantMessage

_BLOCK_TYPES = {"text": "text", "thinking": "thinking", "toolcall": "toolCall"}
_COUNTS = {
    "input_tokens": "input",
    "cache_read_input_tokens": "cacheRead",
    "cache_creation_input_tokens": "cacheWrite",
    "output_tokens": "output",
}
# The status, and the type, that a failure of each kind is classified by.
_ERRORS: dict[FailureKind, tuple[int, str]] = {
    "auth": (401, "authentication_error"),
    "billing": (402, "billing_error"),
    "rate_limit": (429, "rate_limit_error"),
    "overloaded": (529, "overloaded_error"),
    "network": (504, "timeout_error"),
    "overflow": (413, "request_too_large"),
    "invalid_request": (400, "invalid_request_error"),
}
_STOP_REASONS = {"refusal": "refusal", "overflow": "model_context_window_exceeded"}


@dataclass
class _Block:
    opening: JsonObject
    pieces: list[str] = field(default_factory=list)
    gates: list[tuple[int, str]] = field(default_factory=list)
    """Each with the number of characters before it."""
    ended: bool = False

    def to_json(self, settled_length: Callable[[str], int]) -> JsonObject:
        text, start = "".join(self.pieces), 0
        deltas: list[object] = []
        for offset, gate in self.gates:
            deltas += [text[start:offset], {"gate": gate}]
            start = offset
        deltas.append(text[start : len(text) if self.ended else settled_length(text)])
        block = {**self.opening, "deltas": list(filter(None, deltas))}
        return block if self.ended else {**block, "unfinished": True}


class RecordedReply:
    def __init__(self, when: JsonObject) -> None:
        self.gate: str | None = None
        """The gate at which it stands, if nothing has come since that was set."""
        self.message: AssistantMessage | None = None
        """Set once it has ended."""
        self.failure: Failure | None = None
        self._when = when
        self._stream: list[_Block | str] = []
        self._blocks: list[_Block] = []

    @property
    def is_in_a_block(self) -> bool:
        return bool(self._blocks) and not self._blocks[-1].ended

    def add(self, piece: Any) -> None:
        kind, _, stage = piece["type"].partition("_")
        if stage == "start":
            call = {"id": piece["id"], "name": piece["toolName"]} if kind == "toolcall" else {}
            self._blocks.append(_Block({"type": _BLOCK_TYPES[kind], **call}))
            self._stream.append(self._blocks[-1])
        elif stage == "delta":
            self._blocks[piece["contentIndex"]].pieces.append(piece["delta"])
        elif all(block.ended for block in self._blocks[:-1]):
            # Some APIs end all blocks together with the reply, as happens to unfinished ones.
            self._blocks[-1].ended = piece["contentIndex"] == len(self._blocks) - 1

    def hold(self, gate: str, settled_length: Callable[[str], int]) -> None:
        """Put a gate where the reply has got to."""
        self.gate = gate
        if self.is_in_a_block:
            last = self._blocks[-1]
            text = "".join(last.pieces)
            last.gates.append((len(text) if self.message else settled_length(text), gate))
        else:
            self._stream.append(gate)

    def to_json(self, settled_length: Callable[[str], int]) -> JsonObject:
        """One that was aborted, or has not ended yet, stays silent after what came."""
        message, reply = self.message, {"when": self._when} if self._when else {}
        for block, whole in zip(self._blocks, message["content"] if message else (), strict=False):
            if whole.get("redacted"):
                block.opening["type"] = "redactedThinking"
        end = len if message else settled_length
        blocks = [{"gate": x} if isinstance(x, str) else x.to_json(end) for x in self._stream]
        if message is None or message["stopReason"] == "aborted":
            return {**reply, "blocks": blocks, "fault": "silence"}
        ending = self._ending(message)
        if "error" in ending and "fault" not in ending:
            return {**reply, **ending, **self._only_gate()}
        usage: JsonObject = dict(message["usage"])
        counts = {theirs: usage[ours] for theirs, ours in _COUNTS.items()}
        return {**reply, "blocks": blocks, "usage": counts, **ending}

    def _ending(self, message: AssistantMessage) -> JsonObject:
        if (failure := self.failure) is None:
            return {"stopReason": "max_tokens"} if message["stopReason"] == "length" else {}
        if message.get("rawStopReason") or failure.kind not in _ERRORS:
            return {"stopReason": _STOP_REASONS.get(failure.kind, "unknown")}
        if failure.kind == "network" and failure.status is None:
            return {"fault": "cut"}
        status, error_type = _ERRORS[failure.kind]
        error: JsonObject = {"status": status, "type": error_type, "message": failure.message}
        if self._blocks or failure.status == 200:
            return {"fault": "error_event", "error": error}
        if failure.status and 400 <= failure.status < 600:
            error["status"] = failure.status
        if failure.retry_after_ms is not None:
            error["headers"] = {"retry-after-ms": str(failure.retry_after_ms)}
        return {"error": error}

    def _only_gate(self) -> JsonObject:
        """A reply with no content has had no cause for a second one."""
        return {"gate": self._stream[0]} if self._stream else {}
