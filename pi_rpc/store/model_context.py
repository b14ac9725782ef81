"""Works out the messages that the model sees for a path through the tree.

Only the last compaction on the path counts. Its summary comes first, then the entries that it
kept, then all that follow it. Among those, the last `context_edit` of a message applies.
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from pi_rpc.store.normalize import compaction_of, message_of, role_of, with_content
from pi_rpc.store.notes import last_environment_note, notes_of, with_notes
from pi_rpc.store.tree import EntryTree, boundary_of
from pi_rpc.types.entries import CompactionEntry, ContextEditEntry, Entry, Note
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import Message, is_unfinished


class SystemRecord(NamedTuple):
    """Holds a record of the system prompt and the tools. Its fields have not been checked."""

    position: int
    """This is the number of the context's messages that come before it."""
    fields: JsonObject


@dataclass
class SessionContext:
    """Holds the conversation at one leaf. Only the store may change it."""

    messages: list[Message] = field(default_factory=list)
    entry_ids: list[str] = field(default_factory=list)
    """These are the ids of the entries that the messages come from."""
    as_sent: list[Message] = field(default_factory=list)
    """These are the same messages with their entries' notes added, as the model is sent them."""
    notes: dict[str, str] = field(default_factory=dict)
    """This has the text of the last of those notes on each topic."""
    system_messages: list[SystemRecord] = field(default_factory=list)
    """These are the system records since the last compaction. They are not among `messages`."""
    model: tuple[str, str] | None = None
    """These are the provider and the model id, from the last model change or reply."""
    thinking_level: str | None = None
    compaction: CompactionEntry | None = None
    """This is the last compaction on the path."""
    measured_from: int = 0
    """Replies before this index predate a compaction or edit, so their usage is stale."""
    revision: int = field(default=0, compare=False)
    """This changes whenever `messages` changes other than by growing at the end."""


class _Shown(NamedTuple):
    edit: ContextEditEntry | None
    message: Message
    notes: list[Note]
    as_sent: Message

    @classmethod
    def of(cls, edit: ContextEditEntry | None, message: Message, notes: list[Note]) -> "_Shown":
        return cls(edit, message, notes, with_notes(message, notes))


class ContextProjection:
    """Keeps a context in step with a leaf. A message stays one object while it is in view."""

    def __init__(self, tree: EntryTree, leaf_id: str | None) -> None:
        self.context = SessionContext()
        self._shown: dict[str, _Shown] = {}
        self.move(tree, leaf_id)

    def move(self, tree: EntryTree, leaf_id: str | None) -> None:
        """Rebuilds the context after the leaf has moved to any entry."""
        context = self.context
        context.model = next(filter(None, map(_model_of, tree.ancestry(leaf_id))), None)
        # The level is mostly set once, at the root.
        levels = map(_level_of, tree.notable_ancestry(leaf_id))
        context.thinking_level = next(filter(None, levels), None)
        self._project(tree, leaf_id)

    def advance(self, tree: EntryTree, entry: Entry) -> None:
        """Updates the context for an entry that was appended at the leaf."""
        context = self.context
        context.model = _model_of(entry) or context.model
        context.thinking_level = _level_of(entry) or context.thinking_level
        if entry["type"] in ("compaction", "context_edit"):
            self._project(tree, entry["id"])
        elif message := message_of(entry):
            self._shown[entry["id"]] = view = _Shown.of(None, message, notes_of(entry))
            context.messages.append(message)
            context.as_sent.append(view.as_sent)
            context.notes.update((note["topic"], note["text"]) for note in view.notes)
            context.entry_ids.append(entry["id"])
        elif fields := _system_fields(entry):
            context.system_messages.append(SystemRecord(len(context.messages), fields))

    def _project(self, tree: EntryTree, leaf_id: str | None) -> None:
        compaction, newest_first = _since_last_compaction(tree.ancestry(leaf_id))
        edits: dict[str, ContextEditEntry] = {}
        shown: dict[str, _Shown] = {}
        recent: int | None = None  # How many messages follow whatever last outdated usage.
        system: list[tuple[int, JsonObject]] = []  # Each with the number of messages after it.
        is_kept = False
        for entry in newest_first:
            is_kept = is_kept or entry is compaction
            if recent is None and _outdates_usage(entry, tree):
                recent = len(shown)
            if entry["type"] == "context_edit" and _is_usable(entry):
                edits.setdefault(entry["targetId"], entry)
            elif entry["type"] != "compaction" and (view := self._view(entry, edits)):
                shown[entry["id"]] = view
            elif not is_kept and (fields := _system_fields(entry)):
                system.append((len(shown), fields))
        if compaction and (view := self._view(compaction, edits)):
            if view is not self._shown.get(compaction["id"]):
                dropped = tree.notable_ancestry(newest_first[-1]["parentId"])
                view = _Shown.of(view.edit, view.message, last_environment_note(dropped))
            shown[compaction["id"]] = view
        self._show(shown)
        self.context.system_messages[:] = (
            SystemRecord(len(shown) - after, fields) for after, fields in reversed(system)
        )
        self.context.compaction = compaction and compaction_of(compaction)
        self.context.measured_from = 0 if recent is None else len(shown) - recent

    def _view(self, entry: Entry, edits: dict[str, ContextEditEntry]) -> _Shown | None:
        edit = edits.get(entry["id"])
        if (view := self._shown.get(entry["id"])) and view.edit is edit:
            return view
        message = _edited(message_of(entry), edit)
        return message and _Shown.of(edit, message, notes_of(entry))

    def _show(self, newest_first: dict[str, _Shown]) -> None:
        context = self.context
        messages = [view.message for view in reversed(newest_first.values())]
        kept = sum(map(operator.is_, context.messages, messages))
        if kept < len(context.messages):
            context.revision += 1
        context.messages[:] = messages
        views = list(reversed(newest_first.values()))
        context.as_sent[:] = [view.as_sent for view in views]
        context.notes = {note["topic"]: note["text"] for view in views for note in view.notes}
        context.entry_ids[:] = reversed(newest_first)
        self._shown = newest_first


def history_newest_first(branch: Sequence[Entry]) -> Iterator[tuple[str, Message]]:
    """Yields a branch's messages with their entry ids, as edited, and whether compacted or not."""
    edits: dict[str, ContextEditEntry] = {}
    for entry in reversed(branch):
        if entry["type"] == "context_edit" and _is_usable(entry):
            edits.setdefault(entry["targetId"], entry)
        elif message := _edited(message_of(entry), edits.get(entry["id"])):
            yield entry["id"], message


def _since_last_compaction(ancestry: Iterator[Entry]) -> tuple[CompactionEntry | None, list[Entry]]:
    """Returns the last compaction, and the entries back to the first it kept, newest first."""
    entries: list[Entry] = []
    for entry in ancestry:
        entries.append(entry)
        if entry["type"] == "compaction":
            return entry, entries + _kept(entry, ancestry)
    return None, entries


def _kept(compaction: CompactionEntry, ancestry: Iterator[Entry]) -> list[Entry]:
    boundary = boundary_of(compaction)
    kept: list[Entry] = []
    if boundary != compaction["id"]:
        for entry in ancestry:
            kept.append(entry)
            if entry["id"] == boundary:
                return kept
    return []


def _system_fields(entry: Entry) -> JsonObject | None:
    return cast(JsonObject, entry)["message"] if role_of(entry) == "system" else None


def _is_usable(edit: ContextEditEntry) -> bool:
    replacement = edit.get("replacement", False)
    return isinstance(edit.get("targetId"), str) and isinstance(replacement, dict | None)


def _edited(message: Message | None, edit: ContextEditEntry | None) -> Message | None:
    if message is None or edit is None:
        return message
    replacement = edit["replacement"]
    return None if replacement is None else with_content(message, replacement.get("content"))


def _outdates_usage(entry: Entry, tree: EntryTree) -> bool:
    if entry["type"] != "context_edit":
        return entry["type"] == "compaction"
    if not _is_usable(entry) or entry["targetId"] not in tree:
        return False
    # The model never saw an unfinished reply, so hiding one leaves every request as it was.
    target = message_of(tree[entry["targetId"]])
    return not (entry["replacement"] is None and target and is_unfinished(target))


def _model_of(entry: Entry) -> tuple[str, str] | None:
    provider: object
    model: object
    if entry["type"] == "model_change":
        provider, model = entry.get("provider"), entry.get("modelId")
    elif entry["type"] == "message" and role_of(entry) == "assistant":
        provider, model = entry["message"].get("provider"), entry["message"].get("model")
    else:
        return None
    return (provider, model) if isinstance(provider, str) and isinstance(model, str) else None


def _level_of(entry: Entry) -> str | None:
    level = entry.get("thinkingLevel") if entry["type"] == "thinking_level_change" else None
    return level if isinstance(level, str) else None
