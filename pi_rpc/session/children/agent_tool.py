"""Describes the `agent` tool to the model."""

from collections.abc import Awaitable, Callable

from pydantic import Field

from pi_rpc.tools.arguments import ToolArguments, coerce, parse_arguments
from pi_rpc.tools.tool import CallSummary, Tool, ToolCall, ToolError
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.tools import ToolResult

AGENT = "agent"
ROLE = (
    "Another agent has given you one task, and sees only your last reply. Do the task, then reply "
    "with all that it needs: what you found or changed, where, and what is left undone."
)
_DESCRIPTION = (
    "Give a self-contained task to a child agent, and get only its final answer. It sees none of "
    "this conversation. Calls in one reply run at once: give them separate files, or worktree."
)
_NAME_CHARS = 40


class AgentArguments(ToolArguments):
    task: str = Field(description="All that it needs to know, and what to report")
    name: str | None = Field(None, description="A few words for the user to know it by")
    read_only: bool | None = Field(None, description="It can only read and search")
    model: str | None = Field(None, description="provider/id. Leave it out to use your own")
    worktree: bool | None = Field(
        None, description="It works in a private copy of the project, merged back if it succeeds"
    )

    @property
    def label(self) -> str:
        """Returns the child's name, which is one short line that is safe to show."""
        given = self.name if self.name and self.name.strip() else self.task
        words = " ".join("".join(c if c.isprintable() else " " for c in given[:400]).split())
        return words if len(words) <= _NAME_CHARS else f"{words[:_NAME_CHARS].rstrip()}…"


def agent_tool(execute: Callable[[ToolCall], Awaitable[ToolResult]]) -> Tool:
    return Tool(
        name=AGENT,
        description=_DESCRIPTION,
        parameters=AgentArguments.parameters(),
        execute=execute,
        check_arguments=_check,
        summarize=_summarize,
        delegates=True,
    )


def _check(arguments: JsonObject) -> JsonObject:
    schema = AgentArguments.parameters()
    if "read_only" in arguments:
        arguments.setdefault("readOnly", arguments.pop("read_only"))
    # If a misspelt `readOnly` were dropped, the child would be free to write.
    if unknown := sorted(arguments.keys() - schema["properties"].keys()):
        known = ", ".join(schema["properties"])
        raise ToolError(f"There is no argument '{unknown[0]}'. The arguments are: {known}.")
    parsed = parse_arguments(AgentArguments, coerce(arguments, schema))
    if not parsed.task.strip():
        raise ToolError("task: It is blank. Say what the child is to do.")
    return parsed.model_dump(by_alias=True, exclude_unset=True)


def _summarize(arguments: JsonObject) -> CallSummary:
    return CallSummary(f"Agent: {AgentArguments.model_validate(arguments).label}")
