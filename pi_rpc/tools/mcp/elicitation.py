"""Puts a server's questions to the user: a form field by field, or an address to open."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.exceptions import best_match

from pi_rpc.types.jsonio import JsonObject, decode_json, encode_json
from pi_rpc.types.questions import Ask
from pi_rpc.workspace.hosts import is_web_address

_MAX_FIELDS = 50
_MAX_CHOICES = 200
_MAX_TEXT_CHARS = 2000
_MAX_TITLE_CHARS = 200
_TRIES = 3
_SKIP, _DONE = "(leave empty)", "(done)"
# A pattern is left to the server. It is not Python's, and could stall the loop.
_CHECKED = ("type", "format", "minimum", "maximum", "minLength", "maxLength")
_FORMATS = FormatChecker(["email", "date"])
DECLINED: JsonObject = {"action": "decline"}
CANCELLED: JsonObject = {"action": "cancel"}


class _DismissedError(Exception):
    """The user closed a dialog without an answer, or could not give a valid one."""


@dataclass(frozen=True)
class _Field:
    label: str
    schema: JsonObject
    is_required: bool


@dataclass(frozen=True)
class ServerQuestions:
    """Asks the user on behalf of one server, and names that server in every dialog."""

    server: str
    ask: Ask
    clean: Callable[[str], str]
    """Hides the keys in a text from the server. It must come before any cut."""

    async def answer(self, request: JsonObject) -> JsonObject:
        """Returns the result of an `elicitation/create` request."""
        message = self.clean(request["message"])[:_MAX_TEXT_CHARS]
        try:
            if request.get("mode") == "url":
                return await self._visit(message, request["url"])
            return await self._fill_in(message, request.get("requestedSchema", {}))
        except _DismissedError:
            return CANCELLED

    async def _visit(self, message: str, url: str) -> JsonObject:
        if not is_web_address(url):
            return DECLINED
        advice = f"Open this address in your browser if you trust it, then confirm:\n{url}"
        agreed = await self._confirm("asks you to open a page", f"{message}\n\n{advice}")
        return {"action": "accept"} if agreed else DECLINED

    async def _fill_in(self, message: str, schema: JsonObject) -> JsonObject:
        properties, required = schema.get("properties", {}), schema.get("required") or ()
        if len(properties) > _MAX_FIELDS:
            return DECLINED
        content = {}
        for name, each in properties.items():
            field = _Field(str(each.get("title") or name), each, name in required)
            description = self.clean(str(each.get("description", "")))
            about = "\n\n".join(filter(None, [message, description]))
            if (value := await self._value(field, about[: 2 * _MAX_TEXT_CHARS])) is not None:
                content[name] = value
        if len(properties) != 1:
            lines = [f"{name}: {_shown(value)}" for name, value in content.items()]
            title = "will be sent these answers" if properties else "asks you to confirm"
            if not await self._confirm(title, "\n".join([message, *lines])):
                return DECLINED
        return {"action": "accept", "content": content}

    async def _value(self, field: _Field, about: str) -> object:
        schema = field.schema
        if schema.get("type") == "array":
            return await self._several(field, about)
        choices = {"Yes": True, "No": False} if schema.get("type") == "boolean" else None
        if choices := choices or self._choices(schema):
            default = schema.get("default")
            labels = sorted(choices, key=lambda label: choices[label] != default)
            may_skip = not field.is_required and default is None
            return choices.get(await self._select(field, about, labels + [_SKIP] * may_skip))
        return await self._typed(field, about)

    async def _several(self, field: _Field, about: str) -> list[object] | None:
        """Asks for one choice at a time. Picking a chosen one again takes it back."""
        schema = field.schema
        choices = self._choices(schema.get("items", {}))
        chosen = [label for label, value in choices.items() if value in schema.get("default", ())]
        fewest, most = schema.get("minItems", 0), schema.get("maxItems", len(choices))
        while True:
            marked = {f"[{'x' if label in chosen else ' '}] {label}": label for label in choices}
            is_empty = not (chosen or field.is_required)
            may_end = is_empty or fewest <= len(chosen) <= most
            picked = await self._select(field, about, [*[_DONE] * may_end, *marked])
            if (label := marked.get(picked)) is None:
                is_left_out = is_empty and (fewest or "default" not in schema)
                return None if is_left_out else [choices[each] for each in chosen]
            chosen = [each for each in choices if (each in chosen) != (each == label)]

    async def _typed(self, field: _Field, about: str) -> object:
        default = field.schema.get("default")
        if default is not None:
            about += f"\n\nLeave it empty for {_shown(default)}."
        elif not field.is_required:
            about += "\n\nIt may be left empty."
        rules = {name: field.schema[name] for name in _CHECKED if name in field.schema}
        validator, problem = Draft202012Validator(rules, format_checker=_FORMATS), ""
        for _ in range(_TRIES):
            text = await self.ask("input", self._title(field), self.clean(problem + about), None)
            if not isinstance(text, str):
                break
            if not text.strip() and (default is not None or not field.is_required):
                return default
            value: Any = text
            if rules.get("type") in ("number", "integer"):
                with suppress(ValueError):
                    value = decode_json(text)
            if (error := best_match(validator.iter_errors(value))) is None:
                return value
            problem = f"{error.message}.\n\n"
        raise _DismissedError

    async def _select(self, field: _Field, about: str, labels: Sequence[str]) -> str:
        picked = await self.ask("select", self._title(field), about, list(labels))
        if not isinstance(picked, str) or picked not in labels:
            raise _DismissedError
        return picked

    async def _confirm(self, title: str, message: str) -> bool:
        title = f"The MCP server '{self.server}' {title}"
        if not isinstance(
            agreed := await self.ask("confirm", title, self.clean(message), None), bool
        ):
            raise _DismissedError
        return agreed

    def _title(self, field: _Field) -> str:
        return f"The MCP server '{self.server}' asks for: {self._line(field.label)}"

    def _choices(self, schema: JsonObject) -> dict[str, Any]:
        """Returns the values by their labels, from any of the protocol's three spellings."""
        if titled := schema.get("oneOf") or schema.get("anyOf"):
            pairs = [(each.get("title", each["const"]), each["const"]) for each in titled]
        else:
            values, names = schema.get("enum", ()), schema.get("enumNames", ())
            pairs = list(zip(names if len(names) == len(values) else values, values, strict=True))
        choices: dict[str, Any] = {}
        for title, value in pairs[:_MAX_CHOICES]:
            label = self._line(str(title))
            is_taken = label in choices or label == _SKIP
            choices[f"{label} ({self._line(str(value))})" if is_taken else label] = value
        return choices

    def _line(self, text: str) -> str:
        return " ".join(self.clean(text).split())[:_MAX_TITLE_CHARS]


def _shown(value: object) -> str:
    return encode_json(value).decode()
