"""Prints text, tables and session trees in a terminal, where a model's text must stay text."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from pi_rpc.store.tree import TreeNode
from pi_rpc.types.jsonio import encode_json
from pi_rpc.types.wire_text import as_valid_unicode

COMPLAINT = "pi-rpc: "
STOPPED_BY = 128  # Plus the signal's number, as in a shell.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Spells out each control character, so that none can move the cursor or hide anything."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return plain(" ".join(text.split()))


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def console(*, plain: bool = False) -> Console:
    """Returns a console that reads no markup in strings. With `plain`, it uses no colours."""
    return Console(
        markup=False, emoji=False, highlight=False, color_system=None if plain else "auto"
    )


def complain(message: str) -> None:
    """Prints a warning or an error to standard error, after the program's name."""
    print(f"{COMPLAINT}{plain(message)}", file=sys.stderr)


def print_stderr(text: str) -> None:
    """Passes on what a server wrote to its standard error."""
    print(plain(text), end="", file=sys.stderr)


def read_line() -> bytes:
    # Unbuffered, since a thread that is left inside a buffer's lock makes Python abort at exit.
    with open(0, "rb", buffering=0, closefd=False) as stdin:
        return stdin.readline()


def print_json(value: object) -> None:
    sys.stdout.buffer.write(as_valid_unicode(encode_json(value)) + b"\n")
    sys.stdout.buffer.flush()


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints one line for each row. Only the last column is cut, so that ids can be copied."""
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


def prompt_tree(nodes: list[TreeNode], leaf_id: str | None) -> Iterator[tuple[str, TreeNode]]:
    """Yields the prompts, the branch summaries and the leaf, each with its tree lines."""
    children: dict[str | None, list[TreeNode]] = defaultdict(list)
    for node in nodes:
        children[node.parent_id].append(node)
    waiting = _fanned(children[None], "", "")
    while waiting:
        node, first, rest = waiting.pop()
        if node.role == "user" or node.type == "branch_summary" or node.id == leaf_id:
            yield first, node
            first = rest
        waiting += _fanned(children[node.id], first, rest)


def _fanned(nodes: list[TreeNode], first: str, rest: str) -> list[tuple[TreeNode, str, str]]:
    """Returns siblings with their tree lines, in reverse order. Only a fork indents them."""
    if len(nodes) < 2:
        return [(node, first, rest) for node in nodes]
    earlier = [(node, rest + "├─ ", rest + "│  ") for node in reversed(nodes[:-1])]
    return [(nodes[-1], rest + "└─ ", rest + "   "), *earlier]
