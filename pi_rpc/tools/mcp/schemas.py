"""Checks the schemas of MCP tools. One that a provider refuses would fail every request."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, Schema

from pi_rpc.tools.mcp.old_drafts import as_2020_12
from pi_rpc.tools.redacting import with_strings_cleaned
from pi_rpc.types.jsonio import JsonObject, encode_json, without_surrogates
from pi_rpc.workspace.redaction import redact

_MAX_SCHEMA_BYTES = 64 * 1024
_MAX_DESCRIPTION_CHARS = 4096
_MAX_QUOTED_CHARS = 100
_PARAMETER_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
# It has no format checker, since a pattern need only be valid where the server runs.
_METASCHEMA = Draft202012Validator(Draft202012Validator.META_SCHEMA)


@dataclass(frozen=True)
class McpToolListing:
    """Holds a tool as its server lists it."""

    name: str
    description: str
    parameters: JsonObject
    defect: str | None = None
    """If the model cannot be given the tool, this says why."""
    is_declarable: bool = True
    """If false, providers refuse one of its parameter names, so only a search can offer it."""


def read_tools(listed: Iterable[object], secrets: Collection[str] = ()) -> list[McpToolListing]:
    """Returns a server's tools, with any token hidden that it put in a description or a schema."""
    hide = partial(redact, secrets=secrets)
    return [_read_tool(each if isinstance(each, dict) else {}, hide) for each in listed]


def _read_tool(tool: JsonObject, hide: Callable[[str], str]) -> McpToolListing:
    name, schema = tool.get("name"), tool.get("inputSchema") or {}
    if not isinstance(name, str) or not name.strip() or without_surrogates(name) != name:
        return McpToolListing("", "", {}, "it has no usable name")
    if not isinstance(schema, dict):
        return McpToolListing(name, "", {}, "its schema is not an object")
    texts = (tool.get("description"), tool.get("title"), name)
    description = next(text for text in texts if isinstance(text, str) and text.strip())
    description = without_surrogates(hide(description)[:_MAX_DESCRIPTION_CHARS])
    execution = tool.get("execution")
    if isinstance(execution, dict) and execution.get("taskSupport") == "required":
        return McpToolListing(
            name, description, {}, "it runs only as a task, which is not supported"
        )
    try:
        schema = with_strings_cleaned(schema, hide)
        parameters = as_2020_12({"type": "object", "properties": {}} | schema)
        if defect := _defect(parameters):
            return McpToolListing(name, description, {}, defect)
    except (RecursionError, ValueError):
        defect = "its schema is nested too deeply, or has a malformed reference"
        return McpToolListing(name, description, {}, defect)
    is_declarable = all(map(_PARAMETER_NAME.fullmatch, _parameter_names(parameters)))
    return McpToolListing(name, description, parameters, is_declarable=is_declarable)


def _defect(schema: JsonObject) -> str | None:
    if len(encode_json(schema)) > _MAX_SCHEMA_BYTES:
        return f"its schema is larger than {_MAX_SCHEMA_BYTES >> 10} KB"
    if error := best_match(_METASCHEMA.iter_errors(schema)):
        return f"its schema is not valid JSON Schema 2020-12 at {_quoted(error.json_path)}"
    if schema["type"] != "object":
        return "its schema does not describe an object"
    root = DRAFT202012.create_resource(schema)
    resolver = Registry[Schema]().resolver_with_root(root)
    for reference in _references(root):
        try:
            if _METASCHEMA.is_valid(resolver.lookup(reference).contents):
                continue
        except (Unresolvable, TypeError):
            pass
        return f"its schema refers to {_quoted(reference)}, which is no schema inside it"
    return None


def _parameter_names(schema: Schema) -> Iterator[str]:
    """Yields the names, with those in branches, since a provider may want those merged."""
    if isinstance(schema, bool):
        return
    yield from schema.get("properties", {})
    for combinator in ("allOf", "anyOf", "oneOf"):
        for branch in schema.get(combinator, ()):
            yield from _parameter_names(branch)


def _references(resource: Resource[Schema]) -> set[str]:
    schema = resource.contents
    own = {schema["$ref"]} if isinstance(schema, dict) and "$ref" in schema else set()
    return own.union(*map(_references, resource.subresources()))


def _quoted(text: str) -> str:
    return repr(text[:_MAX_QUOTED_CHARS])
