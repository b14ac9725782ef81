"""Follows a `$ref` within a JSON Schema. The `referencing` package is too slow to import for it."""

from urllib.parse import unquote

from pi_rpc.types.jsonio import JsonObject


def follow_reference(root: JsonObject, reference: str) -> JsonObject:
    """Returns the schema that a pointer such as `#/$defs/a` leads to, or else an empty one."""
    start, *steps = unquote(reference).split("/")
    target: object = root if start == "#" else None
    for step in steps:
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        key = step.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, dict) else None
    return target if isinstance(target, dict) else {}
