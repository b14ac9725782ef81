"""Rewrites a JSON Schema of an older draft as 2020-12, which is all that providers take."""

import re
from typing import Any

from pi_rpc.types.jsonio import JsonObject

_OLD_DRAFT = re.compile(r"json-schema\.org/(draft-0\d|draft/2019-09|schema)")
_BY_NAME = ("properties", "patternProperties", "definitions", "$defs", "dependentSchemas")
_NESTED = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)


def as_2020_12(schema: JsonObject) -> JsonObject:
    """Returns a converted copy. Servers often name no draft, so a keyword's form decides."""
    converted: JsonObject = _converted(schema, schema)
    return converted


def _converted(schema: Any, root: JsonObject) -> Any:
    if isinstance(schema, list):
        return [_converted(each, root) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    for step in (_identifiers, _tuples, _bounds, _dependencies, _required):
        step(schema)
    if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#/"):
        schema["$ref"] = _moved(reference, root)
    for keyword, value in schema.items():
        if keyword in _NESTED:
            schema[keyword] = _converted(value, root)
        elif keyword in _BY_NAME and isinstance(value, dict):
            schema[keyword] = {name: _converted(each, root) for name, each in value.items()}
    return schema


def _identifiers(schema: JsonObject) -> None:
    if _OLD_DRAFT.search(str(schema.get("$schema"))):
        del schema["$schema"]
    for keyword in ("id", "$id"):
        if isinstance(name := schema.get(keyword), str) and name.startswith("#"):
            del schema[keyword]
            if re.fullmatch(r"#[A-Za-z_][\w.-]*", name):
                schema["$anchor"] = name[1:]
    schema.pop("$recursiveAnchor", None)
    if "$recursiveRef" in schema:
        schema["$ref"] = schema.pop("$recursiveRef")


def _tuples(schema: JsonObject) -> None:
    if not isinstance(first := schema.get("items"), list):
        return
    rest = schema.pop("additionalItems", True)
    if rest is False:
        schema.setdefault("maxItems", len(first))
    if first:
        schema["prefixItems"] = first
    schema["items"] = rest if isinstance(rest, dict) else {}  # OpenAI wants one for each array.


def _bounds(schema: JsonObject) -> None:
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _dependencies(schema: JsonObject) -> None:
    if isinstance(schema.get("dependencies"), dict):
        for name, needs in schema.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            if isinstance(others := schema.get(keyword, {}), dict):
                schema[keyword] = others | {name: needs}


def _required(schema: JsonObject) -> None:
    """Moves draft 3's `required: true` from each property to its object."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    properties, listed = schema.get("properties"), schema.get("required", [])
    if isinstance(properties, dict) and isinstance(listed, list):
        flags = {
            n: each.get("required") for n, each in properties.items() if isinstance(each, dict)
        }
        if added := [name for name, flag in flags.items() if flag is True and name not in listed]:
            schema["required"] = [*listed, *added]


def _moved(reference: str, root: JsonObject) -> str:
    """Returns a pointer that follows the keywords that were renamed on its way."""
    place: Any = root
    parts = reference.split("/")
    for index, part in enumerate(parts[1:], 1):
        if isinstance(place, dict):
            if isinstance(place.get("items"), list):
                parts[index] = {"items": "prefixItems", "additionalItems": "items"}.get(part, part)
            place = place.get(part.replace("~1", "/").replace("~0", "~"))
        elif isinstance(place, list) and part.isdecimal() and int(part) < len(place):
            place = place[int(part)]
        else:
            break
    return "/".join(parts)
