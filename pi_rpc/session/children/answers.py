"""Writes the result that a parent gets from its child."""

from typing import TYPE_CHECKING

from pi_rpc.session.children.copied_work import CopiedWork
from pi_rpc.tools.truncation import MAX_BYTES, MAX_SIZE, with_notes
from pi_rpc.types.clock_and_ids import now_ms
from pi_rpc.types.messages import ANSWER_CUT_OFF, CustomMessage, is_answer_cut_off, text_block
from pi_rpc.types.state import PromptResult
from pi_rpc.types.tools import ToolResult
from pi_rpc.types.usage import Usage

if TYPE_CHECKING:
    from pi_rpc.session.agent_session import AgentSession

_MOST_NAMED = 20


def answer_of(
    child: "AgentSession", result: PromptResult, usage: Usage, work: CopiedWork | None
) -> ToolResult:
    """Returns the call's result, once the child is closed. `work` is for one that had a copy."""
    text, notes = (result.text or "").strip(), []
    if len(data := text.encode(errors="replace")) > MAX_BYTES:
        text = data[:MAX_BYTES].decode(errors="ignore")
        notes.append(f"The answer was cut at {MAX_SIZE}.")
    elif result.outcome == "completed" and is_answer_cut_off(child.messages[-1:]):
        notes.append(ANSWER_CUT_OFF)
    failure = failure_of(result)
    if failure:
        text = f"{failure} Its last words:\n{text}" if text else failure
    changed = work.applied if work else result.changed_files
    if changed:
        notes.append(f"It changed: {_listed(changed)}.")
    problem = work.problem if work else None
    # Closing the child removed its copy, unless that holds work.
    is_kept = bool(work and (failure or problem) and child.cwd.is_dir())
    notes += filter(None, [problem])
    if is_kept:
        notes.append(f"Its changes were NOT applied. {_where_kept(child)}")
    if result.refused:
        notes.append(f"It was not allowed to: {_listed([each.title for each in result.refused])}.")
    details = {
        "sessionId": child.session_id,
        "sessionFile": child.session_file and str(child.session_file),
        "outcome": result.outcome,
        "usage": usage,
        "changedFiles": changed,
        "worktree": str(child.cwd) if is_kept else None,
    }
    return ToolResult(
        content=[text_block(with_notes(text, notes))],
        details={name: value for name, value in details.items() if value},
        is_error=bool(failure or problem),
    )


def if_interrupted(child: "AgentSession", name: str) -> CustomMessage:
    """Returns the message that the parent's history gets if the process dies meanwhile."""
    text = f"The child agent '{name}' (session {child.session_id}) was cut short by a restart."
    if child.parent_link and child.parent_link.has_own_copy:
        text += f" Its changes may not have been applied. {_where_kept(child)}"
    return CustomMessage(
        role="custom", customType="pi-rpc.child", content=text, display=True, timestamp=now_ms()
    )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _where_kept(child: "AgentSession") -> str:
    place = f"They are kept in {child.cwd}"
    if child.session_file is None:
        return f"{place}."
    return f"{place}, and the user can resume the session {child.session_id} to apply them."


def failure_of(result: PromptResult) -> str | None:
    if result.error:
        return f"The child failed. {result.error.message}"
    if result.outcome != "completed":
        return "The child was stopped before it finished."
    return None if (result.text or "").strip() else "The child ended without an answer."
