"""Completes commands, their arguments and `@` files, which also makes the pickers."""

import re
from collections.abc import AsyncGenerator, Iterator

from prompt_toolkit import completion
from prompt_toolkit.completion import CompleteEvent, Completion
from prompt_toolkit.document import Document

from pi_rpc.cli.chat.commands import COMMANDS, described_commands
from pi_rpc.cli.chat.mentions import mention
from pi_rpc.cli.terminal import one_line
from pi_rpc.client import Client
from pi_rpc.types.errors import PiRpcError

_MENTION_SO_FAR = re.compile(r'(?<![^\s(])@(?:"([^"\n]{0,200})|([^\s"]{0,200}))\Z')
_MOST_FILES = 30


class Completer(completion.Completer):
    def __init__(self, client: Client) -> None:
        self._client = client

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        return iter(())  # They all come from the server, and so asynchronously.

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        try:
            found = await self._find(document.text_before_cursor)
        except PiRpcError:
            return  # What is sent will report it.
        for each in found:
            yield each

    async def _find(self, typed: str) -> list[Completion]:
        if begun := _MENTION_SO_FAR.search(typed):
            paths = await self._client.search_files(begun[1] or begun[2] or "", limit=_MOST_FILES)
            return [Completion(mention(path), -len(begun[0]), one_line(path)) for path in paths]
        if not typed.startswith("/") or "\n" in typed:
            return []
        name, space, argument = typed.partition(" ")
        if not space:
            described = (await described_commands(self._client)).items()
            rows, replaced = [row for row in described if row[0].startswith(name)], name
        elif (command := COMMANDS.get(name)) and command.choices:
            rows, replaced = await command.choices(self._client, argument), argument
        else:
            return []
        return [
            Completion(value, -len(replaced), one_line(value), one_line(about))
            for value, about in rows
        ]
