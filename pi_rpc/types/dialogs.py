"""A question from an extension to the user."""

from collections.abc import Awaitable, Callable
from typing import Literal, TypeAlias

from pi_rpc.types.records import Record


class Dialog(Record):
    """A question to put to the user."""

    session_id: str
    question_id: str
    kind: Literal["confirm", "select", "input", "editor"]
    """`confirm` is answered with a boolean, `select` with one of `options`, the rest with text."""
    title: str
    message: str | None = None
    """More about the question; for `editor`, the text to start from."""
    options: list[str] | None = None


class DialogAnswer(Record):
    """The user's answer. Null, an error, or a value of the wrong kind is a refusal."""

    value: bool | str | None = None
    """A boolean for `confirm`, one of the options for `select`, and text for the others."""


AskUser: TypeAlias = Callable[[Dialog], Awaitable[object]]
"""Gives the user's answer, or `None` if there is none. An abort cancels it."""
