"""Converts between places in a text and LSP's URIs, lines and columns."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias
from urllib.parse import unquote_to_bytes, urlsplit

from pi_rpc.types.wire_text import real_name

PositionEncoding: TypeAlias = Literal["utf-8", "utf-16", "utf-32"]


def path_of(uri: str) -> Path | None:
    """Returns the file that a URI names, or `None` if it is not on this machine."""
    try:
        parts = urlsplit(uri, allow_fragments=False)
        # Editors differ in what they escape, and a bare ? or # is more likely part of the name.
        name = unquote_to_bytes(parts.path + "".join(uri.partition("?")[1:]))
    except ValueError:
        return None
    is_local = parts.scheme == "file" and parts.netloc in ("", "localhost")
    is_valid = name.startswith(b"/") and b"\0" not in name
    return Path(real_name(os.fsdecode(name))) if is_local and is_valid else None


def split_lines(text: str) -> list[str]:
    """Splits a text into lines that keep their ends. The last has none, so it may be empty."""
    lines = io.StringIO(text, newline="").readlines()  # `splitlines` also splits at a form feed.
    return lines if text[-1:] not in "\r\n" else [*lines, ""]


def with_lf(text: str) -> str:
    """Returns the text with every line end made a line feed."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def count_units(text: str, encoding: PositionEncoding) -> int:
    if encoding == "utf-32" or text.isascii():
        return len(text)
    if encoding == "utf-8":
        return len(text.encode("utf-8", "surrogatepass"))
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def index_in_line(line: str, column: int, encoding: PositionEncoding) -> int:
    """Returns the index of a column.

    A column past the line's end means its end. One inside a character is a `ValueError`.
    """
    content = line.rstrip("\r\n")
    if encoding == "utf-32" or content.isascii():
        return min(column, len(content))
    codec, width = ("utf-8", 1) if encoding == "utf-8" else ("utf-16-le", 2)
    with suppress(UnicodeDecodeError):
        data = content.encode(codec, "surrogatepass")[: column * width]
        if content.startswith(before := data.decode(codec, "surrogatepass")):
            return len(before)
    raise ValueError(f"column {column} is inside a character, counting in {encoding}")
