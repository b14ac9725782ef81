"""Tool parameters in the form that both APIs take: an object, with no combinator at its root."""

from pi_rpc.types.jsonio import JsonObject

_COMBINATORS = ("allOf", "anyOf", "oneOf")


def input_schema(schema: JsonObject) -> JsonObject:
    """A schema that allows at least what `schema` does. Calls are checked against the original."""
    return {"properties": {}, **_flatten(schema, schema, followed=("#",)), "type": "object"}


def _flatten(schema: object, root: JsonObject, followed: tuple[str, ...]) -> JsonObject:
    if not isinstance(schema, dict):
        return {}
    flat = {key: value for key, value in schema.items() if key not in (*_COMBINATORS, "$ref")}
    if (reference := schema.get("$ref")) and reference not in followed:
        flat = _flatten(_follow(reference, root), root, (*followed, reference)) | flat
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


def _follow(reference: object, root: JsonObject) -> object:
    target: object = root
    for key in str(reference).split("/")[1:]:
        target = target.get(key) if isinstance(target, dict) else None
    return target
