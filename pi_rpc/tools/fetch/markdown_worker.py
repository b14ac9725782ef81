"""Converts HTML to Markdown in a process of its own, from JSON on stdin to JSON on stdout."""

import json
import re
import resource
import sys
from contextlib import suppress

from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

_MAX_CHARS = 5 * 1024 * 1024
# Icons, the "¶" beside a heading, and the line numbers beside code.
_CLUTTER = ["svg", "a.headerlink", "a.hash-link", "div.linenos", "span.linenos", "span.lnt"]
_CODE = re.compile(r"<pre\b(?:[^<]++|<(?!/?pre\b))*+</pre>", re.IGNORECASE)
_LINK_TAG = re.compile(r"</?a(?:\s[^>]*)?>", re.IGNORECASE)
_LINES_OF_CODE = r"<pre\b[^>]*>(?:[^<\n]++|<(?!br\b|/?pre\b))*+(?:\n|<br\b)"
_TABLE_PART = re.compile(
    rf"<(?P<tag>/?t(?:able|head|body|foot|r|d|h))(?P<rest>\s[^>]*)?>|(?={_LINES_OF_CODE})<",
    re.IGNORECASE,
)


def to_markdown(html: str, url: str) -> tuple[str, bool]:
    """Returns the Markdown, and whether that is all of the page."""
    options = ConversionOptions(
        base_url=url,
        br_in_tables=True,
        compact_tables=True,
        exclude_selectors=_CLUTTER,
        extract_metadata=False,
        hidden_content="reachable",  # Such as the code in a tab that is not the first.
        inline_data_media="alt_text_only",
        preprocessing=PreprocessingOptions(remove_forms=False),  # Some sites are one large form.
    )
    # A link in a code block would read as part of the code.
    html = _CODE.sub(lambda code: _LINK_TAG.sub("", code[0]), html)
    result = convert(_without_layout_tables(html), options)
    markdown = result.content or ""
    is_too_deep = any("depth" in each.message for each in result.warnings)
    return markdown[:_MAX_CHARS], len(markdown) <= _MAX_CHARS and not is_too_deep


def _without_layout_tables(html: str) -> str:
    """Undoes each table that holds lines of code or a table, since a Markdown cell is one line."""
    open_tables: list[int] = []
    table_of: dict[int, int] = {}  # Tables and their tags are known by their positions.
    undone: set[int] = set()
    for part in _TABLE_PART.finditer(html):
        tag = (part["tag"] or "pre").lower()
        if tag in ("table", "pre"):
            undone.update(open_tables[-1:])
        if tag == "table":
            open_tables.append(part.start())
        if open_tables and tag != "pre":
            table_of[part.start()] = open_tables.pop() if tag == "/table" else open_tables[-1]

    def rewrite(part: re.Match[str]) -> str:
        if table_of.get(part.start()) not in undone:
            return part[0]
        cell = f"</div><div{part['rest'] or ''}>"  # A cell's own end tag may be left out.
        tags = {"table": "<div>", "td": cell, "th": cell, "/table": "</div>"}
        return tags.get(part["tag"].lower(), "")

    return _TABLE_PART.sub(rewrite, html) if undone else html


def _main() -> None:
    request = json.load(sys.stdin.buffer)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # The limit may be lower already, and macOS has none.
        resource.setrlimit(resource.RLIMIT_AS, (request["memory"], request["memory"]))
    markdown, is_whole = to_markdown(request["html"], request["url"])
    json.dump({"markdown": markdown, "isWhole": is_whole}, sys.stdout)


if __name__ == "__main__":
    _main()
