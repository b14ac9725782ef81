"""Defines the plan that the model keeps with the `todo` tool."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from pi_rpc.types.records import Record

StepStatus: TypeAlias = Literal["pending", "in_progress", "completed"]

_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}


class PlanStep(Record):
    """One step of the model's plan."""

    content: str
    """One line to show."""
    status: StepStatus
    """How far the step has got."""


def describe_plan(plan: Sequence[PlanStep]) -> str:
    """Returns the plan as a checklist for the user to read."""
    lines = [f"{_MARKS[step.status]} {step.content}" for step in plan]
    return "\n".join(lines) or "The plan was cleared."
