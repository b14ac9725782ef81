"""Lays out what an export shows. Its strings are raw, and each format escapes them."""

import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from pi_rpc.session.stats import session_stats
from pi_rpc.store.normalize import message_of
from pi_rpc.types.clock_and_ids import from_iso
from pi_rpc.types.collector import collector_paused
from pi_rpc.types.entries import Entry, SessionHeader
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import (
    AssistantMessage,
    BashExecutionMessage,
    ImageBlock,
    Message,
    ThinkingBlock,
    ToolCallBlock,
    ToolResultMessage,
    UserBlock,
    text_block,
    tool_calls_of,
    was_denied,
)
from pi_rpc.types.usage import cost_text

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")
_FENCED = re.compile(r"(`{3,})\n(?P<text>.*?)\1(?P<note>[^`]*)", re.DOTALL)
_SUBJECT_ARGUMENTS = ("command", "pattern", "path")
_EDIT_ARGUMENTS = ("edits", "oldText", "newText", "content")
_SUBJECT_LENGTH = 80


@dataclass(frozen=True)
class Text:
    """What someone typed, to be shown as typed."""

    text: str


@dataclass(frozen=True)
class Prose:
    """A passage of Markdown that a model wrote."""

    text: str


@dataclass(frozen=True)
class Code:
    text: str
    caption: str
    language: Literal["", "diff", "json"] = ""


@dataclass(frozen=True)
class Picture:
    url: str
    """A `data:` URL that needs no escaping."""


@dataclass(frozen=True)
class Remark:
    text: str
    kind: Literal["remark", "failure", "label", "change"] = "remark"


@dataclass
class Fold:
    """A detail that a reader may skip."""

    kind: Literal["thinking", "tool", "shell", "attachment"]
    title: str
    subject: str = ""
    status: str = ""
    """What went wrong, if anything did."""
    parts: list["Part"] = field(default_factory=list)


Part: TypeAlias = Text | Prose | Code | Picture | Remark | Fold


@dataclass
class Section:
    """One speaker's turn. A section of kind `settings` has only notes, and no heading."""

    kind: Literal["user", "assistant", "summary", "extension", "settings"]
    title: str = ""
    detail: str = ""
    time: str = ""
    parts: list[Part] = field(default_factory=list)


@dataclass(frozen=True)
class Document:
    title: str
    facts: dict[str, str]
    sections: list[Section]
    totals: dict[str, str]


def document_of(
    header: SessionHeader, branch: Sequence[Entry], name: str | None, labels: Mapping[str, str]
) -> Document:
    outline = _Outline()
    with collector_paused(short_lived=True):  # A full search would stall every session.
        for entry in branch:
            outline.add(entry)
            if label := labels.get(entry["id"]):
                outline.add_label(label)
    facts = {
        "Session": header["id"],
        "Directory": str(header.get("cwd") or ""),
        "Started": _time(header.get("timestamp")),
    }
    known = {term: value for term, value in facts.items() if value}
    return Document(name or _title(outline.sections), known, outline.sections, _totals(branch))


class _Outline:
    """Gathers entries into sections, and puts each tool result with its call."""

    def __init__(self) -> None:
        self.sections: list[Section] = []
        self._unanswered: dict[str, list[tuple[Fold, JsonObject]]] = {}
        """The calls that await a result, by id. Some servers give two calls one id."""

    def add(self, entry: Entry) -> None:
        if message := message_of(entry):
            self._add_message(message, _time(entry.get("timestamp")))
        elif entry["type"] == "model_change":
            model = _model_name(entry.get("provider"), entry.get("modelId"))
            self._continue(Section("settings")).append(Remark(f"Model: {model}", "change"))
        elif entry["type"] == "thinking_level_change":
            level = entry.get("thinkingLevel") or "off"
            self._continue(Section("settings")).append(Remark(f"Thinking level: {level}", "change"))

    def add_label(self, label: str) -> None:
        parts = self.sections[-1].parts if self.sections else self._continue(Section("settings"))
        parts.append(Remark(f"Label: {label}", "label"))

    def _continue(self, section: Section) -> list[Part]:
        """Returns the parts of the last section if it is like this one, or else starts this one."""
        last = self.sections[-1] if self.sections else None
        if not last or (last.kind, last.detail) != (section.kind, section.detail):
            self.sections.append(section)
        return self.sections[-1].parts

    def _add_message(self, message: Message, at: str) -> None:
        if message["role"] == "assistant":
            model = _model_name(message["provider"], message["model"])
            self._continue(Section("assistant", "Assistant", model, at)).extend(
                self._reply(message)
            )
        elif message["role"] == "toolResult":
            self._add_result(message, at)
        elif message["role"] == "bashExecution":
            self._continue(Section("user", "User", "shell", at)).append(_shell(message))
        elif message["role"] == "user":
            self.sections.append(Section("user", "User", "", at, _typed(message["content"])))
        elif message["role"] == "compactionSummary":
            detail = f"of a context of {message['tokensBefore']:,} tokens"
            parts: list[Part] = [Prose(message["summary"])]
            self.sections.append(Section("summary", "Compaction", detail, at, parts))
        elif message["role"] == "branchSummary":
            detail, parts = "of a branch that was left", [Prose(message["summary"])]
            self.sections.append(Section("summary", "Summary", detail, at, parts))
        elif message["display"]:
            detail, parts = message["customType"], _typed(message["content"])
            self.sections.append(Section("extension", "Extension", detail, at, parts))

    def _reply(self, message: AssistantMessage) -> Iterator[Part]:
        for call in tool_calls_of(message):  # An earlier reply's call of that id stays unanswered.
            self._unanswered[call["id"]] = []
        for block in message["content"]:
            if block["type"] == "toolCall":
                yield self._call(block)
            elif block["type"] == "thinking":
                yield from _thinking(block)
            elif block["text"].strip():
                yield Prose(block["text"])
        if message["stopReason"] == "error":
            yield Remark(f"Failed: {message.get('errorMessage') or 'no reason given'}", "failure")
        elif message["stopReason"] == "aborted":
            yield Remark("Aborted.", "failure")
        elif message["stopReason"] == "length":
            yield Remark("Cut off at the output limit.", "failure")

    def _call(self, call: ToolCallBlock) -> Fold:
        arguments = dict(call["arguments"])
        key = next((key for key in _SUBJECT_ARGUMENTS if isinstance(arguments.get(key), str)), None)
        subject = _shortened(arguments[key]) if key else ""
        if key and arguments[key] == subject:
            del arguments[key]
        fold = Fold("tool", call["name"], subject, "no result", _arguments(arguments))
        self._unanswered[call["id"]].append((fold, arguments))
        return fold

    def _add_result(self, result: ToolResultMessage, at: str) -> None:
        if waiting := self._unanswered.get(result["toolCallId"]):
            fold, arguments = waiting.pop(0)
        else:
            fold, arguments = Fold("tool", result["toolName"]), {}
            self._continue(Section("assistant", "Assistant", "result without a call", at)).append(
                fold
            )
        fold.status = "denied" if was_denied(result) else "failed" if result["isError"] else ""
        if diff := _diff_of(result.get("details")):
            others = {key: value for key, value in arguments.items() if key not in _EDIT_ARGUMENTS}
            fold.parts = [*_arguments(others), Code(diff, "Changes", "diff")]
        for block in result["content"]:
            fold.parts.append(
                Code(block["text"], "Result") if block["type"] == "text" else _picture(block)
            )


def _typed(content: str | list[UserBlock]) -> list[Part]:
    blocks = [text_block(content)] if isinstance(content, str) else content
    parts: list[Part] = []
    awaits_picture = False
    for block in blocks:
        if block["type"] == "image":
            last = parts[-1] if awaits_picture else None
            (last.parts if isinstance(last, Fold) else parts).append(_picture(block))
            awaits_picture = False
        elif mark := block.get("attachment"):
            body = block["text"].partition("\n")[2]  # The first line only names the file.
            parts.append(Fold("attachment", "Attached", mark["title"], parts=_attached(body)))
            awaits_picture = not body
        else:
            parts.append(Text(block["text"]))
            awaits_picture = False
    return parts


def _attached(body: str) -> list[Part]:
    """Lays out an attachment's text without its fence, and then any note that follows that."""
    if not (found := _FENCED.fullmatch(body)):
        return [Code(body, "Content")] if body else []
    note = found["note"].strip()
    return [Code(found["text"], "Content"), *([Remark(note)] if note else [])]


def _picture(image: ImageBlock) -> Picture | Remark:
    data = "".join(image["data"].split())
    if image["mimeType"] in _IMAGE_TYPES and _BASE64.fullmatch(data):
        return Picture(f"data:{image['mimeType']};base64,{data}")
    return Remark(f"An image that cannot be shown ({_shortened(image['mimeType'])}).")


def _thinking(block: ThinkingBlock) -> Iterator[Part]:
    if block.get("redacted"):
        yield Remark("The provider withheld some thinking.")
    elif block["thinking"].strip():
        yield Fold("thinking", "Thinking", parts=[Prose(block["thinking"])])


def _arguments(arguments: JsonObject) -> list[Part]:
    """Lays out a call's arguments. Long strings stand alone, since JSON puts them on one line."""
    long = {key: v for key, v in arguments.items() if isinstance(v, str) and v != _shortened(v)}
    parts: list[Part] = [Code(value, key) for key, value in long.items()]
    if rest := {key: value for key, value in arguments.items() if key not in long}:
        parts.insert(0, Code(json.dumps(rest, indent=2, ensure_ascii=False), "Arguments", "json"))
    return parts


def _diff_of(details: object) -> str | None:
    diffs = [details.get("patch"), details.get("diff")] if isinstance(details, dict) else []
    return next((diff for diff in diffs if diff and isinstance(diff, str)), None)


def _shell(message: BashExecutionMessage) -> Fold:
    command, exit_code = message["command"], message.get("exitCode")
    status = "cancelled" if message["cancelled"] else f"exit code {exit_code}" if exit_code else ""
    fold = Fold("shell", "$", _shortened(command), status)
    if fold.subject != command:
        fold.parts.append(Code(command, "Command"))
    fold.parts.append(
        Code(message["output"], "Output") if message["output"] else Remark("No output.")
    )
    if message["truncated"]:
        fold.parts.append(Remark("Only the end of the output was kept."))
    if message.get("excludeFromContext"):
        fold.parts.append(Remark("Not shown to the model."))
    return fold


def _title(sections: list[Section]) -> str:
    parts = (part for section in sections if section.kind == "user" for part in section.parts)
    openings = (_shortened(part.text) for part in parts if isinstance(part, Text))
    return next(filter(None, openings), "Session")


def _totals(branch: Sequence[Entry]) -> dict[str, str]:
    stats = session_stats(
        branch, session_id="", session_file=None, context_usage=None, cache_read_price=lambda *_: 0
    )
    return {
        "Prompts": f"{stats.user_messages:,}",
        "Replies": f"{stats.assistant_messages:,}",
        "Tool calls": f"{stats.tool_calls:,}",
        "Input tokens": f"{stats.tokens.input:,}",
        "Output tokens": f"{stats.tokens.output:,}",
        "Cache reads": f"{stats.tokens.cache_read:,}",
        "Cache writes": f"{stats.tokens.cache_write:,}",
        "Cost": cost_text(stats.cost, stats.cost_unknown, 4 if 0 < stats.cost < 1 else 2),
    }


def _model_name(provider: object, model: object) -> str:
    return "/".join(str(part) for part in (provider, model) if part) or "unknown"


def _shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _SUBJECT_LENGTH else f"{line[: _SUBJECT_LENGTH - 1]}…"


def _time(timestamp: object) -> str:
    unix_ms = from_iso(timestamp)
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(unix_ms // 1000)) if unix_ms else ""
