"""Checking a model's arguments, and forgiving the slips whose meaning is plain."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any
from urllib.parse import unquote

from pydantic_core import ValidationError

from pi_rpc.tools.tool import Tool, ToolError
from pi_rpc.types.jsonio import JsonObject, decode_json, without_surrogates

_MAX_PROBLEMS = 5
_MAX_PROBLEM_CHARS = 300
_JSON_TYPES: dict[type, set[str]] = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}


def check_arguments(tool: Tool, arguments: JsonObject) -> JsonObject:
    """A copy of the arguments in their proper form, or a `ToolError` that names the field."""
    if tool.check_arguments:
        return tool.check_arguments(deepcopy(arguments))
    coerced = coerce(arguments, tool.parameters)
    if problems := _schema_problems(tool, coerced):
        raise _invalid(problems)
    return coerced


def coerce(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """A copy with "5" read as a number, JSON text as an array, and null as "not given"."""
    coerced: JsonObject = _coerce(arguments, schema, schema)
    return coerced


def invalid_arguments(error: ValidationError) -> ToolError:
    return _invalid((problem["loc"], problem["msg"]) for problem in error.errors())


def _invalid(problems: Iterable[tuple[Sequence[str | int], str]]) -> ToolError:
    lines = ["Invalid arguments; nothing was run."]
    for location, message in list(problems)[:_MAX_PROBLEMS]:
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
        if len(message) > _MAX_PROBLEM_CHARS:  # It quotes the value, and ends with the reason.
            message = f"{message[: _MAX_PROBLEM_CHARS // 2]}…{message[-_MAX_PROBLEM_CHARS // 2 :]}"
        lines.append(f"{field.removeprefix('.') or 'arguments'}: {message}")
    return ToolError("\n".join(lines))


def _schema_problems(tool: Tool, arguments: JsonObject) -> list[tuple[Sequence[str | int], str]]:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    try:
        checker = validators.validator_for(tool.parameters, default=Draft202012Validator)
        # With a registry of our own, a remote $ref is an error and never a download.
        errors = checker(tool.parameters, registry=Registry()).iter_errors(arguments)
        return [(error.absolute_path, error.message) for error in errors]
    except Exception as error:  # A malformed schema fails in whichever keyword meets it.
        reason = str(error).partition("\n")[0]
        raise ToolError(f"{tool.name} cannot be used, as its schema is faulty: {reason}") from error


def _coerce(value: Any, schema: Any, root: JsonObject) -> Any:
    """Leaves whatever it is unsure of for the check that follows."""
    options = list(_alternatives(schema, root))
    if options and not any(_admits(option, value) for option in options):
        converted = _converted(value)
        fitting = (new for new in converted if any(_admits(option, new) for option in options))
        value = next(fitting, value)
    options = [option for option in options if _admits(option, value)]
    chosen = options[0] if len(options) == 1 else {}
    if isinstance(value, dict):
        return _coerce_fields(value, chosen, root)
    if isinstance(value, list):
        return [_coerce(item, chosen.get("items"), root) for item in value]
    return without_surrogates(value) if isinstance(value, str) else value


def _coerce_fields(values: JsonObject, schema: JsonObject, root: JsonObject) -> JsonObject:
    properties, required = schema.get("properties"), schema.get("required")
    fields = {}
    for name, value in values.items():
        field = properties.get(name) if isinstance(properties, dict) else None
        optional = field and not (isinstance(required, list) and name in required)
        nullable = (_admits(option, None) for option in _alternatives(field, root))
        if value is not None or not optional or any(nullable):
            fields[name] = _coerce(value, field, root)
    return fields


def _converted(value: object) -> Iterator[object]:
    """What else the value could have been meant as."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = decode_json(value)
            if value is not None:
                yield value
    elif type(value) is int:
        yield str(value)
    if isinstance(value, float) and value.is_integer():
        yield int(value)


def _admits(schema: JsonObject, value: object) -> bool:
    types = schema.get("type")
    if types is None:
        return not isinstance(schema.get("enum"), list) or value in schema["enum"]
    allowed = types if isinstance(types, list) else [types]
    return any(name in allowed for name in _JSON_TYPES.get(type(value), ()))


def _alternatives(
    schema: Any, root: JsonObject, seen: tuple[str, ...] = ()
) -> Iterator[JsonObject]:
    """The schemas of which a value must meet one, with local references followed."""
    if not isinstance(schema, dict):
        return
    reference, branches = schema.get("$ref"), schema.get("anyOf") or schema.get("oneOf")
    if isinstance(reference, str) and reference.startswith("#") and reference not in seen:
        target: Any = root
        for key in unquote(reference).split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        yield from _alternatives(target or {}, root, (*seen, reference))
    elif isinstance(branches, list) and "type" not in schema:
        for branch in branches:
            yield from _alternatives(branch, root, seen)
    else:
        yield schema
