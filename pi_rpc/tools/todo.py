"""The `todo` tool. It keeps nothing: the plan is whatever its last result on the branch holds."""

from pydantic import Field

from pi_rpc.tools.arguments import ToolArguments
from pi_rpc.tools.builtin_base import BuiltinTool
from pi_rpc.tools.tool import ToolCall, ToolError
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.plan import PlanStep, StepStatus
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.workspace import Workspace

MAX_STEPS = 50
MAX_STEP_CHARS = 300
_DETAILS_KEY = "piRpcPlan"  # An extension's own `todo` may well have a `plan` in its details.


class _Step(ToolArguments):
    content: str = Field(description="One short line")
    status: StepStatus


class _Arguments(ToolArguments):
    steps: list[_Step] = Field(max_length=MAX_STEPS, description="The whole plan; [] clears it")


def plan_details(plan: list[PlanStep]) -> JsonObject:
    return {_DETAILS_KEY: [step.to_json() for step in plan]}


def plan_in(details: object) -> list[PlanStep] | None:
    """Returns the plan that `plan_details` stored, or `None` if these details hold none."""
    if not isinstance(details, dict) or not isinstance(steps := details.get(_DETAILS_KEY), list):
        return None
    try:
        return [PlanStep.model_validate(step) for step in steps[:MAX_STEPS]]
    except ValueError:  # The file may come from anywhere.
        return None


async def _run(_: Workspace, call: ToolCall) -> ToolResult:
    plan = [
        PlanStep(content=" ".join(step["content"].split()), status=step["status"])
        for step in call.arguments["steps"]
    ]
    for index, step in enumerate(plan):
        if not 0 < len(step.content) <= MAX_STEP_CHARS:
            raise ToolError(
                f"steps[{index}].content must have 1 to {MAX_STEP_CHARS} characters. "
                "The plan is unchanged."
            )
    return ToolResult.text(f"{_progress(call.arguments)}.", plan_details(plan))


def _progress(arguments: JsonObject) -> str:
    statuses = [step["status"] for step in arguments["steps"]]
    done = statuses.count("completed")
    return f"Plan: {done} of {len(statuses)} done" if statuses else "Plan cleared"


TODO = BuiltinTool(
    name="todo",
    kind="other",
    read_only=True,
    description=(
        "Set the plan that the user sees, for work of three steps or more. "
        "Send it again whenever you start or finish a step."
    ),
    arguments=_Arguments,
    run=_run,
    title=_progress,
)
