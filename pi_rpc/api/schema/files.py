"""JSON Schemas of the lines and files that other programs read and write."""

from typing import Any

from pi_rpc.api.schema.generator import define
from pi_rpc.types.entries import Entry, SessionHeader
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import Message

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
