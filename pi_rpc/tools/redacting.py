"""Wraps tools to keep keys out of their results, and the placeholder out of their arguments."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pi_rpc.tools.hidden_keys import check_custom_call
from pi_rpc.tools.tool import HaltingToolError, Tool, ToolCall, ToolError
from pi_rpc.types.errors import describe_exception
from pi_rpc.types.jsonio import as_json, without_surrogates
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.redaction import redact
from pi_rpc.workspace.threads import run_in_daemon_thread


def redacting(tool: Tool, secrets: Callable[[], Collection[str]]) -> Tool:
    """Hides keys in the tool's output, result and errors, and makes them valid Unicode."""

    def clean(text: str) -> str:
        return _clean(text, secrets())

    async def execute(call: ToolCall) -> ToolResult:
        report = call.report
        call.report = lambda output: report(clean(output))
        try:
            result = await tool.execute(call)
        except Exception as error:
            text = str(error) if isinstance(error, ToolError) else describe_exception(error)
            if (safe := clean(text)) != text:
                raise (HaltingToolError if isinstance(error, HaltingToolError) else ToolError)(
                    safe
                ) from None
            raise
        try:
            shown = as_json({"content": result.content, "details": result.details})
        except (AttributeError, ValueError):
            return result  # The agent refuses it, and says why.
        hide = partial(_clean, secrets=secrets())  # Finding them costs more than most strings do.
        cleaned = {name: with_strings_cleaned(value, hide) for name, value in shown.items()}
        return result if cleaned == shown else result.model_copy(update=cleaned)

    return replace(tool, execute=execute)


def _clean(text: str, secrets: Collection[str]) -> str:
    return without_surrogates(redact(text, secrets))


def guarding_keys(tool: Tool, cwd: Path, secrets: Collection[str]) -> Tool:
    """Keeps a tool that is not built in from storing the placeholder or overwriting a key."""

    async def execute(call: ToolCall) -> ToolResult:
        await run_in_daemon_thread(
            lambda: check_custom_call(tool.name, call.arguments, cwd, secrets)
        )
        return await tool.execute(call)

    return tool if tool.read_only else replace(tool, execute=execute)


def with_strings_cleaned(value: Any, clean: Callable[[str], str]) -> Any:
    """Returns a JSON value with `clean` applied to each string but the data of an image."""
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, list):
        return [with_strings_cleaned(item, clean) for item in value]
    if isinstance(value, dict):
        picture = "data" if value.get("type") == "image" else None
        return {
            clean(key): item if key == picture else with_strings_cleaned(item, clean)
            for key, item in value.items()
        }
    return value
