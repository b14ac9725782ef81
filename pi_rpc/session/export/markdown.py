"""Renders a branch as Markdown in which no text can act as HTML or break the layout."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain

from markdown_it import MarkdownIt
from markdown_it.common.normalize_url import validateLink

from pi_rpc.session.export.document import (
    Code,
    Fold,
    Part,
    Picture,
    Prose,
    Remark,
    Section,
    Text,
    document_of,
)
from pi_rpc.session.export.text import demoted, is_too_deep, markdown_parser, printable
from pi_rpc.types.entries import Entry, SessionHeader
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.model_input import fenced

_INLINE_MARKUP = re.compile(r"[\\`*\[\]~|#]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_MARKUP = re.compile(r"\s|[-+>]|\d+[.)]")
_HTML_OR_IMAGE = re.compile(
    r"\\.|(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)|<https?://[^\s<>]*>"  # These three stay as they are.
    r"|(?P<opener><(?=[A-Za-z/!?])|!(?=\[))"
)


def render_markdown(
    header: SessionHeader, branch: Sequence[Entry], *, name: str | None, labels: Mapping[str, str]
) -> Iterator[str]:
    """Yields the text in pieces."""
    document = document_of(header, branch, name, labels)
    sections = chain.from_iterable(map(_section, document.sections))
    blocks = chain([_list(document.facts)], sections, ["## Totals", _list(document.totals)])
    yield f"# {_literal(document.title)}\n"
    yield from (f"\n{block}\n" for block in blocks if block)


def _list(facts: Mapping[str, str]) -> str:
    return "\n".join(f"- {term}: {_literal(value)}" for term, value in facts.items())


def _section(section: Section) -> Iterator[str]:
    if section.kind == "settings":
        yield "---"
    else:
        yield f"## {section.title}"
        yield _emphasised(" · ".join(filter(None, (section.detail, section.time))))
    yield from map(_part, section.parts)


def _part(part: Part) -> str:
    match part:
        case Text(text):
            text = printable(text).strip("\n")
            is_plain_line = "\n" not in text and not _BLOCK_MARKUP.match(text)
            return _literal(text) if is_plain_line else fenced(text, "text")
        case Prose(text):
            return _contained(printable(text))
        case Code(text, caption, language):
            return f"{_emphasised(caption)}\n\n{fenced(printable(text), language)}"
        case Picture(url):
            return f"![Image]({url})"
        case Remark(text, kind):
            return _emphasised(text, "**" if kind in ("failure", "label") else "*")
        case Fold():
            return _fold(part)


def _fold(fold: Fold) -> str:
    status = f"({fold.status})" if fold.status else ""
    heading = [_emphasised(fold.title, "**"), _code_span(fold.subject), status]
    body = "\n\n".join([" ".join(filter(None, heading)), *map(_part, fold.parts)])
    if fold.kind != "thinking":
        return body
    # The marker would shift tab stops, and so turn indented code into live text.
    return "\n".join(f"> {line}" if line else ">" for line in body.expandtabs(4).split("\n"))


def _literal(text: str) -> str:
    """Returns one line of Markdown that shows as this very text."""
    escaped = _INLINE_MARKUP.sub(r"\\\g<0>", printable(text).replace("\n", " ").strip())
    return escaped.replace("<", "&lt;")


def _emphasised(text: str, marker: str = "*") -> str:
    return f"{marker}{literal}{marker}" if (literal := _literal(text)) else ""


def _code_span(line: str) -> str:
    ticks = "`" * max([1, *(len(run) + 1 for run in re.findall("`+", line))])
    padding = " " if "`" in line else ""
    return f"{ticks}{padding}{printable(line)}{padding}{ticks}" if line else ""


def _contained(prose: str) -> str:
    """Changes a model's Markdown just enough to keep it from affecting the rest."""
    tamed = _tamed(prose)
    return tamed if _is_inert(tamed) else fenced(prose, "markdown")


def _tamed(prose: str) -> str:
    """Escapes HTML and images outside code, demotes headings, and closes the last fence."""
    prose = prose.strip() + "\n"  # Indented, it would join a list that comes before it.
    original = prose.split("\n")
    lines = [_HTML_OR_IMAGE.sub(_escape_opener, line) for line in original]
    for token in _parser(html=False).parse(prose):
        start, end = token.map or (0, 0)
        if token.type in ("fence", "code_block"):
            lines[start:end] = original[start:end]
        if token.type == "fence" and token.level == 0:
            if token.content.count("\n") == end - start - 1:  # No line is left to close it.
                lines[end] = token.markup
        elif token.type == "heading_open" and token.level == 0:
            underlined = " ".join(lines[start : end - 1])
            words = underlined or lines[start].lstrip().lstrip("#").lstrip()
            lines[start:end] = [f"{'#' * demoted(token.tag)} {words}", *[""] * (end - start - 1)]
    return "\n".join(lines).strip("\n")


def _escape_opener(match: re.Match[str]) -> str:
    return {"<": "&lt;", "!": "!\\"}.get(match["opener"], match[0])


def _is_inert(prose: str) -> bool:
    """Checks the escaping, which goes by pattern, with a parser that allows everything."""
    definitions: JsonObject = {}
    tokens = _parser(html=True).parse(prose, definitions)
    everything = [*tokens, *(child for token in tokens for child in token.children or ())]
    links = [token.attrs["href"] for token in everything if token.type == "link_open"]
    links += [reference["href"] for reference in definitions.get("references", {}).values()]
    return (
        not any(token.type in ("html_block", "html_inline", "image") for token in everything)
        and all(validateLink(str(link)) for link in links)
        and not is_too_deep(tokens)
    )


class _AnyLinkParser(MarkdownIt):
    """Reads every link as a link, as the least careful viewer would."""

    def validateLink(self, url: str) -> bool:  # noqa: N802
        return True


@cache
def _parser(*, html: bool) -> MarkdownIt:
    return markdown_parser(html=html, kind=_AnyLinkParser)
