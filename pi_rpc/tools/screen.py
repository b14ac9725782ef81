"""Turns a command's output into the text that a terminal would show.

Only the last rows can be redrawn, and only so much of each, so every byte has a bounded cost.
A terminal emulator such as pyte keeps a cell for each character, and is far too slow for a flood.
"""

import re

_ROWS = 100
_COLUMNS = 4096
_FURTHEST_JUMP = 300  # Programs ask for column 9999 to mean the right edge.

_CONTROL_SEQUENCE = r"\[[0-?]{0,64}[ -/]{0,8}"
_CONTROL_STRING = r"[\]PX^_][^\x07\x1b\n]{0,4096}"
_MOVE = r"\[[0-9;]{0,16}[A-HJKfsu]|[78Mc]"
_DECORATION = re.compile(
    rf"\x1b(?!{_MOVE})"
    rf"(?:{_CONTROL_SEQUENCE}[@-~]|{_CONTROL_STRING}(?:\x07|\x1b\\)|[ -/]{{0,8}}[0-~])?"
)
_UNFINISHED_ESCAPE = re.compile(
    rf"\x1b(?:{_CONTROL_SEQUENCE}|{_CONTROL_STRING}\x1b?|[ -/]{{0,8}})\Z"
)
_LONGEST_ESCAPE = 4100
_ESCAPED_MOVE = re.compile(rf"\x1b(?:{_MOVE})")
_ANY_MOVE = re.compile(rf"(\r|\x08|\x1b(?:{_MOVE}))")


class EscapeFilter:
    """Drops colours, titles and bells, and keeps whole the codes that move the cursor or erase."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, text: str) -> str:
        text, self._held = self._held + text, ""
        if "\x1b" in text:
            if unfinished := _UNFINISHED_ESCAPE.search(text, max(len(text) - _LONGEST_ESCAPE, 0)):
                text, self._held = text[: unfinished.start()], unfinished[0]
            text = _DECORATION.sub("", text)
        return text.replace("\x07", "").replace("\x0e", "").replace("\x0f", "")


def without_escapes(filtered: str) -> str:
    """Removes the escape codes that an `EscapeFilter` kept."""
    return _ESCAPED_MOVE.sub("", filtered) if "\x1b" in filtered else filtered


class TerminalScreen:
    """Draws filtered output. Text is settled once it is out of the cursor's reach."""

    def __init__(self) -> None:
        self._rows = [""]
        self._row = self._column = 0
        self._saved = 0, 0
        self._is_page = False
        self._settled: list[str] = []

    def feed(self, filtered: str) -> str:
        """Returns the text that has newly settled."""
        if "\r" in filtered:
            filtered = filtered.replace("\r\n", "\n")
        has_moves = "\r" in filtered or "\x08" in filtered or "\x1b" in filtered
        first, *rest = _ANY_MOVE.split(filtered) if has_moves else [filtered]
        self._write(first)
        for move, text in zip(rest[::2], rest[1::2], strict=True):
            if move == "\r":
                self._column = 0
            else:
                self._move(move)
            if text:
                self._write(text)
        return self._take_settled()

    def settle(self) -> str:
        """Settles the rows above the cursor, and returns them."""
        self._scroll(self._row)
        return self._take_settled()

    @property
    def unsettled(self) -> str:
        """The text that may yet be redrawn."""
        to_cursor, below = self._rows[: self._row + 1], self._rows[self._row + 1 :]
        rest = "\n".join(below).rstrip("\n")
        return "\n".join([*to_cursor, rest, ""] if rest else to_cursor)

    def _take_settled(self) -> str:
        settled, self._settled = "".join(self._settled), []
        return settled

    def _write(self, text: str) -> None:
        line, has_more, rest = text.partition("\n")
        self._put(line)
        if not has_more:
            return
        rows = self._rows
        while self._row < len(rows) - 1:
            line, has_more, rest = rest.partition("\n")
            self._row, self._column = self._row + 1, 0
            self._put(line)
            if not has_more:
                return
        # The first of these may hold many lines, and then scrolls off at once.
        *whole, line = rest.rsplit("\n", _ROWS)
        rows += [*whole, ""]
        self._row, self._column = len(rows) - 1, 0
        if len(rows) > _ROWS:
            self._scroll(len(rows) - _ROWS)
        if len(rest) > _COLUMNS and max(map(len, rows)) > _COLUMNS:
            self._scroll(self._row)
        self._put(line)

    def _put(self, text: str) -> None:
        if not text:
            return
        old, start = self._rows[self._row], self._column
        self._column = end = start + len(text)
        self._rows[self._row] = new = old[:start].ljust(start) + text + old[end:]
        if len(new) > _COLUMNS:  # It wraps, and a carriage return no longer reaches its start.
            self._scroll(self._row)
            self._settled.append(new)
            self._rows[0], self._column = "", 0

    def _scroll(self, count: int) -> None:
        if count:
            self._settled += "\n".join(self._rows[:count]), "\n"
            del self._rows[:count]
            self._row -= count
            self._saved = self._saved[0] - count, self._saved[1]

    def _move(self, code: str) -> None:
        kind, row, column = code[-1], self._row, self._column
        first, _, second = code[2:-1].partition(";")
        number = int(first or 0)
        count = number or 1
        if kind == "K":
            self._erase_in_row(number)
        elif kind in "AM":
            self._row = max(row - count, 0)
        elif kind in "D\x08":
            self._column = max(column - count, 0)
        elif kind in "BEF":
            self._go(row - count if kind == "F" else row + count, column if kind == "B" else 0)
        elif kind in "CG":
            self._go(row, column + count if kind == "C" else count - 1)
        elif kind in "Hf":
            self._start_page()
            self._go(count - 1, int(second.partition(";")[0] or 1) - 1)
        elif kind in "7s":
            self._saved = row, column
        elif kind in "8u":
            self._go(*self._saved)
        elif kind == "J" and number == 0:
            self._erase_in_row(0)
            del self._rows[row + 1 :]
        elif kind == "c" or number == 2:
            self._start_page()
            self._rows[:], self._row, self._column = [""], 0, 0

    def _go(self, row: int, column: int) -> None:
        self._row = min(max(row, 0), _ROWS - 1)
        self._rows += [""] * (self._row + 1 - len(self._rows))
        self._column = min(max(column, 0), max(len(self._rows[self._row]), _FURTHEST_JUMP))

    def _erase_in_row(self, part: int) -> None:
        old, column = self._rows[self._row], self._column
        after = old[column + 1 :] if part == 1 else ""
        self._rows[self._row] = after.rjust(len(old)) if after else old[:column] * (part == 0)

    def _start_page(self) -> None:
        """Keeps what came before a program first took the whole screen, as scrollback does."""
        if not self._is_page:
            self._is_page = True
            if earlier := self.unsettled:
                self._settled.append(earlier.removesuffix("\n") + "\n")
            self._rows[:], self._row, self._column = [""], 0, 0
