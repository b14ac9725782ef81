"""The YAML block at the top of a skill or template, read as its author meant it.

Every value is text, so a name such as `2024-01-01` or `007` stays as typed. Where a value is no
YAML scalar (`Use when: asked`, `[file] [line]`), the text after its key is the value.
"""

import re
from itertools import islice

_BLOCK = re.compile(r"\s*^---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_ENTRY = re.compile(r"^([\w-]+)[ \t]*:(.*(?:\n(?![\w-]+[ \t]*:|#).*)*)", re.MULTILINE)
_PLAIN_LINES = re.compile(r"(?:[\w-]+: +(?!(?i:null))\w[^#\n]*\n)*+")
_PROSE = re.compile(r"^[ \t]*[^#\s]", re.MULTILINE)
_NULLS = ("~", "null", "Null", "NULL")
_MAX_ENTRIES = 200
_MAX_DEPTH = 20  # The parser's time grows with the square of the depth.


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """The top-level fields and the body. Without a closed block, the whole text is the body."""
    if block := _BLOCK.match(text):
        fields = _fields(block[1])
        if fields or not _PROSE.search(block[1]):  # Else it is a paragraph between two rules.
            return fields, text[block.end() :].strip()
    return {}, text


def _fields(source: str) -> dict[str, str]:
    entries = list(islice(_ENTRY.finditer(source), _MAX_ENTRIES))
    as_typed = {entry[1]: _one_line(entry[2]) for entry in entries}
    if _PLAIN_LINES.fullmatch(source):  # The usual case, which need not pay for importing yaml.
        return as_typed
    scalars = _scalars(source) or {
        key: value for entry in entries for key, value in _scalars(entry[0]).items()
    }
    return as_typed | scalars


def _one_line(text: str) -> str:
    return " ".join(line.strip() for line in text.strip().split("\n"))


def _scalars(source: str) -> dict[str, str]:
    """The top-level keys that have scalar values; none if the source is not a YAML mapping."""
    import yaml

    nodes: list[str | None] = []  # Keys and values in turn, with None for a collection.
    anchors: dict[str | None, str] = {}
    depth = 0
    try:
        # Events, not `load`: nothing recurses, and an alias is never expanded.
        for event in yaml.parse(source, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            text = None
            if isinstance(event, yaml.ScalarEvent):
                is_null = not event.style and event.value in _NULLS
                text = anchors[event.anchor] = "" if is_null else event.value.strip()
            elif isinstance(event, yaml.AliasEvent):
                text = anchors.get(event.anchor)
            if depth == 1 and isinstance(event, yaml.NodeEvent):
                nodes.append(text)
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH or (isinstance(event, yaml.SequenceStartEvent) and depth == 1):
                return {}
    except yaml.YAMLError:
        return {}
    pairs = zip(nodes[::2], nodes[1::2], strict=True)
    return {key: value for key, value in pairs if key and value is not None}
