"""Defines a command of the chat, and reads the arguments that several take."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from pi_rpc.cli.chat.chat import Chat
from pi_rpc.client import Client
from pi_rpc.types.errors import InvalidParamsError

Rows: TypeAlias = list[tuple[str, str]]
Choices: TypeAlias = Callable[[Client, str], Awaitable[Rows]]
"""Gives each argument that fits what is typed so far, with a few words about it."""

VETOED = "An extension refused."


@dataclass(frozen=True)
class SlashCommand:
    run: Callable[[Chat, str], Awaitable[None]]
    """Its docstring is the command's help."""
    choices: Choices | None = None
    switches: bool = False
    """Whether later lines would go to the wrong place if it failed."""

    @property
    def help(self) -> str:
        return inspect.getdoc(self.run) or ""


def among(choices: Collection[tuple[str, str]]) -> Choices:
    async def fitting(_: Client, typed: str) -> Rows:
        return [row for row in choices if row[0].lower().startswith(typed.lower())]

    return fitting


def containing(typed: str, rows: Iterable[tuple[str, str]]) -> Rows:
    words = typed.lower().split()
    return [row for row in rows if all(word in " ".join(row).lower() for word in words)]


def options_in(argument: str, *known: str) -> list[str]:
    """Returns the words of an argument, each of which must be known."""
    for unknown in (word for word in argument.split() if word not in known):
        problem = f"none of {', '.join(known)}" if known[1:] else f"not {known[0]}"
        raise InvalidParamsError(unknown, f"is {problem}.")
    return argument.split()


def ending_in(argument: str, *options: str) -> tuple[str, str | None]:
    """Splits an option off the end of an argument that may hold spaces."""
    rest, _, last = argument.rpartition(" ")
    return (rest.strip(), last) if last in options else (argument, None)


def number_in(text: str, most: int) -> int | None:
    """Returns the number from 1 to `most` that the text is, if it is one."""
    return int(text) if text.isdecimal() and len(text) < 10 and 1 <= int(text) <= most else None
