"""Renders a branch as one HTML page that runs no script and loads nothing."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from hashlib import sha256
from html import escape
from importlib.resources import files

from markdown_it import MarkdownIt
from markdown_it.token import Token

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

_START = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; \
style-src 'sha256-{style_hash}'; base-uri 'none'; form-action 'none'">
<meta http-equiv="X-DNS-Prefetch-Control" content="off">
<meta name="referrer" content="no-referrer">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<header>
<h1>{title}</h1>
<dl class="facts">{facts}</dl>
<dl class="totals">{totals}</dl>
</header>
<main>
"""
_END = "</main>\n</body>\n</html>\n"
_DIFF_LINES = (("+++ ", "place"), ("--- ", "place"), ("@@", "place"), ("+", "new"), ("-", "old"))


def render_html(
    header: SessionHeader, branch: Sequence[Entry], *, name: str | None, labels: Mapping[str, str]
) -> Iterator[str]:
    """Yields the page in pieces."""
    document = document_of(header, branch, name, labels)
    style = files("pi_rpc.session.export").joinpath("page.css").read_text("utf-8")
    yield _START.format(
        style=style,
        style_hash=b64encode(sha256(style.encode()).digest()).decode(),
        title=_text(document.title),
        facts=_definitions(document.facts),
        totals=_definitions(document.totals),
    )
    yield from (f"{_section(section)}\n" for section in document.sections)
    yield _END


def _definitions(facts: Mapping[str, str]) -> str:
    return "".join(
        f"<div><dt>{term}</dt><dd>{_text(value)}</dd></div>" for term, value in facts.items()
    )


def _section(section: Section) -> str:
    aside = _span("detail", section.detail) + _span("time", section.time)
    heading = f"<h2>{section.title}{aside}</h2>" if section.title else ""
    return f'<section class="{section.kind}">{heading}\n{_parts(section.parts)}</section>'


def _parts(parts: list[Part]) -> str:
    return "\n".join(map(_part, parts))


def _part(part: Part) -> str:
    match part:
        case Text(text):
            return f'<p class="typed" dir="auto">{_text(text)}</p>'
        case Prose(text):
            return _prose(text)
        case Code(text, caption, language):
            code = _diff(text) if language == "diff" else _text(text)
            label = f"<figcaption>{_text(caption)}</figcaption>"
            return f"<figure>{label}<pre><code>{code}</code></pre></figure>"
        case Picture(url):
            return f'<img src="{url}" alt="Image">'
        case Remark(text, kind):
            return f'<p class="note {kind}">{_text(text)}</p>'
        case Fold():
            return _fold(part)


def _fold(fold: Fold) -> str:
    has_diff = any(isinstance(part, Code) and part.language == "diff" for part in fold.parts)
    state = " open" if has_diff or fold.kind == "shell" else ""
    summary = _span("title", fold.title) + _span("subject", fold.subject)
    summary = f"<summary>{summary}{_span('status', fold.status)}</summary>"
    return f'<details class="{fold.kind}"{state}>{summary}\n{_parts(fold.parts)}</details>'


def _diff(diff: str) -> str:
    lines = []
    for line in _text(diff).removesuffix("\n").split("\n"):
        kind = next((kind for start, kind in _DIFF_LINES if line.startswith(start)), "same")
        lines.append(f'<span class="{kind}">{line}\n</span>')
    return "".join(lines)


def _prose(text: str) -> str:
    parser = _parser()
    tokens = parser.parse(printable(text))
    if is_too_deep(tokens):
        return _part(Text(text))
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = f"h{demoted(token.tag)}"
        elif alignment := token.attrs.pop("style", None):  # The page's policy forbids `style`.
            token.attrs["class"] = str(alignment).removeprefix("text-align:")
    return f'<div class="prose">{parser.renderer.render(tokens, parser.options, {})}</div>'


def _span(kind: str, text: str) -> str:
    return f' <span class="{kind}">{_text(text)}</span>' if text else ""


def _text(text: str) -> str:
    return escape(printable(text), quote=False)


@cache
def _parser() -> MarkdownIt:
    parser = markdown_parser(html=False)
    parser.add_render_rule("image", _image_as_text)
    return parser


def _image_as_text(_renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    """Only names an image, since loading it would tell its host who is reading."""
    image = tokens[index]
    return _text(f"![{image.content}]({image.attrs['src']})")
