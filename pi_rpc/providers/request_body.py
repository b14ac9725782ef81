"""Makes the parts of a request's body that every API needs: JSON, cache marks and tool schemas."""

from collections.abc import Sequence

from pi_rpc.types.jsonio import JsonObject, decode_json, encode_json, without_surrogates
from pi_rpc.types.schema_references import follow_reference

_CHUNK_END = b"}]}"
"""These bytes close the last block, its list and its message."""
_COMBINATORS = ("allOf", "anyOf", "oneOf")


def provider_json(value: object) -> bytes:
    """Returns JSON without lone surrogates, which providers refuse even as escapes."""
    encoded = encode_json(value)
    return encode_json(_scrub(decode_json(encoded))) if b"\\ud" in encoded else encoded


def _scrub(value: object) -> object:
    if isinstance(value, str):
        return without_surrogates(value)
    if isinstance(value, list):
        return [_scrub(item) for item in value]
    if isinstance(value, dict):
        return {without_surrogates(key): _scrub(item) for key, item in value.items()}
    return value


def with_cache_marks(
    chunks: Sequence[bytes], mark: JsonObject, *, unless_ending: tuple[bytes, ...] = ()
) -> list[bytes]:
    """Returns the chunks with the cache mark, if any, on the last block of each of the last two.

    The mark before the last is where the previous request ended. The cache looks only 20 blocks
    back from a mark, so after a long turn the last alone would miss it.
    """
    if not mark:
        return list(chunks)
    marked_end = b"," + encode_json(mark)[1:-1] + _CHUNK_END
    last = (
        chunk if chunk.endswith(unless_ending) else chunk.removesuffix(_CHUNK_END) + marked_end
        for chunk in chunks[-2:]
    )
    return [*chunks[:-2], *last]


def join_body(
    head: JsonObject, chunks: Sequence[bytes], tail: JsonObject, key: bytes = b"messages"
) -> bytes:
    """Returns one JSON object with the chunks as a list under `key`. No argument may be empty."""
    pieces = list(chunks)
    pieces[0] = provider_json(head).removesuffix(b"}") + b',"%s":[' % key + pieces[0]
    pieces[-1] += b"]"
    return b",".join([*pieces, provider_json(tail).removeprefix(b"{")])


def input_schema(schema: JsonObject) -> JsonObject:
    """Returns a tool's schema as the APIs take it: an object with no combinator at its root.

    It allows at least what `schema` does, and calls are checked against the original.
    """
    return {"properties": {}, **_flatten(schema, schema, followed=("#",)), "type": "object"}


def _flatten(schema: object, root: JsonObject, followed: tuple[str, ...]) -> JsonObject:
    if not isinstance(schema, dict):
        return {}
    flat = {key: value for key, value in schema.items() if key not in (*_COMBINATORS, "$ref")}
    if (reference := schema.get("$ref")) and reference not in followed:
        flat = _flatten(follow_reference(root, str(reference)), root, (*followed, reference)) | flat
    for combinator in _COMBINATORS:
        branches = schema.get(combinator)
        if branches and isinstance(branches, list):
            parts = [_flatten(branch, root, followed) for branch in branches]
            _merge(flat, parts, all_apply=combinator == "allOf")
    return flat


def _merge(flat: JsonObject, parts: list[JsonObject], *, all_apply: bool) -> None:
    choices: dict[str, list[object]] = {}
    for part in parts:
        for name, choice in part.get("properties", {}).items():
            if choice not in choices.setdefault(name, []):
                choices[name].append(choice)
    joiner = "allOf" if all_apply else "anyOf"
    merged = {name: each[0] if len(each) == 1 else {joiner: each} for name, each in choices.items()}
    flat["properties"] = merged | flat.get("properties", {})

    demands = [part.get("required", []) for part in parts]
    required = [
        name
        for demand in demands
        for name in demand
        if all_apply or all(name in other for other in demands)
    ]
    if required:
        flat["required"] = list(dict.fromkeys([*flat.get("required", []), *required]))
