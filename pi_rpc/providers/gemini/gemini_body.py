"""Makes the body of a request to Gemini, which is the same for the Gemini API and for Vertex AI.

Gemini seals its reasoning in thought signatures, which may stand on any part of a reply. Each goes
back on the part that it came with, whatever the thinking level is now. From Gemini 3 on, a request
is refused if the first call of a reply has none.
"""

import base64
import io
import re
from contextlib import suppress
from dataclasses import dataclass

from pi_rpc.providers.encoded_history import HistoryFormat
from pi_rpc.providers.gemini.gemini_schemas import gemini_schema
from pi_rpc.providers.history_repair import Exchange, RepairRules, Result
from pi_rpc.providers.model import Model
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.request_body import provider_json
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import AssistantBlock, ImageBlock, UserBlock
from pi_rpc.workspace.images import FITTED_SIDE

NO_SIGNATURE = "skip_thought_signature_validator"
"""Google documents this as the signature of a call that Gemini did not make."""

_MAX_IMAGES = 3000
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]+={0,2}")
_DYNAMIC_BUDGET = -1
_BUDGET_RANGES = {
    "2.5-pro": (128, 32_768),
    "2.5-flash-lite": (512, 24_576),
    "2.5-flash": (128, 24_576),
}


def build_body(request: ModelRequest, memo: RequestMemo) -> bytes:
    model = request.model
    rules = RepairRules(
        model=model,
        block_images=request.options.block_images,
        keep_thinking=model.key not in memo.refused_thinking,
        keep_unsigned_thinking=True,
        keep_signed_parts=True,
    )
    form = HistoryFormat(rules=rules, encode=_encoder_for(model), max_images=_MAX_IMAGES)
    contents = b",".join(memo.encode(request.messages, form).chunks)

    config: JsonObject = {}
    fields: JsonObject = {}
    if request.system_prompt.strip():
        fields["systemInstruction"] = {"role": "user", "parts": [{"text": request.system_prompt}]}
    if tools := request.distinct_tools:
        declarations = [
            {
                "name": tool["name"],
                "description": tool["description"],
                "parametersJsonSchema": gemini_schema(tool["parameters"]),
            }
            for tool in tools
        ]
        fields["tools"] = [{"functionDeclarations": declarations}]
    if model.knows_max_tokens:
        config["maxOutputTokens"] = request.max_tokens
    if model.reasoning:
        config["thinkingConfig"] = _thinking(request)
    fields["generationConfig"] = config
    return b'{"contents":[%s],%s' % (contents, provider_json(fields).removeprefix(b"{"))


def _is_gemini_3_or_later(model: Model) -> bool:
    """Tells from the id. One with no version, such as `gemini-flash-latest`, counts as new."""
    if version := re.search(r"gemini(?:-live)?-(\d+)", model.id, re.IGNORECASE):
        return int(version[1]) >= 3
    return "gemini" in model.id.lower() or model.compat.get("requiresToolCallId") is True


def _thinking(request: ModelRequest) -> JsonObject:
    model, level = request.model, request.level
    by_id = _is_gemini_3_or_later(model) or re.search("gemma-?4", model.id, re.IGNORECASE)
    if model.compat.get("thinkingConfig", "level" if by_id else "budget") == "level":
        if level == "off":
            return {"thinkingBudget": 0}
        name = model.thinking_level_map.get(level) or level
        return {"includeThoughts": True, "thinkingLevel": name.upper()}
    family = next((name for name in _BUDGET_RANGES if name in model.id), None)
    if level == "off":
        # Gemini 2.5 Pro cannot stop thinking, and refuses a budget of 0.
        return {"thinkingBudget": _BUDGET_RANGES[family][0] if family == "2.5-pro" else 0}
    return {"includeThoughts": True, "thinkingBudget": _budget(request, family)}


def _budget(request: ModelRequest, family: str | None) -> int:
    """Returns a budget that the model takes, and that leaves some of the output for an answer."""
    level = request.level if request.level in ("minimal", "low", "medium") else "high"
    chosen = request.options.thinking_budgets.get(level)
    if family is None:
        return _DYNAMIC_BUDGET if chosen is None else chosen
    least, most = _BUDGET_RANGES[family]
    if chosen is None:
        chosen = {"minimal": least, "high": most}.get(level, request.thinking_budget)
    if request.model.knows_max_tokens:
        most = min(most, request.thinking_room)
    return max(least, min(chosen, most))


def _encoder_for(model: Model) -> "_Encoder":
    is_new = _is_gemini_3_or_later(model)
    return _Encoder(sends_ids=model.compat.get("requiresToolCallId", is_new) is True, is_new=is_new)


@dataclass(frozen=True)
class _Encoder:
    """Encodes exchanges. It compares by value, so that the memo's bytes last from turn to turn."""

    sends_ids: bool
    is_new: bool
    """Gemini 3 and later demand signatures on calls, and take images inside a result."""

    def __call__(self, exchange: Exchange) -> bytes:
        reply = [self._reply_part(block) for block in exchange.reply]
        calls = [part for part in reply if "functionCall" in part]
        if calls and self.is_new:
            calls[0].setdefault("thoughtSignature", NO_SIGNATURE)
        # The results of parallel calls must stand together, with nothing else in their message.
        results, images = [], []
        for call, result in zip(calls, exchange.results, strict=True):
            part, following = self._result_part(call["functionCall"]["name"], result)
            results.append(part)
            images += following
        contents = [
            ("model", reply),
            ("user", results),
            ("user", images),
            *(("user", [_user_part(block) for block in prompt]) for prompt in exchange.prompts),
        ]
        messages = [{"role": role, "parts": parts} for role, parts in contents if parts]
        return provider_json(messages)[1:-1]

    def _reply_part(self, block: AssistantBlock) -> JsonObject:
        part: JsonObject
        if block["type"] == "text":
            part, signature = {"text": block["text"]}, block.get("textSignature")
        elif block["type"] == "thinking":
            part = {"thought": True, "text": block["thinking"]}
            signature = block.get("thinkingSignature")
        else:
            call = {"name": block["name"], "args": block["arguments"], **self._id(block["id"])}
            part, signature = {"functionCall": call}, block.get("thoughtSignature")
        if isinstance(signature, str) and _BASE64.fullmatch(signature):
            part["thoughtSignature"] = signature
        return part

    def _result_part(self, name: str, result: Result) -> tuple[JsonObject, list[JsonObject]]:
        """Returns a result's part, and the parts that must follow in a message of the user's."""
        parts = [_user_part(block) for block in result.content]
        images = [part for part in parts if "inlineData" in part]
        text = "\n".join(part["text"] for part in parts if "text" in part)
        text = text or ("The result is an image." if images else "")
        response = {"error" if result.is_error else "output": text}
        fields: JsonObject = {"name": name, "response": response, **self._id(result.call_id)}
        if images and self.is_new:
            return {"functionResponse": {**fields, "parts": images}}, []
        lead = {"text": f"[Images in the result of the tool {name}:]"}
        return {"functionResponse": fields}, [lead, *images] if images else []

    def _id(self, id: str) -> JsonObject:
        return {"id": id} if self.sends_ids else {}


def _user_part(block: UserBlock) -> JsonObject:
    if block["type"] == "text":
        return {"text": block["text"]}
    if block["mimeType"] == "image/gif":
        return _first_frame(block)
    return {"inlineData": {"mimeType": block["mimeType"], "data": block["data"]}}


def _first_frame(gif: ImageBlock) -> JsonObject:
    """Returns a GIF as a PNG, since Gemini refuses GIFs. A large one would stall the event loop."""
    from PIL import Image

    png = io.BytesIO()
    # Pillow has no one exception for a damaged image.
    with suppress(Exception), Image.open(io.BytesIO(base64.b64decode(gif["data"]))) as image:
        if max(image.size) <= FITTED_SIDE:
            image.save(png, "PNG", compress_level=1)
            data = base64.b64encode(png.getvalue()).decode()
            return {"inlineData": {"mimeType": "image/png", "data": data}}
    return {"text": "[Image omitted: it is a GIF that could not be converted for this model.]"}
