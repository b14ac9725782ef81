"""Defines attempts: forks of a session that work on one prompt at once, each in its own copy."""

from typing import Literal, TypeAlias

from pi_rpc.types.permission_rules import RefusedCall
from pi_rpc.types.records import Record, Verbatim
from pi_rpc.types.state import RunError
from pi_rpc.types.usage import Usage
from pi_rpc.types.worktree import ChangeSize

MAX_ATTEMPTS = 20
CHECK_SECONDS = 600

Pick: TypeAlias = Literal["smallest", "first"]
AttemptStatus: TypeAlias = Literal[
    "starting",
    "working",
    "checking",
    "passed",
    "failed",
    "finished",
    "unchanged",
    "error",
    "stopped",
]
AttemptsOutcome: TypeAlias = Literal[
    "applied", "nonePassed", "conflict", "unchecked", "aborted", "error"
]


class CheckResult(Record):
    """What came of the check in one attempt's copy."""

    exit_code: int | None = None
    """Absent if it was stopped or ran out of time."""
    timed_out: bool | None = None
    """True if it ran out of time. Else absent."""
    output: str
    """The last 40 lines that it printed."""


class Attempt(Record):
    """One attempt as it stands."""

    number: int
    """From 1."""
    model: str
    """`provider/id`."""
    status: AttemptStatus
    """It goes from `starting` through `working` and `checking` to one of the others. `passed` and
    `failed` are the check's verdict, and `finished` means that there was no check."""
    session_id: str | None = None
    """Its session, whose events carry this id. Absent until its copy is made."""
    usage: Verbatim[Usage]
    """Its tokens so far."""
    size: ChangeSize | None = None
    """What it changed. Absent until its run has ended."""
    text: str | None = None
    """The text of its last reply."""
    error: RunError | None = None
    """Present if the status is `error`."""
    refused: list[RefusedCall] | None = None
    """As in `agent_settled`."""
    check: CheckResult | None = None
    """Absent if the check did not run."""
    conflict: str | None = None
    """Why it could not be applied although it passed, in words for the user."""


class AttemptsResult(Record):
    """What came of the attempts. Without `wait`, only `attempts` and `usage` are set."""

    attempts: list[Attempt]
    """In the order of their numbers."""
    usage: Verbatim[Usage]
    """The tokens of all of them."""
    outcome: AttemptsOutcome | None = None
    """Only `applied` changes the project. `unchecked` leaves the choice to the client."""
    winner: int | None = None
    """The number of the attempt that was applied."""
    applied: list[str] | None = None
    """The files that were written or deleted, relative to cwd."""
    error: RunError | None = None
    """With the outcome `error`, why the attempts could not be made or applied."""
