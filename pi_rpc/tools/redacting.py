"""Keeping API keys out of what other people's tools say. The built-in ones see to their own."""

from collections.abc import Collection
from dataclasses import replace

from pi_rpc.tools.tool import Tool, ToolCall, ToolError
from pi_rpc.types.errors import describe_exception
from pi_rpc.types.jsonio import decode_json, encode_json
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.redaction import redact


def redacting(tool: Tool, secrets: Collection[str]) -> Tool:
    async def execute(call: ToolCall) -> ToolResult:
        report = call.report
        call.report = lambda output: report(redact(output, secrets))
        try:
            result = await tool.execute(call)
        except Exception as error:
            text = str(error) if isinstance(error, ToolError) else describe_exception(error)
            if (safe := redact(text, secrets)) != text:
                raise ToolError(safe) from None
            raise
        return _redacted(result, secrets)

    return replace(tool, execute=execute)


def _redacted(result: ToolResult, secrets: Collection[str]) -> ToolResult:
    try:
        text = encode_json([result.content, result.details]).decode()
    except (AttributeError, TypeError, ValueError):
        return result  # The agent refuses it, and says why.
    if (safe := redact(text, secrets)) == text:
        return result
    content, details = decode_json(safe)
    return result.model_copy(update={"content": content, "details": details})
