"""Reading a provider's JSON, in which any field may be missing, null or of another type."""

from pi_rpc.types.jsonio import JsonObject


def object_at(fields: JsonObject, key: str) -> JsonObject:
    value = fields.get(key)
    return value if isinstance(value, dict) else {}


def text_at(fields: JsonObject, key: str) -> str:
    value = fields.get(key)
    return value if isinstance(value, str) else ""


def count_at(fields: JsonObject, key: str) -> int:
    value = fields.get(key)
    return value if isinstance(value, int) and value > 0 else 0


def objects_at(fields: JsonObject, key: str) -> list[JsonObject]:
    value = fields.get(key)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
