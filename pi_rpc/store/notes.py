"""Reads the notes that an entry holds for the model, and adds them to the entry's message.

A note is stored beside its message and not in it. So clients, exports and pi see the message as it
was, while every later request, on any branch through it, has the same note in the same place.
"""

from collections.abc import Iterable, Sequence
from typing import cast

from pi_rpc.types.entries import Entry, Note
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import Message, text_block

ENVIRONMENT_TOPIC = "surroundings"
"""This is the stored topic of the `<environment>` note. The last one outlasts a compaction."""


def notes_of(entry: Entry) -> list[Note]:
    """Returns an entry's notes, without any that is damaged."""
    notes = cast("JsonObject", entry).get("notes")
    return [each for each in notes if _is_note(each)] if isinstance(notes, list) else []


def last_environment_note(newest_first: Iterable[Entry]) -> list[Note]:
    """Returns the newest note on the environment, if the entries have one."""
    for entry in newest_first:
        if "notes" in entry:
            for note in notes_of(entry):
                if note["topic"] == ENVIRONMENT_TOPIC:
                    return [note]
    return []


def with_notes(message: Message, notes: Sequence[Note]) -> Message:
    """Returns the message as the model is sent it. Without notes, that is the same object."""
    if not notes or message["role"] == "assistant" or message["role"] == "bashExecution":
        return message
    texts = [note["text"] for note in notes]
    if message["role"] == "compactionSummary" or message["role"] == "branchSummary":
        return cast("Message", {**message, "summary": "\n\n".join([message["summary"], *texts])})
    content = message["content"]
    blocks = [text_block(content)] if isinstance(content, str) else content
    return cast("Message", {**message, "content": [*blocks, *map(text_block, texts)]})


def _is_note(value: object) -> bool:
    return isinstance(value, dict) and all(type(value.get(key)) is str for key in ("topic", "text"))
