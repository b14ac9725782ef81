"""Writes the outcome of the attempts into their source's history, for the model to read."""

from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.types.attempts import Attempt, AttemptsResult
from pi_rpc.types.clock_and_ids import now_ms
from pi_rpc.types.messages import CustomMessage
from pi_rpc.types.model_input import fenced
from pi_rpc.types.usage import total_tokens

_REPLY_CHARS = 1000
_WINNING_REPLY_CHARS = 8000
_CHECK_CHARS = 500
_MOST_FILES = 50


def record(history: HistoryWriter, result: AttemptsResult, check: str | None) -> None:
    """Adds the cost of each attempt, and one message that tells the model what happened."""
    for attempt in result.attempts:
        if total_tokens(attempt.usage):
            provider, _, model = attempt.model.partition("/")
            spender = {"kind": "attempt", "provider": provider, "model": model}
            history.append_or_hold({"type": "usage", **spender, "usage": attempt.usage})
    sessions = [each.session_id for each in result.attempts if each.session_id]
    history.add_message(
        CustomMessage(
            role="custom",
            customType="attempts",
            content=_describe(result, check),
            display=True,
            details={"outcome": result.outcome, "sessionIds": sessions},
            timestamp=now_ms(),
        )
    )


def _describe(result: AttemptsResult, check: str | None) -> str:
    lead = "That request went to separate attempts, each in its own copy of the project."
    parts = [f"{lead} The check was:\n{fenced(check)}" if check else lead]
    if result.winner:
        files = result.applied or []
        more = f" and {len(files) - _MOST_FILES} more" * (len(files) > _MOST_FILES)
        changed = f"{', '.join(files[:_MOST_FILES])}{more}" or "no file"
        winner = result.attempts[result.winner - 1]
        parts.append(f"Attempt {winner.number} passed and was applied. It changed {changed}.")
        if winner.text:
            parts.append(f"Its last reply:\n{fenced(_cut(winner.text, _WINNING_REPLY_CHARS))}")
    else:
        parts.append("None was applied here, though the user may have applied one since.")
        parts += [result.error.message] if result.error else map(_outline, result.attempts)
    return "\n\n".join(parts)


def _outline(attempt: Attempt) -> str:
    why = attempt.conflict or (attempt.error.message if attempt.error else "")
    lines = [f"Attempt {attempt.number}: {attempt.status}. {why}".rstrip()]
    if attempt.text:
        lines.append(f"Its last reply:\n{fenced(_cut(attempt.text, _REPLY_CHARS))}")
    if attempt.status == "failed" and attempt.check and attempt.check.output:
        lines.append(f"The check ended with:\n{fenced(attempt.check.output[-_CHECK_CHARS:])}")
    return "\n".join(lines)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
