"""Makes JSON Schemas of our types and files, with every field described."""

import ast
import inspect
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise
from typing import Any, Literal

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from pi_rpc.api.params import Params
from pi_rpc.extensions.hook_table import Answer
from pi_rpc.types.entries import Entry, SessionHeader
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import Message
from pi_rpc.types.permission_rules import PermissionRules
from pi_rpc.types.records import Record

_MODE: Literal["validation"] = "validation"
# A union has no docstring of its own.
_UNIONS = {
    "ApproveResponse": "The user's decision, now or later.",
    "AssistantMessageEvent": "A piece of a reply, told apart by `type`.",
    "DialogResponse": "The user's answer, now or later.",
    "Entry": "A node of the session tree. Files from other programs may hold other kinds.",
    "Event": "Something that happened in a session, told apart by `type`.",
    "Message": "A message, told apart by `role`.",
}


def define(types: Mapping[str, Any], prefix: str) -> dict[str, JsonObject]:
    """Returns a schema for each of these types and of those that they use, by name.

    A union that is among them is referred to by its name wherever it occurs.
    """
    roots, shared = TypeAdapter.json_schemas(
        [(name, _MODE, TypeAdapter(each)) for name, each in types.items()],
        ref_template=prefix + "{model}",
        schema_generator=_Generator,
    )
    unions = {
        name: {"description": _UNIONS.get(name, "One of these."), **schema}
        for (name, _), schema in roots.items()
        if "anyOf" in schema
    }
    references = [(schema["anyOf"], prefix + name) for name, schema in unions.items()]
    definitions = {name: _naming(schema, references) for name, schema in shared["$defs"].items()}
    return dict(sorted((definitions | unions).items()))


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described, cls = super().model_schema(schema), schema["cls"]
        names = dict(zip(described["properties"], cls.model_fields, strict=True))
        _describe(described, cls, names)
        if issubclass(cls, Record):
            optional = [
                key for key, name in names.items() if cls.model_fields[name].default is None
            ]
            for key in optional:
                described["properties"][key] = _never_null(described["properties"][key])
            # What we send is whole, defaults included. Rules go both ways.
            if not issubclass(cls, Params | Answer | PermissionRules):
                described["required"] = [key for key in names if key not in optional]
        return described

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        return _describe(super().typed_dict_schema(schema), schema["cls"], {})

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value  # Fields read best in the order in which they were declared.


def _describe(schema: JsonObject, cls: type, names: Mapping[str, str]) -> JsonObject:
    """Adds descriptions. `names` has each field's name in Python, under its key in JSON."""
    schema.setdefault("description", _tidy(cls.__doc__ or ""))
    for key, field in schema["properties"].items():
        documented = (_docstrings(base).get(names.get(key, key)) for base in _lineage(cls))
        text = next(filter(None, documented), None)
        if "const" in field:
            text = f"Always `{field['const']}`."
        if text:
            field.setdefault("description", _tidy(text))
    return schema


def _never_null(field: JsonObject) -> JsonObject:
    """Takes null out of an optional field, since such a field is left out instead."""
    rest = {key: value for key, value in field.items() if key not in ("anyOf", "default")}
    choices = [choice for choice in field.get("anyOf", [{}]) if choice != {"type": "null"}]
    return {**choices[0], **rest} if len(choices) == 1 else {"anyOf": choices, **rest}


def _naming(schema: Any, unions: list[tuple[list[JsonObject], str]]) -> Any:
    if isinstance(schema, list):
        return [_naming(item, unions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    for choices, reference in unions:
        if schema.get("anyOf") == choices:
            rest = {key: value for key, value in schema.items() if key != "anyOf"}
            # In draft 7, which OpenRPC uses, a reference voids the constraints beside it.
            named = {"$ref": reference}
            return {"allOf": [named], **rest} if "properties" in rest else {**named, **rest}
    return {key: _naming(value, unions) for key, value in schema.items()}


def _lineage(cls: type) -> Iterator[type]:
    """Yields the class and its bases, which a TypedDict keeps apart from its real ones."""
    yield cls
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if isinstance(base, type) and base.__module__.startswith("pi_rpc."):
            yield from _lineage(base)


def _docstrings(cls: type) -> dict[str, str]:
    return _module_docstrings(cls.__module__).get(cls.__name__, {})


@cache
def _module_docstrings(module: str) -> dict[str, dict[str, str]]:
    """Returns the string under each field. pydantic would read these at every start-up."""
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {
        node.name: {
            ast.unparse(field.target): str(below.value.value)
            for field, below in pairwise(node.body)
            if isinstance(field, ast.AnnAssign)
            and isinstance(below, ast.Expr)
            and isinstance(below.value, ast.Constant)
        }
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    }


def _tidy(text: str) -> str:
    return " ".join(text.split())


STORED_TYPES = {"Message": Message, "Entry": Entry}

_DEFINITIONS = "#/$defs/"


def file_schema(title: str, root: Any, **named: Any) -> JsonObject:
    definitions = define({"_root": root, **named}, _DEFINITIONS)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": title,
        **(definitions.pop("_root", {}) or {"$ref": _DEFINITIONS + root.__name__}),
        "$defs": definitions,
    }


def session_line_schema() -> JsonObject:
    title = "A line of a session file, as pi-rpc writes it. Other programs add other kinds."
    return file_schema(title, SessionHeader | Entry, Message=Message)
