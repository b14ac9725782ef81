"""Converts HTML to Markdown in a process of its own, from JSON on stdin to JSON on stdout."""

import json
import re
import resource
import sys
from contextlib import suppress

from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

_MAX_MEMORY_BYTES = 1024**3
_MAX_CHARS = 5 * 1024 * 1024
# Icons, the "¶" beside a heading, and the line numbers beside code.
_CLUTTER = ["svg", ".headerlink", ".hash-link", ".linenos", ".lnt", ".rouge-gutter"]
_INNERMOST_TABLE = re.compile(r"<table\b(?:[^<]++|<(?!/?table\b))*+</table>", re.IGNORECASE)
_CODE = re.compile(r"<pre\b.*?</pre>", re.IGNORECASE | re.DOTALL)
_TABLE_TAG = re.compile(r"<(/?)(?:table|thead|tbody|tfoot|tr|td|th)(?=[\s>])", re.IGNORECASE)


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
    result = convert(_INNERMOST_TABLE.sub(_freeing_code, html), options)
    markdown = result.content or ""
    is_too_deep = any("depth" in each.message for each in result.warnings)
    return markdown[:_MAX_CHARS], len(markdown) <= _MAX_CHARS and not is_too_deep


def _freeing_code(table: re.Match[str]) -> str:
    """Undoes a table that holds lines of code, since a cell in Markdown is a single line."""
    has_lines = any("\n" in code for code in _CODE.findall(table[0]))
    return _TABLE_TAG.sub(r"<\1div", table[0]) if has_lines else table[0]


def _main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # The limit may be lower already, and macOS has none.
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    request = json.load(sys.stdin.buffer)
    markdown, is_whole = to_markdown(request["html"], request["url"])
    json.dump({"markdown": markdown, "isWhole": is_whole}, sys.stdout)


if __name__ == "__main__":
    _main()
