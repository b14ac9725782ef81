"""Reads the chunks of Gemini's stream into a reply.

A chunk holds parts. Text and thinking come in pieces, with nothing to mark where a block starts or
ends, and a call comes whole.
"""

from typing import Literal

from pi_rpc.providers.failures import classify, stop_failure
from pi_rpc.providers.reply import (
    Draft,
    Failure,
    Reply,
    RequestFailedError,
    count_at,
    object_at,
    objects_at,
    text_at,
)
from pi_rpc.types.jsonio import JsonObject, encode_json

_CUT_SHORT = ("MAX_TOKENS", "CONTINUATION")
_FILTERED = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "ESCALATION", "MODEL_ARMOR"),
)
_MISHAPS = {
    "MALFORMED_FUNCTION_CALL": "The model wrote a tool call that Gemini could not read",
    "UNEXPECTED_TOOL_CALL": "The model called a tool that it was not given",
    "TOO_MANY_TOOL_CALLS": "The model made too many tool calls",
    "MALFORMED_RESPONSE": "The model wrote a reply that Gemini could not read",
    **dict.fromkeys(("OTHER", "IMAGE_OTHER", "NO_IMAGE"), "Gemini broke off the reply"),
}
"""These failures are a matter of chance, so asking again often helps."""
_MAX_DETAIL_LENGTH = 300


class GeminiReader:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._prose: Draft | None = None
        self._call_ids: set[str] = set()
        self._counts: JsonObject = {}
        self._detail = ""

    async def read(self, event: JsonObject) -> None:
        if event.get("error"):
            raise RequestFailedError(classify(200, event, {}))
        reply = self._reply
        reply.response_id = text_at(event, "responseId") or reply.response_id
        reply.response_model = text_at(event, "modelVersion") or reply.response_model
        self._note_usage(object_at(event, "usageMetadata"))
        feedback = object_at(event, "promptFeedback")
        if reason := text_at(feedback, "blockReason"):
            reply.raw_stop_reason = reason
            detail = text_at(feedback, "blockReasonMessage")
            raise _refusal(_explain("Google blocked the prompt", reason, detail))
        for candidate in objects_at(event, "candidates")[:1]:
            for part in objects_at(object_at(candidate, "content"), "parts"):
                await self._take(part)
            reason = text_at(candidate, "finishReason")
            if reason not in ("", "FINISH_REASON_UNSPECIFIED"):
                # The counts may still follow, so the reply ends only with the stream.
                reply.raw_stop_reason, self._detail = reason, text_at(candidate, "finishMessage")

    async def end(self) -> None:
        reason = self._reply.raw_stop_reason
        if reason != "STOP" and reason not in _CUT_SHORT:
            raise _bad_stop(reason, self._detail)
        await self._close_prose()
        self._reply.finish("stop" if reason == "STOP" else "length")

    async def _take(self, part: JsonObject) -> None:
        signature, text = text_at(part, "thoughtSignature"), text_at(part, "text")
        if call := object_at(part, "functionCall"):
            await self._take_call(call, signature)
        elif text or (signature and part.keys() <= {"text", "thought", "thoughtSignature"}):
            await self._take_prose("thinking" if part.get("thought") else "text", text, signature)

    async def _take_prose(
        self, kind: Literal["text", "thinking"], text: str, signature: str
    ) -> None:
        draft = self._prose
        # A block has room for one signature, so a second starts a new block.
        if (
            draft is None
            or draft.kind != kind
            or (signature and draft.signature not in ("", signature))
        ):
            await self._close_prose()
            draft = self._prose = await self._reply.open(kind)
        draft.signature = signature or draft.signature
        await self._reply.add(draft, text)

    async def _take_call(self, call: JsonObject, signature: str) -> None:
        await self._close_prose()
        id = text_at(call, "id")
        draft = await self._reply.open(
            "toolcall", id="" if id in self._call_ids else id, name=text_at(call, "name")
        )
        self._call_ids.add(draft.id)
        draft.signature = signature
        arguments = call.get("args") or {}
        # Some gateways pass on the text of the arguments, as other APIs have them.
        text = arguments if isinstance(arguments, str) else encode_json(arguments).decode()
        await self._reply.add(draft, text)
        await self._reply.close(draft)

    async def _close_prose(self) -> None:
        if draft := self._prose:
            self._prose = None
            await self._reply.close(draft)

    def _note_usage(self, latest: JsonObject) -> None:
        """Records the running totals. A count that a chunk leaves out stays as it was."""
        counts, usage = self._counts, self._reply.usage
        counts.update(latest)
        cached = count_at(counts, "cachedContentTokenCount")
        thoughts = count_at(counts, "thoughtsTokenCount")
        usage["input"] = max(0, count_at(counts, "promptTokenCount") - cached)
        usage["cacheRead"] = cached
        usage["output"] = count_at(counts, "candidatesTokenCount") + thoughts
        if thoughts:
            usage["reasoning"] = thoughts


def _bad_stop(reason: str, detail: str) -> RequestFailedError:
    if reason in _FILTERED:
        return _refusal(_explain("Google blocked the reply", reason, detail))
    if reason in _MISHAPS:
        message = _explain(_MISHAPS[reason], reason, detail)
        return RequestFailedError(Failure("overloaded", message, retryable=True))
    if reason == "MISSING_THOUGHT_SIGNATURE":
        # With this status it counts as refused thinking, and is sent again with placeholders.
        message = _explain("The request lacks a thought signature", reason, detail)
        return RequestFailedError(Failure("invalid_request", message, status=400))
    if reason == "PUP_LIMITED_DISABLED":
        what = "Google has limited the account under its Prohibited Use Policy"
        return RequestFailedError(Failure("refusal", _explain(what, reason, detail)))
    return stop_failure(reason)


def _refusal(explanation: str) -> RequestFailedError:
    message = f"{explanation} Rephrase the request, or try another model."
    return RequestFailedError(Failure("refusal", message))


def _explain(what: str, reason: str, detail: str) -> str:
    detail = detail.strip()[:_MAX_DETAIL_LENGTH].removesuffix(".")
    return f"{what} ({reason}): {detail}." if detail else f"{what} ({reason})."
