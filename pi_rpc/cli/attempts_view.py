"""Draws attempts for `pi-rpc run` and the chat: their progress, and the table at the end."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from rich.console import Console, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from pi_rpc.cli.terminal import counted, one_line, plain, print_table
from pi_rpc.types.attempts import Attempt, AttemptsResult
from pi_rpc.types.usage import Usage, cost_text, is_cost_unknown, total_tokens

_AT_WORK = ("starting", "working", "checking")
_STYLES = {"passed": "green", "finished": "green", "failed": "red", "error": "red"}
_CHECK_LINES = 6
_REPLY_LINES = 12
_BY_FLAG = "pass --allow-protected"


class AttemptRows:
    """Keeps the status of each attempt, and gives a row for it."""

    def __init__(self) -> None:
        self._attempts: dict[int, Attempt] = {}
        self._doing: dict[int, str] = {}

    def update(self, attempt: Attempt) -> bool:
        """Returns whether the attempt's status has changed."""
        before, self._attempts[attempt.number] = self._attempts.get(attempt.number), attempt
        has_changed = before is not None and before.status != attempt.status
        if has_changed:
            self._doing.pop(attempt.number, None)
        return has_changed

    def note(self, session_id: str, doing: str) -> None:
        """Notes what the attempt of this session is doing now."""
        if number := self.number_of(session_id):
            self._doing[number] = doing

    def number_of(self, session_id: str) -> int | None:
        numbers = (n for n, each in self._attempts.items() if each.session_id == session_id)
        return next(numbers, None)

    def rows(self) -> Iterator[tuple[Attempt, Text]]:
        for attempt in self._attempts.values():
            line = Text(no_wrap=True, overflow="ellipsis")
            line.append(f"{attempt.number:>2}  {self._model_column(attempt)}  ")
            line.append(f"{attempt.status:<9}", _STYLES.get(attempt.status, ""))
            line.append(f"  {_spent(attempt.usage):>13}  ")
            line.append(one_line(self._doing.get(attempt.number, "")), "dim")
            yield attempt, line

    def _model_column(self, attempt: Attempt) -> str:
        ids = {n: one_line(each.model.partition("/")[2]) for n, each in self._attempts.items()}
        return ids[attempt.number].ljust(max(map(len, ids.values())))


class Progress:
    """Shows a row for each attempt on a terminal, and a line for each step anywhere else."""

    def __init__(self) -> None:
        self._rows = AttemptRows()
        self._spinner = Spinner("dots" if sys.stderr.encoding.lower() == "utf-8" else "line")
        console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        is_live = sys.stderr.isatty() and not console.is_dumb_terminal
        self._live = Live(console=console, transient=True) if is_live else None

    def update(self, attempt: Attempt) -> None:
        if self._rows.update(attempt) and not self._live:
            model = f" on {attempt.model}" * (attempt.status == "working")
            _say(attempt.number, f"{outcome_of(attempt)}{model}")
        self._draw()

    def note(self, session_id: str, doing: str) -> None:
        """Shows what the attempt of this session is doing now."""
        self._rows.note(session_id, doing)
        if not self._live and (number := self._rows.number_of(session_id)):
            _say(number, doing)
        self._draw()

    def close(self) -> None:
        if self._live:
            with suppress(OSError):  # The terminal may be gone.
                self._live.stop()

    def _draw(self) -> None:
        if not self._live:
            return
        rows = Table.grid(padding=(0, 2))
        for attempt, line in self._rows.rows():
            mark: RenderableType = self._spinner if attempt.status in _AT_WORK else " "
            line.truncate(self._live.console.width - 4, overflow="ellipsis")
            rows.add_row(mark, line)
        self._live.update(rows)
        self._live.start()


def print_comparison(result: AttemptsResult, override: str = _BY_FLAG) -> None:
    """Prints what helps to judge the attempts, and then their table.

    `override` says how to apply a protected file, with `{}` for the attempt's number.
    """
    for attempt in result.attempts:
        details = _details(attempt, result, override.format(attempt.number))
        if details and result.winner in (None, attempt.number):
            print(plain(details), end="\n\n")
    rows = [
        [
            str(each.number),
            each.model,
            "applied" if each.number == result.winner else outcome_of(each),
            _cost(each.usage),
            f"{total_tokens(each.usage):,}",
            size_of(each),
        ]
        for each in result.attempts
    ]
    total = ["", "", "total", _cost(result.usage), f"{total_tokens(result.usage):,}", ""]
    print_table(["#", "model", "outcome", "cost", "tokens", "change"], [*rows, total])


def outcome_of(attempt: Attempt) -> str:
    if attempt.conflict:
        return "passed, not applied"
    if attempt.status == "failed" and attempt.check:
        return (
            "timed out" if attempt.check.timed_out else f"failed (exit {attempt.check.exit_code})"
        )
    if attempt.error:
        return f"error ({attempt.error.limit or attempt.error.kind})"
    return attempt.status


def conflict_advice(message: str, override: str = _BY_FLAG) -> str:
    """Returns the message of a conflict with `override` in place of the protocol's params."""
    return message.replace("name the file in paths or set allowProtected", override)


def listed(paths: Sequence[str]) -> str:
    return "".join(f"\n  {one_line(path)}" for path in paths)


def _details(attempt: Attempt, result: AttemptsResult, override: str) -> str | None:
    name = f"Attempt {attempt.number}"
    if attempt.number == result.winner:
        return attempt.text
    if attempt.conflict:
        return f"{name} passed. {conflict_advice(attempt.conflict, override)}"
    if attempt.error:
        return f"{name} did not finish. {attempt.error.message}"
    if attempt.status == "failed" and attempt.check and attempt.check.output.strip():
        lines = attempt.check.output.strip().splitlines()[-_CHECK_LINES:]
        return f"The check of attempt {attempt.number} ended with:\n{_indented(lines)}"
    if attempt.status in ("finished", "unchanged") and attempt.text:
        lines = attempt.text.strip().splitlines()
        more = ["…"] * (len(lines) > _REPLY_LINES)
        return f"{name} answered:\n{_indented([*lines[:_REPLY_LINES], *more])}"
    return None


def _indented(lines: Sequence[str]) -> str:
    return "\n".join(f"  {line}".rstrip() for line in lines)


def size_of(attempt: Attempt) -> str:
    if not (size := attempt.size):
        return ""
    files = counted(size.files, "file")
    return f"{files}, +{size.added} -{size.removed}" if size.files else "none"


def _cost(usage: Usage) -> str:
    return cost_text(usage["cost"]["total"], is_cost_unknown(usage))


def _spent(usage: Usage) -> str:
    return f"{total_tokens(usage):,} tokens" if is_cost_unknown(usage) else _cost(usage)


def _say(number: int, text: str) -> None:
    print(f"[{number}] {one_line(text)}", file=sys.stderr)
