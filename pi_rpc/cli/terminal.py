"""Showing a model's or a file's text in a terminal, where it must stay text."""

import re
import sys
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from pi_rpc.types.jsonio import encode_json

COMPLAINT = "pi-rpc: "
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """With each control character spelt out, so that none can move the cursor or hide anything."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return plain(" ".join(text.split()))


def console(*, plain: bool = False) -> Console:
    """One that reads no markup in strings, and with `plain` gives no colours even in a terminal."""
    return Console(
        markup=False, emoji=False, highlight=False, color_system=None if plain else "auto"
    )


def complain(message: str) -> None:
    print(f"{COMPLAINT}{plain(message)}", file=sys.stderr)


def print_json(value: object) -> None:
    sys.stdout.buffer.write(encode_json(value) + b"\n")
    sys.stdout.buffer.flush()


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """One line to a row. Only the last column is ever cut, so that ids can be copied."""
    cells = [[one_line(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(cell_len(row[column]) for row in cells) for column in range(len(headings) - 1)]
    output = console()
    room = max(output.width - sum(widths) - 2 * len(widths), 24) if output.is_terminal else 200
    for number, (*leading, last) in enumerate(cells):
        line = Text(last)
        line.truncate(room, overflow="ellipsis")
        padded = "".join(
            set_cell_size(cell, size + 2) for cell, size in zip(leading, widths, strict=True)
        )
        output.print(Text(padded) + line, style="" if number else "bold", soft_wrap=True)
