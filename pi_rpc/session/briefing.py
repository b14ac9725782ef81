"""Chooses the notes that go to the model with each prompt and each tool result.

What the model knows is read from the notes in its context, and only what it lacks is added. So one
rule serves a new day, a checkout, a resume, a fork, a move in the tree and a compaction.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import dropwhile
from pathlib import Path

from pi_rpc.session.environment_note import EnvironmentNote, quoted
from pi_rpc.session.folder_instructions import FolderInstructions
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.notes import ENVIRONMENT_TOPIC, notes_of
from pi_rpc.tools.tool import DeniedError, HaltingToolError, Tool
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.attachments import Cursor
from pi_rpc.types.entries import Note
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import Message, text_of
from pi_rpc.workspace.locations import absolute
from pi_rpc.workspace.positions import path_of
from pi_rpc.workspace.workspace import Workspace

_INSTRUCTIONS = "instructions:"
_MOST_FOLDERS = 8  # `ls *` names every folder. The others are told at their next touch.
_READ_FIRST = (
    "Not run: this would write in a folder whose instructions you had not seen. You have them "
    "now. Send the call again, changed if they ask for that."
)


class _UnseenInstructionsError(HaltingToolError, DeniedError):
    """Nothing went wrong, so clients are to show the call as refused and not as failed."""


class Briefing:
    def __init__(
        self,
        manager: SessionManager,
        workspace: Workspace,
        environment_note: EnvironmentNote,
        instructions: FolderInstructions,
        on_servers: Callable[[], Iterable[Note]],
    ) -> None:
        self._manager = manager
        self._workspace = workspace
        self._environment_note = environment_note
        self._instructions = instructions
        self._on_servers = on_servers
        self._cursors: dict[str, Cursor] = {}
        """These are the cursors of the input that is being delivered, by the id of its entry."""
        self._touched: dict[str, list[Path]] = {}
        """These are the folders of each call whose result is not stored yet."""
        self._known_at_reply: set[str] = set()

    def expect_input(self, entry_id: str, cursor: Cursor | None) -> None:
        if cursor:
            self._cursors[entry_id] = cursor

    async def before_call(self, call_id: str, tool: Tool, arguments: JsonObject) -> None:
        """Notes where a call works, and refuses a write if the model lacks its instructions."""
        touched, changed = await self._instructions.folders_of_call(tool, arguments)
        if touched:
            self._touched[call_id] = [*dict.fromkeys([*changed, *touched])]
        unseen = await self._instructions.load(changed, self._known_at_reply) if changed else []
        # Once is enough, or a file too long to stay in a small window would refuse every write.
        if unseen and {each.folder for each in unseen} - _folders(self._told_before_reply()):
            raise _UnseenInstructionsError(_READ_FIRST)

    async def notes_for(self, message: Message, entry_id: str, signal: AbortSignal) -> list[Note]:
        """Returns the notes to store with a message. After an abort, the rest go with the next."""
        notes: list[Note] = []
        if message["role"] == "assistant":
            self._touched, self._known_at_reply = {}, _folders(self._manager.context.notes)
            return notes
        if cursor := self._cursors.pop(entry_id, None):
            notes.append(Note(topic="cursor", text=self._describe_cursor(cursor)))
        with signal.scope():
            known = self._manager.context.notes
            if (text := await self._environment_note.describe()) != known.get(ENVIRONMENT_TOPIC):
                notes.append(Note(topic=ENVIRONMENT_TOPIC, text=text))
            notes += [it for it in self._on_servers() if it["text"] != known.get(it["topic"])]
            notes += await self._new_instructions(message)
        return notes

    async def _new_instructions(self, message: Message) -> list[Note]:
        if message["role"] == "toolResult":
            folders = self._touched.get(message["toolCallId"], [])
        elif message["role"] == "user":
            folders = await self._instructions.folders_of_files(_attached_files(message["content"]))
        else:
            return []
        if not folders:
            return []
        notes, message_text = [], text_of(message["content"])
        for each in await self._instructions.load(folders):
            topic = _INSTRUCTIONS + each.folder
            told = self._manager.context.notes.get(topic)
            if text := self._instructions.describe(each, message_text=message_text, told=told):
                notes.append(Note(topic=topic, text=text))
        return notes[:_MOST_FOLDERS]

    def _told_before_reply(self) -> Iterator[str]:
        """Yields the topics that the branch had when the model wrote its last reply."""
        newest_first = self._manager.messages_newest_first()
        for entry_id, _ in dropwhile(lambda each: each[1]["role"] != "assistant", newest_first):
            yield from (note["topic"] for note in notes_of(self._manager.get_entry(entry_id)))

    def _describe_cursor(self, cursor: Cursor) -> str:
        name = quoted(self._workspace.short_name(absolute(cursor.path, self._workspace.cwd)))
        if cursor.end_line is None:
            place = f"was at line {cursor.line} of {name}"
        else:
            place = f"had selected lines {cursor.line}-{cursor.end_line} of {name}"
        return f"<editor>On sending this, the user {place}. That may be unrelated.</editor>"


def _folders(topics: Iterable[str]) -> set[str]:
    return {each.removeprefix(_INSTRUCTIONS) for each in topics if each.startswith(_INSTRUCTIONS)}


def _attached_files(content: str | Sequence[object]) -> list[Path]:
    marks = (block.get("attachment") for block in content if isinstance(block, dict))
    uris = (mark.get("uri") for mark in marks if isinstance(mark, dict))
    return [path for uri in uris if isinstance(uri, str) and (path := path_of(uri))]
