"""Rewrites a tool's JSON schema into the part of the language that Gemini takes.

One schema that it refuses fails every request, and MCP servers write all kinds. The result allows
at least what the original does, and calls are checked against the original.
"""

from pi_rpc.providers.request_body import input_schema
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.schema_references import follow_reference

_LEFT_OUT = ("$schema", "$id", "$anchor", "$comment", "$ref", "$defs", "definitions")
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas")
_HOLD_SCHEMAS = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
# Definitions that each use the next one twice would double the schema at every step.
_MAX_NODES = 2000
_MAX_NESTED_REFERENCES = 16


def gemini_schema(schema: JsonObject) -> JsonObject:
    """Returns the schema with its references written out, and with `enum` in place of `const`.

    Gemini refuses a reference that loops, that has other keywords beside it or that it cannot
    find, and it ignores `const`.
    """
    return input_schema(_Rewriter(schema).rewrite(schema, followed=("#",)))


class _Rewriter:
    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._nodes = 0

    def rewrite(self, schema: JsonObject, followed: tuple[str, ...]) -> JsonObject:
        self._nodes += 1
        reference = schema.get("$ref")
        result = self._expand(reference, followed) if isinstance(reference, str) else {}
        for key, value in schema.items():
            if key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                named = {name: self._within(each, followed) for name, each in value.items()}
                result[key] = result.get(key, {}) | named
            elif key in _HOLD_SCHEMAS:
                result[key] = self._within(value, followed)
            elif key == "const" and type(value) in (str, int, float):
                result["enum"] = [value]
            elif key not in _LEFT_OUT and key not in _HOLD_NAMED_SCHEMAS:
                result[key] = value
        return result

    def _within(self, value: object, followed: tuple[str, ...]) -> object:
        if isinstance(value, list):
            return [self._within(item, followed) for item in value]
        return self.rewrite(value, followed) if isinstance(value, dict) else value

    def _expand(self, reference: str, followed: tuple[str, ...]) -> JsonObject:
        """Returns what a reference points to, or only its type where the schema must end."""
        target = follow_reference(self._root, reference)
        is_spent = self._nodes > _MAX_NODES or len(followed) > _MAX_NESTED_REFERENCES
        if reference in followed or is_spent:
            return {key: target[key] for key in ("type", "description") if key in target}
        return self.rewrite(target, (*followed, reference))
