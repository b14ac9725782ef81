"""Encodes and decodes JSON quickly, and without losing lone surrogates."""

import json
import re
from typing import Any, NoReturn, TypeAlias

import jiter
import pydantic_core

JsonObject: TypeAlias = dict[str, Any]
JsonSchema: TypeAlias = JsonObject | bool

_SURROGATE = re.compile("[\ud800-\udfff]")


class NestingError(ValueError):
    """The JSON is nested too deeply to be parsed."""


def encode_json(value: object) -> bytes:
    """Returns compact UTF-8 JSON. It escapes lone surrogates, and writes NaN as null."""
    try:
        return pydantic_core.to_json(value, inf_nan_mode="null")
    except pydantic_core.PydanticSerializationError:
        # The round trip is the standard library's only way to turn NaN into null.
        finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
        text = json.dumps(finite, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace")


def decode_json(data: bytes | str) -> Any:
    """Parses JSON, or raises `ValueError`."""
    try:
        # pydantic has the same parser inside, but takes a third longer with it.
        encoded = data.encode() if isinstance(data, str) else data
        return jiter.from_json(encoded, allow_inf_nan=False)
    except ValueError:
        # The fast parser refuses lone surrogates, which JavaScript writes for a cut emoji.
        text = data if isinstance(data, str) else data.decode("utf-8")
        try:
            return json.loads(text, parse_constant=_refuse_constant)
        except RecursionError:
            raise NestingError("the JSON is nested too deeply") from None


def as_json(value: object) -> Any:
    """Returns the value as it would read back from a file, or raises `ValueError`."""
    try:
        return decode_json(encode_json(value))
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def whole_number(value: object) -> object:
    """Accepts `2e4` for `20000`, since JSON has one kind of number."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_too_deep(value: object, max_depth: int) -> bool:
    """Returns whether parsed JSON has more levels of arrays and objects than that."""
    level: list[Any] = [value]
    for _ in range(max_depth + 1):
        level = [each for each in level if isinstance(each, dict | list)]
        if not level:
            return False
        level = [
            child for each in level for child in (each.values() if isinstance(each, dict) else each)
        ]
    return True


def without_surrogates(text: str) -> str:
    """Returns the text as UTF-8 can hold it: each lone surrogate becomes U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    # Going through UTF-16 rejoins a pair whose halves arrived in different chunks.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")
