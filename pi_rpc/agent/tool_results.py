"""From what a tool returned to a message that is safe to store."""

from functools import cache

from pydantic import TypeAdapter

from pi_rpc.types.clock import now_ms
from pi_rpc.types.jsonio import as_json
from pi_rpc.types.messages import ToolCallBlock, ToolResultMessage, UserBlock
from pi_rpc.types.tools import ToolResult
from pi_rpc.types.usage import Usage
from pi_rpc.types.validation import describe_invalid


def checked_result(result: object) -> ToolResult:
    """The result as it will read back from the file, or an error that says why it cannot."""
    if not isinstance(result, ToolResult):
        return ToolResult.error(f"The tool returned {type(result).__name__}, not a ToolResult.")
    try:
        content, usage = _content_and_usage().validate_python((result.content, result.usage))
        details = as_json(result.details)
    except ValueError as error:
        return ToolResult.error(f"The tool's result cannot be stored: {describe_invalid(error)}")
    return result.model_copy(update={"content": content, "usage": usage, "details": details})


def result_message(
    call: ToolCallBlock, result: ToolResult, duration_ms: int | None
) -> ToolResultMessage:
    message = ToolResultMessage(
        role="toolResult",
        toolCallId=call["id"],
        toolName=call["name"],
        content=result.content,
        isError=result.is_error,
        timestamp=now_ms(),
    )
    if result.details is not None:
        message["details"] = result.details
    if result.usage is not None:
        message["usage"] = result.usage
    if duration_ms is not None:
        message["durationMs"] = duration_ms
    return message


@cache
def _content_and_usage() -> TypeAdapter[tuple[list[UserBlock], Usage | None]]:
    return TypeAdapter(tuple[list[UserBlock], Usage | None])
