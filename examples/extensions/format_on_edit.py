"""Run the formatter on each file that the model changes, and tell the model what came of it."""

import shlex
from pathlib import Path

from pi_rpc.extensions import ExtensionAPI, ExtensionContext, ToolResultEvent, ToolResultResult

FORMATTERS = {".py": "ruff format --no-cache", ".go": "gofmt -w", ".rs": "rustfmt"}


def setup(pi: ExtensionAPI) -> None:
    @pi.on("tool_result")
    async def reformat(event: ToolResultEvent, ctx: ExtensionContext) -> ToolResultResult | None:
        if event.tool_name not in ("edit", "write") or event.is_error:
            return None
        path = ctx.cwd / Path(event.input["path"].removeprefix("@"))
        if path.suffix not in FORMATTERS or not path.is_file():
            return None
        before = path.read_bytes()
        formatter = await ctx.shell(f"{FORMATTERS[path.suffix]} {shlex.quote(str(path))}")
        if formatter.exit_code:
            note = f"The formatter failed:\n{formatter.output}"
        elif path.read_bytes() != before:
            note = "The formatter then changed the file. Read it again before the next edit."
        else:
            return None
        return ToolResultResult(content=[*event.content, {"type": "text", "text": note}])
