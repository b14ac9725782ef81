"""Ask before a command that is hard to undo. This catches slips, not an adversary."""

import re

from pi_rpc.extensions import ExtensionAPI, ExtensionContext, ToolCallEvent, ToolCallResult

DANGEROUS = re.compile(
    r"\b(sudo|rm\s.*(-\w*[rR]|--recursive)|git\s+(push|clean|reset\s+--hard)|chmod\s+-R)"
)


def setup(pi: ExtensionAPI) -> None:
    @pi.on("tool_call")
    async def confirm(event: ToolCallEvent, ctx: ExtensionContext) -> ToolCallResult | None:
        if event.tool_name != "bash" or not DANGEROUS.search(event.input["command"]):
            return None
        if await ctx.ui.confirm("Run this command?", event.input["command"]):
            return None
        return ToolCallResult(block=True, reason="The user did not allow this command.")
