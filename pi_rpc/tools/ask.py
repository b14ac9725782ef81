"""The `ask` tool, with which the model puts a question to the user."""

from functools import partial
from typing import Literal

from pydantic import Field

from pi_rpc.tools.arguments import ToolArguments
from pi_rpc.tools.builtin_base import BuiltinTool
from pi_rpc.tools.tool import ToolCall, ToolError
from pi_rpc.tools.truncation import MAX_BYTES
from pi_rpc.types.clock_and_ids import new_id
from pi_rpc.types.questions import AskUser, Dialog
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.workspace import Workspace

OWN_WORDS = "Something else…"
_MAX_CHOICES = 10
_MAX_CHOICE_CHARS = 300
_MAX_QUESTION_CHARS = 4000
_WITHOUT_ANSWER = (
    "Do not call ask about this again, and take nothing as agreed. If the answer is needed, end "
    "your reply with the question, so that they can answer in a message."
)


class _Arguments(ToolArguments):
    question: str
    choices: list[str] | None = Field(
        None,
        max_length=_MAX_CHOICES,
        description='One line each, best first. Add no "other": the user can always type an answer',
    )


def ask_tool(session_id: str, ask_user: AskUser) -> BuiltinTool:
    return BuiltinTool(
        name="ask",
        kind="other",
        read_only=True,  # So it needs no approval, and is asked again after a restart.
        sequential=True,  # So the user has one question at a time.
        description=(
            "Ask the user one question and wait for the answer. "
            "Only for a decision that is theirs, not for what you can find out."
        ),
        arguments=_Arguments,
        run=partial(_run, session_id, ask_user),
        title=lambda arguments: arguments["question"],
    )


async def _run(session_id: str, ask_user: AskUser, _: Workspace, call: ToolCall) -> ToolResult:
    question, choices = call.arguments["question"].strip(), _choices(call)
    if not 0 < len(question) <= _MAX_QUESTION_CHARS:
        raise ToolError(f"question must have 1 to {_MAX_QUESTION_CHARS} characters.")
    title, _break, more = question.partition("\n")

    async def put(kind: Literal["select", "input"], options: list[str] | None = None) -> str:
        dialog = Dialog(
            session_id=session_id,
            question_id=new_id("question"),
            kind=kind,
            title=title.strip(),
            message=more.strip() or None,
            options=options,
        )
        answer = await ask_user(dialog)
        return answer.strip()[:MAX_BYTES] if isinstance(answer, str) else ""

    call.result_if_aborted = ToolResult.error("The run was stopped before the user answered.")
    answer = await put("select", [*choices, OWN_WORDS]) if choices else await put("input")
    if answer in choices:
        return ToolResult.text(f"The user chose: {answer}", {"answer": answer})
    missing = "The user gave no answer."
    if choices and answer == OWN_WORDS:
        answer, missing = await put("input"), "The user wants none of these, and did not say more."
    if not answer:
        return ToolResult.text(f"{missing} {_WITHOUT_ANSWER}", {"answer": None})
    return ToolResult.text(f"The user wrote: {answer}", {"answer": answer})


def _choices(call: ToolCall) -> list[str]:
    """Returns the choices as distinct lines, since a dialog is answered with a choice's text."""
    lines = [" ".join(each.split()) for each in call.arguments.get("choices") or ()]
    if not all(0 < len(line) <= _MAX_CHOICE_CHARS for line in lines):
        raise ToolError(f"Each of the choices must have 1 to {_MAX_CHOICE_CHARS} characters.")
    return [line for line in dict.fromkeys(lines) if line != OWN_WORDS]
