"""Turns what one server said once into a pattern of what any server must say."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import count
from typing import Any

from pi_rpc.testing.transcripts.format import Traffic
from pi_rpc.testing.transcripts.patterns import INCLUDES, LIKE, escape, kind_of
from pi_rpc.types.jsonio import JsonObject

# A field is named by its key, or by its owner's key and its own. Lists are no step of the way.
_KIND_OF_ID = {
    field: kind
    for kind, fields in {
        "session": "sessionId previousSessionId",
        "run": "runId",
        "request": "questionId",
        "item": "queueId queue.id items.id cleared.id",
        "command": "event.id",
        "cursor": "nextCursor",
        "output": "fullOutputPath outputPath",
        "entry": "entryId entryIds leafId oldLeafId newLeafId parentId firstKeptEntryId "
        "summaryEntryId fromId targetId entry.id entries.id nodes.id",
    }.items()
    for field in fields.split()
}
_TIMES = ("timestamp", "created", "modified", "startedAt")
_LEFT_OUT = (
    *("durationMs", "responseId", "responseModel", "thinkingSignature"),
    *("params.seq", "params.cost"),  # Which event has which depends on how deltas were merged.
)
_PROSE = (
    "error.message errorMessage finalError diagnostics.message modelFallbackMessage preview "
    "unavailableReason argumentsError tools.description systemPrompt patch result.message "
    "params.message modelProblem.message"
)
_UNSTABLE = (
    "sandbox.mechanism state.cost session.cost "
    "serverInfo capabilities contextUsage tokensBefore estimatedTokensAfter delayMs pid result.seq "
    "result.tokens result.cost breakdown cacheMisses tools.parameters params.url"
)
_LOOSE = frozenset(f"{_PROSE} {_UNSTABLE}".split())
_GROWING = (
    "result.methods",
    "result.models",
    "result.providers",
    "result.tools",
    "result.commands",
)
_TOOLS_THAT_ANSWER_IN_PROSE = ("edit", "write")

_SESSION_FILE = re.compile(r"/.*/\d{4}-\d\d-\d\dT[\d-]+Z_[^/]+\.jsonl")
_PRIVATE_COPY = re.compile(r"/.*/pi-rpc/copies/[0-9a-f]+/files/[^/]+")
_STORED_ID = re.compile(r'"id\\?": ?\\?"([^"\\]+)')
_WORD = re.compile(r"[\w-]{8,}")


class Generalizer:
    """Replaces unstable values with placeholders. Fields in `loose` need only be alike."""

    def __init__(self, loose: Collection[str] = ()) -> None:
        self._loose = _LOOSE.union(loose)
        self._places: dict[str, str] = {}
        self._any_place: re.Pattern[str] | None = None
        self._placeholders: dict[tuple[bool, object], str] = {}
        self._literals: set[str] = set()
        self._numbers: dict[str, Iterator[int]] = {}
        self._adopted: set[str] = set()

    @property
    def paths(self) -> Collection[str]:
        return self._places

    def add_place(self, path: str, pattern: str) -> None:
        if path.strip("/") and self._places.setdefault(path, pattern) is pattern:
            paths = "|".join(map(re.escape, sorted(self._places, key=len, reverse=True)))
            self._any_place = re.compile(rf"(?<![A-Z0-9_.-])(?<![^\\][a-z])(?:{paths})(?![\w-])")

    def keep_stored(self, name: str, text: str) -> None:
        """Keeps a stored session's name and ids literal, since they are the same in every run."""
        self._literals.update([name.rpartition("/")[2], *_STORED_ID.findall(text)])

    def adopt(self, variables: Mapping[str, object]) -> None:
        """Use the names that an author gave to these values."""
        for name, value in variables.items():
            self._adopted.add(name)
            self._placeholders.setdefault((kind_of(name) == "cursor", value), f"${{{name}}}")

    def portable(self, value: Any) -> Any:
        """Returns the value with placeholders for its paths and addresses only, for the header."""
        return _map_text(value, self._with_places)

    def sent(self, message: Traffic) -> Any:
        if isinstance(message, list):
            return [self.sent(each) for each in message]
        pattern = _map_text(_without_version(message), self._text)
        params = message.get("params")
        if isinstance(params, dict) and isinstance(cursor := params.get("cursor"), str):
            pattern["params"]["cursor"] = self._placeholders.get((True, cursor), self._text(cursor))
        return pattern

    def expected(self, message: Traffic) -> Any:
        if isinstance(message, list):
            return [self.expected(each) for each in message]
        if "method" in message and "id" in message:
            self._variable("request", message["id"])
        if isinstance(result := message.get("result"), dict) and "openrpc" in result:
            names = [{"name": method["name"]} for method in result["methods"]]
            outline = {"openrpc": {LIKE: result["openrpc"]}, "methods": {INCLUDES: names}}
            return {"id": message["id"], "result": outline}
        return self._object(_without_version(message), "")

    def _object(self, value: JsonObject, owner: str) -> JsonObject:
        pattern = {}
        for key, item in value.items():
            names = (key, f"{owner}.{key}")
            if self._is_loose(value, names):
                pattern[key] = {LIKE: _map_text(item, self._text)}
            elif key in ("args", "arguments"):
                pattern[key] = _map_text(item, self._text)
            elif names[1] in _GROWING:
                listed = [each for each in item if not _is_from_the_catalogue(each)]
                pattern[key] = {INCLUDES: self._value(listed, names)}
            elif not any(name in _LEFT_OUT for name in names):
                pattern[key] = self._value(item, names)
        if value.get("type") == "tool_execution_end" and _answers_in_prose(value):
            content = _map_text(value["result"]["content"], self._text)
            pattern["result"]["content"] = {LIKE: content}
        return pattern

    def _is_loose(self, owner: JsonObject, names: tuple[str, str]) -> bool:
        if names[1] == "event.message":
            return owner.get("type") == "diagnostic"
        if names[0] == "content" and owner.get("customType") == "jobs":
            return True
        if names[0] == "title":
            return "toolCallId" in owner
        if names[1] == "event.error":
            return owner.get("type") == "extension_error"
        is_prose = names[0] == "content" and "toolName" in owner and _answers_in_prose(owner)
        return is_prose or not self._loose.isdisjoint(names)

    def _value(self, value: Any, names: tuple[str, str]) -> Any:
        key = names[0]
        if isinstance(value, list):
            return [self._value(item, names) for item in value]
        if isinstance(value, dict):
            return "${usage}" if key == "usage" and "cost" in value else self._object(value, key)
        if key in _TIMES and type(value) in (int, str):
            return "${date}" if isinstance(value, str) else "${now}"
        if not isinstance(value, str):
            return value
        kind = _KIND_OF_ID.get(names[1]) or _KIND_OF_ID.get(key)
        kind = kind or ("sessionFile" if _SESSION_FILE.fullmatch(value) else None)
        kind = kind or ("copy" if _PRIVATE_COPY.fullmatch(value) else None)
        is_stored = value.rpartition("/")[2] in self._literals and kind != "cursor"
        return (
            self._variable(kind, value) if kind and value and not is_stored else self._text(value)
        )

    def _variable(self, kind: str, value: object) -> str:
        # A cursor is opaque, so it is no promise that one equals an id or a tool's name.
        if (key := (kind == "cursor", value)) not in self._placeholders:
            names = (f"{kind}{number}" for number in self._numbers.setdefault(kind, count(1)))
            name = next(name for name in names if name not in self._adopted)
            self._placeholders[key] = f"${{{name}}}"
        return self._placeholders[key]

    def _text(self, text: str) -> str:
        def placeholder(word: re.Match[str]) -> str:
            return self._placeholders.get((False, word[0]), word[0])

        whole = self._placeholders.get((False, text))
        return whole or _WORD.sub(placeholder, self._with_places(text))

    def _with_places(self, text: str) -> str:
        if self._any_place is None:
            return escape(text)
        return self._any_place.sub(lambda found: self._places[found[0]], escape(text))


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _without_version(message: JsonObject) -> JsonObject:
    return {key: value for key, value in message.items() if key != "jsonrpc"}


def _answers_in_prose(result: JsonObject) -> bool:
    details = result.get("result", result).get("details")
    if result.get("isError") or (isinstance(details, dict) and "job" in details):
        return True
    return result.get("toolName") in _TOOLS_THAT_ANSWER_IN_PROSE


def _is_from_the_catalogue(item: object) -> bool:
    """Returns whether the item is a built-in model. Those change from release to release."""
    return isinstance(item, dict) and str(item.get("id")).startswith("claude-")
