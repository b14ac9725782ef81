"""Checks the arguments of a tool call, and corrects the slips whose meaning is plain.

Built-in tools and `@tool` functions describe their arguments with a pydantic model. A tool that
comes with only a JSON Schema, as the client's do, is checked by jsonschema.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from itertools import chain, repeat
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from pi_rpc.tools.tool import Tool, ToolError
from pi_rpc.types.jsonio import JsonObject, decode_json, encode_json, without_surrogates
from pi_rpc.types.records import Record
from pi_rpc.types.schema_references import follow_reference

_Model = TypeVar("_Model", bound=BaseModel)

_MAX_PROBLEMS = 5
_MAX_PROBLEM_CHARS = 300
_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_LIMITS = (
    ("ge", "minimum"),
    ("gt", "exclusiveMinimum"),
    ("min_length", "minItems"),
    ("max_length", "maxItems"),
)
_JSON_TYPES: dict[type, set[str]] = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}


class ToolArguments(Record):
    """The base class of the built-in tools' argument models. Unknown keys are dropped."""

    # `coerce` has mended the slips, and pydantic's lax mode would also take `true` for 1.
    model_config = ConfigDict(strict=True, validate_by_name=False)

    @classmethod
    def normalize(cls, arguments: JsonObject) -> JsonObject:
        """Returns the arguments in the shape of this model, if a tool accepts other shapes."""
        return arguments

    @classmethod
    def parameters(cls) -> JsonObject:
        """Returns the JSON Schema that the model sees, without titles, references or nulls.

        It is read off the fields, since `model_json_schema` would build every tool's validator
        whenever a process opens its first session, which takes about 20 ms.
        """
        fields = {field.alias: field for field in cls.model_fields.values()}
        properties = {name: _field_schema(field) for name, field in fields.items()}
        required = [name for name, field in fields.items() if field.is_required()]
        schema: JsonObject = {"type": "object", "properties": properties}
        return schema | {"required": required} if required else schema


def _field_schema(field: FieldInfo) -> JsonObject:
    schema = _type_schema(field.annotation)
    schema = {"type": schema["type"], "description": field.description} | schema
    for limit in field.metadata:
        schema |= {word: getattr(limit, name) for name, word in _LIMITS if hasattr(limit, name)}
    schema["default"] = None if field.is_required() else field.default
    return {keyword: value for keyword, value in schema.items() if value is not None}


def _type_schema(kind: Any) -> JsonObject:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Literal:
        return {"type": "string", "enum": list(parts)}
    if origin is list:
        return {"type": "array", "items": _type_schema(parts[0])}
    if parts:  # `X | None`
        return _type_schema(parts[0])
    return {"type": _TYPE_NAMES[kind]} if kind in _TYPE_NAMES else kind.parameters()


def check_arguments(tool: Tool, arguments: JsonObject) -> JsonObject:
    """Returns a corrected copy of the arguments, or raises a `ToolError` that names the field."""
    if tool.check_arguments:
        return tool.check_arguments(deepcopy(arguments))
    coerced = coerce(arguments, tool.parameters)
    if problems := _schema_problems(tool, coerced):
        raise _invalid(problems)
    return coerced


def coerce(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """Returns a copy with "5" read as a number, JSON text as an array, and null as "not given"."""
    coerced: JsonObject = _coerce(arguments, schema, schema)
    return coerced


def parse_arguments(model: type[_Model], arguments: JsonObject) -> _Model:
    """Validates coerced arguments against a model, or raises a `ToolError` that names the field."""
    try:
        if issubclass(model, ToolArguments):
            return model.model_validate(arguments)
        # A user's model may be strict and hold a date or a tuple, which only JSON mode converts.
        return model.model_validate_json(encode_json(arguments))
    except ValidationError as error:
        # The rest of that message is the name of a class, which the model has never seen.
        problems = [(e["loc"], e["msg"].partition(" or instance of ")[0]) for e in error.errors()]
        raise _invalid(problems) from None


def _invalid(problems: Iterable[tuple[Sequence[str | int], str]]) -> ToolError:
    lines = ["Invalid arguments; nothing was run."]
    for location, message in list(problems)[:_MAX_PROBLEMS]:
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
        if len(message) > _MAX_PROBLEM_CHARS:  # It quotes the value, and ends with the reason.
            message = f"{message[: _MAX_PROBLEM_CHARS // 2]}…{message[-_MAX_PROBLEM_CHARS // 2 :]}"
        lines.append(f"{field.removeprefix('.') or 'arguments'}: {message}")
    return ToolError("\n".join(lines))


def _schema_problems(tool: Tool, arguments: JsonObject) -> list[tuple[Sequence[str | int], str]]:
    from pi_rpc.tools.schema_validation import SlowPatternError, errors_in

    try:
        return [
            (each.absolute_path, each.message) for each in errors_in(arguments, tool.parameters)
        ]
    except SlowPatternError as error:
        return [((), str(error))]
    except Exception as error:  # A malformed schema fails in whichever keyword meets it.
        reason = str(error).partition("\n")[0]
        raise ToolError(f"{tool.name} cannot be used, as its schema is faulty: {reason}") from error


def _coerce(value: Any, schema: Any, root: JsonObject) -> Any:
    """Converts a value to fit its schema, and leaves a doubtful one for the check that follows."""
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
        first = chosen["prefixItems"] if isinstance(chosen.get("prefixItems"), list) else []
        schemas = chain(first, repeat(chosen.get("items")))
        return [_coerce(item, each, root) for item, each in zip(value, schemas, strict=False)]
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
    """Yields the other values that the model could have meant."""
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
    """Yields the schemas of which a value must meet one, following local references."""
    if not isinstance(schema, dict):
        return
    reference, branches = schema.get("$ref"), schema.get("anyOf") or schema.get("oneOf")
    if isinstance(reference, str) and reference.startswith("#") and reference not in seen:
        yield from _alternatives(follow_reference(root, reference), root, (*seen, reference))
    elif isinstance(branches, list) and "type" not in schema:
        for branch in branches:
            yield from _alternatives(branch, root, seen)
    else:
        yield schema
