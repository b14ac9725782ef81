"""Prints the chat's finished output to the scrollback, and keeps what it leaves folded."""

import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from pi_rpc.cli.chat import markdown
from pi_rpc.cli.chat.links import link_to, with_links
from pi_rpc.cli.terminal import console, counted, one_line, plain
from pi_rpc.tools import screen as terminal_output
from pi_rpc.types.tools import Location

_OUTPUT_LINES = 6
_OUTPUT_COLUMNS = 200
_KEPT_FOLDS = 500
_COLOURING_SECONDS = 0.1
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@dataclass(frozen=True)
class FoldedText:
    title: str
    text: str
    is_markdown: bool = False


class Screen:
    """Prints all text through `plain`, since it may come from a model, a file or a command."""

    def __init__(self, *, interactive: bool) -> None:
        self.interactive = interactive
        self.failed = False
        self.cwd = Path("/")
        """Relative paths are read from this, the session's directory."""
        self.console = console(plain=not interactive)
        self._folds: dict[int, FoldedText] = {}
        self._last_fold = self._next_to_unfold = 0
        self._burst_seconds = self._last_drawn = 0.0

    def say(self, text: str = "", style: str = "") -> None:
        look = self.console.get_style(style) if style else None
        self._print_linked([Segment(plain(text), look), Segment.line()])

    def tell(self, text: str, style: str = "") -> None:
        """Prints prose wrapped between words, since a terminal would break it inside them."""
        self.console.print(Text(plain(text), style), soft_wrap=not self.interactive)

    def fail(self, message: str) -> None:
        self.failed = True
        self.tell(message, "red")

    def table(self, rows: list[tuple[str, str]]) -> None:
        grid = Table.grid(padding=(0, 2))
        for row in rows:
            grid.add_row(*(Text(one_line(cell)) for cell in row))
        self.console.print(grid)

    def patch(self, patch: str) -> None:
        lines = plain(patch).removesuffix("\n").split("\n")
        coloured = (Text(line, _DIFF_STYLES.get(line[:1], "")) for line in lines)
        self.console.print(Text("\n").join(coloured), soft_wrap=True)

    def call(self, title: str, note: str, style: str, place: Location | None) -> None:
        """Prints a tool call's line, which links to the file that the call touched."""
        line = Text.assemble((f"● {one_line(title)}", style), (f" ({note})" if note else "", "dim"))
        if place and Path(place.path).is_absolute():
            line.stylize(link_to(place.path, place.line), 2, 2 + len(one_line(title)))
        self.console.print(line, soft_wrap=True)

    def prose(self, text: str, *, ends_block: bool = True) -> None:
        if not text.strip():
            return
        if not self.interactive:
            self.say(text)
            return
        # Keys wait while code is coloured, so the rest of a long burst goes without.
        now = time.monotonic()
        if now - self._last_drawn > _COLOURING_SECONDS:
            self._burst_seconds = 0.0
        colour = self._burst_seconds < _COLOURING_SECONDS
        self._print_linked(markdown.render(text, self.console, colour_code=colour))
        if ends_block:
            self.console.line()
        self._last_drawn = time.monotonic()
        self._burst_seconds += self._last_drawn - now

    def output(self, title: str, text: str, *, before: str = "") -> None:
        """Prints the end of a tool's output. The rest is folded, with all of `before`."""
        lines = as_drawn(text).strip("\n").rstrip().split("\n")
        whole = [*as_drawn(before).splitlines(), *lines]
        shown = [_cut(line) for line in lines[-_OUTPUT_LINES:]]
        if shown != whole:
            hidden = len(whole) - len(shown)
            what = counted(hidden, "earlier line") if hidden else "long lines"
            command = self._fold(FoldedText(title, "\n".join(whole)))
            shown.insert(0, f"({what}: {command})")
        self.say("\n".join(f"  {line}" for line in shown), "dim")

    def folded(self, title: str, text: str) -> None:
        """Prints one line in place of some Markdown."""
        self.say(f"{title} ({self._fold(FoldedText(title, text, is_markdown=True))})", "dim")

    def unfold(self, number: int | None = None) -> bool:
        """Prints a fold, and returns whether there is one. By default it goes from the last up."""
        if number is None:
            number = self._next_to_unfold or self._last_fold
        if not (fold := self._folds.get(number)):
            return False
        self._next_to_unfold = number - 1 if number - 1 in self._folds else 0
        self.say(f"── {number}: {one_line(fold.title)}", "bold")
        if fold.is_markdown:
            self.prose(fold.text)
        else:
            self.say(fold.text)
        return True

    def send_to_terminal(self, code: str) -> None:
        """Writes a control code of our own, such as the bell."""
        sys.stdout.write(code)
        sys.stdout.flush()

    def _fold(self, fold: FoldedText) -> str:
        self._last_fold, self._next_to_unfold = self._last_fold + 1, 0
        self._folds[self._last_fold] = fold
        self._folds.pop(self._last_fold - _KEPT_FOLDS, None)
        return f"/show {self._last_fold}"

    def _print_linked(self, segments: Iterable[Segment]) -> None:
        linked = with_links(segments, self.cwd) if self.interactive else segments
        self.console.print(Segments(linked), crop=False)


def as_drawn(output: str) -> str:
    """Returns a command's output as a terminal would show it, with no escape codes."""
    screen = terminal_output.TerminalScreen()
    return screen.feed(terminal_output.EscapeFilter().feed(output)) + screen.unsettled


def duration(seconds: float) -> str:
    minutes, rest = divmod(max(int(seconds), 0), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _cut(line: str) -> str:
    return line if len(line) <= _OUTPUT_COLUMNS else f"{line[:_OUTPUT_COLUMNS]}…"
