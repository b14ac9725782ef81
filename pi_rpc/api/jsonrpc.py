"""Reads and writes JSON-RPC messages."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from pi_rpc.types import errors
from pi_rpc.types.errors import InvalidRequestError, ParseError, PiRpcError, TooLargeError
from pi_rpc.types.jsonio import JsonObject, NestingError, decode_json, is_too_deep

MAX_DEPTH = 200
MAX_BATCH = 10_000

Id: TypeAlias = str | int | float | None

ERROR_CODES: dict[type[PiRpcError], int] = {
    kind: kind.code
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, PiRpcError) and kind is not PiRpcError
}


class Refusal(NamedTuple):
    """Stands for input that is answered with an error and goes no further."""

    error: PiRpcError
    id: Id = None


def parse_frame(frame: bytes) -> JsonObject | list[JsonObject | Refusal] | Refusal:
    try:
        value = decode_json(frame)
    except NestingError:
        return Refusal(too_deep())
    except ValueError as error:
        return Refusal(ParseError(f"The message is not JSON in UTF-8: {error}"))
    if isinstance(value, list) and len(value) > MAX_BATCH:
        # Two bytes of a batch can call for a whole error in the answer.
        return Refusal(TooLargeError(f"A batch may have at most {MAX_BATCH} messages.", MAX_BATCH))
    if frame.count(b"[") + frame.count(b"{") > MAX_DEPTH and is_too_deep(value, MAX_DEPTH):
        return Refusal(too_deep(), id_in(value))
    if isinstance(value, list) and value:
        return [_checked(item) for item in value]
    return _checked(value)


def response_to(
    id: Id, outcome: object, codes: Mapping[type[PiRpcError], int] = ERROR_CODES
) -> JsonObject:
    """Returns the response that carries a result or one of our errors."""
    if not isinstance(outcome, PiRpcError):
        return {"jsonrpc": "2.0", "id": id, "result": outcome}
    data = {"name": outcome.name(), **outcome.data}
    known = (codes[kind] for kind in type(outcome).__mro__ if kind in codes)
    code = next(known, codes[errors.InternalError])
    error = {"code": code, "message": outcome.message, "data": data}
    return {"jsonrpc": "2.0", "id": id, "error": error}


def _checked(value: object) -> JsonObject | Refusal:
    if not isinstance(value, dict):
        return Refusal(InvalidRequestError("A message must be an object, or a list of some."))
    if value.get("method") is None and ("result" in value or "error" in value):
        value.pop("method", None)
        return value  # A response is never answered, however odd: that could go on for ever.
    if value.get("jsonrpc") != "2.0":
        problem = '"jsonrpc" must be "2.0".'
    elif not isinstance(value.get("method"), str):
        problem = '"method" must be a string.'
    elif value.get("id") is not None and id_in(value) is None:
        problem = '"id" must be a string or a number.'
    elif not isinstance(value.get("params"), dict | list | None):
        problem = '"params" must be an object.'
    else:
        return value
    return Refusal(InvalidRequestError(problem), id_in(value))


def id_in(message: object, field: str = "id") -> Id:
    id = message.get(field) if isinstance(message, dict) else None
    return id if isinstance(id, str | int | float) and not isinstance(id, bool) else None


def too_deep() -> TooLargeError:
    return TooLargeError(f"A message may be nested at most {MAX_DEPTH} deep.", MAX_DEPTH)
