"""The questions that a session puts to the user: approvals, and extensions' dialogs."""

from collections.abc import Awaitable, Callable
from typing import Literal, TypeAlias

from pydantic import ConfigDict

from pi_rpc.types.children import Parent
from pi_rpc.types.clock_and_ids import new_id
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.permission_rules import RuleText
from pi_rpc.types.records import Record, Verbatim


class FileChange(Record):
    """The two sides of a diff editor. They are only for showing, since keys are redacted."""

    path: str
    """The absolute path."""
    before: str | None = None
    """The text now, unsaved changes included. Absent for a new file, and wherever `after` is."""
    after: str | None = None
    """Absent if the file is binary, or either side is over 1,048,576 characters: show `patch`."""


class ApprovalRequest(Record):
    """A tool call that waits for the user's decision."""

    session_id: str
    """The session's id."""
    question_id: str
    """The `id` of the request that asks it, which its withdrawal names too."""
    tool_call_id: str
    """The id of the tool call."""
    tool_name: str
    """The tool's name."""
    args: Verbatim[JsonObject]
    """Exactly what will run, after every hook. Show a command from here: `title` is shortened."""
    title: str
    """One line to show."""
    patch: str | None = None
    """For `edit` and `write`: the change, as a unified diff like those of `session/diff`."""
    change: FileChange | None = None
    """For `edit` and `write`: the same change as whole texts."""
    always: str | None = None
    """What `allowAlways` would cover, in words that follow "Always allow". If it is absent, do
    not offer that answer: it would count as `allow`."""
    caution: str | None = None
    """A sentence to show with the question: the call leaves the sandbox, a rule asks about it, or
    the file is protected, outside the project or hard linked. It names the file that would really
    change."""
    rules: list[str] | None = None
    """The `allow` rules that `allowAndSave` would save: one for each part of the call that has
    none. If they are absent, do not offer that answer."""
    outside_sandbox: bool | None = None
    """True if the call would run outside the sandbox. `caution` says so in words."""
    parent: Parent | None = None
    """Present if a child agent asks. `title` then begins with the child's name."""


class Approval(Record):
    """The user's decision on a tool call."""

    # If a misspelt amendment were ignored, the call that the user turned down would run.
    model_config = ConfigDict(extra="forbid")

    decision: Literal["allow", "allowAlways", "allowAndSave", "deny"]
    """`allowAlways` covers what the request's `always` says, until a reload or a stricter mode.
    `allowAndSave` saves rules for this project, in the user's own files."""
    reason: str | None = None
    """For a denial: what to tell the model. With it, the reply's later calls do not run."""
    rules: list[RuleText] | None = None
    """For `allowAndSave`: the rules to save in place of those that the request proposed."""
    args: JsonObject | None = None
    """To run in place of the model's. They are checked again, and the model is told."""


Approve: TypeAlias = Callable[[ApprovalRequest], Awaitable[Approval | JsonObject | None]]
"""An abort cancels it. `None`, or an exception, is a denial."""


class Dialog(Record):
    """A question to put to the user."""

    session_id: str
    """The session's id."""
    question_id: str
    """The `id` of the request that asks it, which its withdrawal names too."""
    kind: Literal["confirm", "select", "input", "editor"]
    """`confirm` is answered with a boolean, `select` with one of `options`, the rest with text."""
    title: str
    """One line to show."""
    message: str | None = None
    """More about the question; for `editor`, the text to start from."""
    options: list[str] | None = None
    """The choices, for `select`."""
    parent: Parent | None = None
    """Present if a child agent asks. `title` then begins with the child's name."""


class DialogAnswer(Record):
    """The user's answer. Null, an error, or a value of the wrong kind is a refusal."""

    value: bool | str | None = None
    """A boolean for `confirm`, one of the options for `select`, and text for the others."""


AskUser: TypeAlias = Callable[[Dialog], Awaitable[object]]
"""Gives the user's answer, or `None` if there is none. An abort cancels it."""

DialogKind: TypeAlias = Literal["confirm", "select", "input", "editor"]
Ask: TypeAlias = Callable[[DialogKind, str, str | None, list[str] | None], Awaitable[object]]
"""Shows a dialog in one session, given its kind, title, message and options."""


def asking_in(session_id: str, ask_user: AskUser) -> Ask:
    return lambda kind, title, message, options: ask_user(
        Dialog(
            session_id=session_id,
            question_id=new_id("question"),
            kind=kind,
            title=title,
            message=message,
            options=options,
        )
    )
