"""An exchange as chat messages."""

from dataclasses import dataclass

from pi_rpc.providers.history import provider_json
from pi_rpc.providers.openai_completions.compat import Compat
from pi_rpc.providers.openai_completions.reasoning import reasoning_fields
from pi_rpc.providers.repair import Exchange, Result
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import AssistantBlock, ToolCallBlock, UserBlock, text_block, text_of

IMAGE_AT_END = b'"}}]}'
"""How an exchange's bytes end if its last part is an image, and only then."""

_IMAGES_FOLLOW = "[The images of this result follow in the next user message.]"
_NO_OUTPUT = "[The tool gave no output.]"
_FILLER = "Noted."


@dataclass(frozen=True)
class ExchangeEncoder:
    """Equal for equal flags, which lets the memo keep its bytes."""

    compat: Compat

    def __call__(self, exchange: Exchange) -> bytes:
        """Its messages, with commas between them."""
        messages = [self._assistant(exchange.reply)] if exchange.reply else []
        calls = (block for block in exchange.reply if block["type"] == "toolCall")
        messages += map(self._tool, calls, exchange.results)
        # All in one message, since many chat templates refuse two of the user's in a row.
        said = [block for result in exchange.results for block in _images_of(result)]
        said += (block for prompt in exchange.prompts for block in prompt)
        if said:
            # Where the reply was empty, the results of the exchange before may come just before.
            may_follow_results = exchange.results or not (exchange.reply or exchange.is_first)
            if may_follow_results and self.compat.get("requiresAssistantAfterToolResult"):
                messages.append(self._assistant([text_block(_FILLER)]))
            messages.append({"role": "user", "content": self._content(said)})
        return provider_json(messages)[1:-1]

    def _assistant(self, reply: list[AssistantBlock]) -> JsonObject:
        compat = self.compat
        thinking = [block for block in reply if block["type"] == "thinking"]
        text, reasoning = text_of(reply), reasoning_fields(thinking)
        if compat.get("requiresThinkingAsText"):
            text = "\n\n".join(filter(None, [*(block["thinking"] for block in thinking), text]))
            reasoning = {
                key: value for key, value in reasoning.items() if key == "reasoning_details"
            }
        if compat.get("requiresReasoningContentOnAssistantMessages"):
            reasoning.setdefault("reasoning_content", "")
        never_null = compat.get("requiresNonNullAssistantContent") or compat.get(
            "requiresAssistantAfterToolResult"
        )
        # Never a list of parts: some models would imitate one in their answers.
        message = {
            "role": "assistant",
            "content": text if text or never_null else None,
            **reasoning,
        }
        if calls := [_call(block) for block in reply if block["type"] == "toolCall"]:
            message["tool_calls"] = calls
        return message

    def _tool(self, call: ToolCallBlock, result: Result) -> JsonObject:
        blocks: list[UserBlock] = [block for block in result.content if block["type"] == "text"]
        if len(blocks) < len(result.content):
            blocks.append(text_block(_IMAGES_FOLLOW))
        name = {"name": call["name"]} if self.compat.get("requiresToolResultName") else {}
        content = self._content(blocks or [text_block(_NO_OUTPUT)])
        return {"role": "tool", "tool_call_id": result.call_id, **name, "content": content}

    def _content(self, blocks: list[UserBlock]) -> str | list[JsonObject]:
        """A string, which every server takes, unless an image or a cache mark needs parts."""
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        if len(texts) == len(blocks) and "cacheControlFormat" not in self.compat:
            return "\n\n".join(texts)
        return [_part(block) for block in blocks]


def _images_of(result: Result) -> list[UserBlock]:
    """A tool's message can hold only text."""
    images = [block for block in result.content if block["type"] == "image"]
    return [text_block(f"[Images from the call {result.call_id}:]"), *images] if images else []


def _call(block: ToolCallBlock) -> JsonObject:
    function = {"name": block["name"], "arguments": provider_json(block["arguments"]).decode()}
    return {"id": block["id"], "type": "function", "function": function}


def _part(block: UserBlock) -> JsonObject:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    url = f"data:{block['mimeType']};base64,{block['data']}"
    return {"type": "image_url", "image_url": {"url": url}}
