"""Makes the paths in a text into hyperlinks, which a terminal opens at a click."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from rich.segment import Segment
from rich.style import Style

_WORD = re.compile(
    r"(?<![\w~./%@+-])(?:file://)?(?P<path>[\w~./%@+-]*\w)(?:(?::|#L)(?P<line>\d{1,9}))?"
)
_MOST_LOOKUPS = 200


def link_to(path: str | Path, line: int | str | None = None) -> Style:
    return Style(link=Path(path).as_uri() + (f"#{line}" if line else ""))


def with_links(segments: Iterable[Segment], cwd: Path) -> Iterator[Segment]:
    """Links each `path` or `path:line` that names a file. A link always shows where it leads."""
    lookups = 0
    for segment in segments:
        text, style, done = segment.text, segment.style, 0
        for word in _WORD.finditer(text) if "." in text or "/" in text else ():
            name = word["path"]
            if lookups >= _MOST_LOOKUPS or not ("." in name or "/" in name):
                continue
            lookups += 1
            if path := file_named(unquote(name), cwd):
                yield Segment(text[done : word.start()], style)
                yield Segment(word[0], (style or Style()) + link_to(path, word["line"]))
                done = word.end()
        yield Segment(text[done:], style) if done else segment


def file_named(name: str, cwd: Path) -> Path | None:
    """Returns the file that a word names, if there is one. No word makes it raise."""
    if "\0" in name:
        return None
    path = cwd / os.path.expanduser(name)  # noqa: PTH111 - it never raises.
    return path if os.path.isfile(path) else None  # noqa: PTH113 - nor does this.
