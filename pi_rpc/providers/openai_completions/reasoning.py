"""A model's reasoning on its way back to it.

As in pi's session files, the signature of a thinking block says how: it is the name of the field
that the text came in, or the JSON of OpenRouter's `reasoning_details`.
"""

from collections.abc import Sequence
from contextlib import suppress

from pi_rpc.providers.fields import text_at
from pi_rpc.types.jsonio import JsonObject, decode_json, encode_json
from pi_rpc.types.messages import ThinkingBlock

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")

_STREAMED_KEYS = {"reasoning.text": "text", "reasoning.summary": "summary"}


def details_signature(deltas: Sequence[JsonObject]) -> str:
    """Text and summaries stream in pieces, but are signed and must go back whole."""
    runs: list[list[JsonObject]] = []
    for delta in deltas:
        if runs and _continues(runs[-1], delta):
            runs[-1].append(delta)
        else:
            runs.append([delta])
    return encode_json([_joined(run) for run in runs]).decode()


def reasoning_fields(blocks: Sequence[ThinkingBlock]) -> JsonObject:
    """What an assistant message carries for these blocks."""
    signatures = [block.get("thinkingSignature", "") for block in blocks]
    for signature in signatures:
        if signature.startswith("["):
            with suppress(ValueError):
                return {"reasoning_details": decode_json(signature)}
    field = next((each for each in signatures if each in REASONING_FIELDS), None)
    return {field: "\n".join(block["thinking"] for block in blocks)} if field else {}


def _continues(run: list[JsonObject], delta: JsonObject) -> bool:
    first, kind = run[0], text_at(delta, "type")
    indexes = (first.get("index"), delta.get("index"))
    same_place = None in indexes or indexes[0] == indexes[1]
    return kind in _STREAMED_KEYS and kind == first.get("type") and same_place


def _joined(run: list[JsonObject]) -> JsonObject:
    detail: JsonObject = {}
    for delta in run:
        detail |= {key: value for key, value in delta.items() if detail.get(key) in (None, "")}
    if key := _STREAMED_KEYS.get(text_at(detail, "type")):
        detail[key] = "".join(text_at(delta, key) for delta in run)
    return detail
