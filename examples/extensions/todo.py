"""A to-do list for the model, and /todos to show it.

The list lives in the tool's own results, so it follows branches, forks and restarts by itself.
"""

from collections.abc import Sequence

from pi_rpc import SessionManager, ToolError, ToolResult, tool
from pi_rpc.extensions import CommandContext, ExtensionAPI


def open_items(session: SessionManager) -> list[str]:
    for entry in reversed(session.get_branch()):
        message = entry["message"] if entry["type"] == "message" else None
        if (
            message
            and message["role"] == "toolResult"
            and "todos" in (message.get("details") or {})
        ):
            return list(message["details"]["todos"])
    return []


def listing(items: list[str]) -> str:
    return "\n".join(f"- {item}" for item in items) or "Nothing is left to do."


def setup(pi: ExtensionAPI) -> None:
    @pi.register_tool
    @tool(read_only=True, sequential=True)  # Each call must see the one before it.
    def todo(add: Sequence[str] = (), done: Sequence[str] = ()) -> ToolResult:
        """Track the steps of a long task. Add steps, or tick some off by their exact text."""
        items = [*open_items(pi.context.session_manager), *add]
        if unknown := [item for item in done if item not in items]:
            raise ToolError(f"Not on the list: {unknown}. It has:\n{listing(items)}")
        items = [item for item in items if item not in done]
        return ToolResult.text(listing(items), details={"todos": items})

    @pi.register_command("todos")
    def show(arguments: str, ctx: CommandContext) -> None:
        """Show the model's to-do list."""
        ctx.ui.notify(listing(open_items(ctx.session_manager)))
