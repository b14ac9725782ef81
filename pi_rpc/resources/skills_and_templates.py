"""Skills and prompt templates, which are both Markdown files with YAML front matter.

A skill holds instructions that the model reads when a task calls for them. A prompt template
becomes a slash command with arguments.
"""

import re
from html import escape
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pi_rpc.types.errors import NotFoundError
from pi_rpc.workspace.config_files import ConfigFileError, Problems, read_config_text

SKILL_FILE = "SKILL.md"

_NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")
_MAX_DESCRIPTION = 1024

_SUMMARY_LENGTH = 60
# A quote groups only at an argument's start and only if it is closed, so apostrophes are text.
_ARGUMENT = re.compile(
    r"""(?P<quote>["']) (?P<quoted>(?:\\(?P=quote)|(?!(?P=quote)).)*+) (?P=quote) (?P<tail>\S*)
    | \S+""",
    re.VERBOSE | re.DOTALL,
)
_PLACEHOLDER = re.compile(
    r"""\$ (?P<bare>[0-9]{1,9}(?![0-9])|@|ARGUMENTS)
    | \$\{ (?P<braced>[0-9]{1,9}|@|ARGUMENTS) :- (?P<default>[^}]*) \}
    | \$\{@: (?P<start>[0-9]{1,9}) (?: : (?P<length>[0-9]{1,9}) )? \}""",
    re.VERBOSE,
)

_BLOCK = re.compile(r"\s*^---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_ENTRY = re.compile(r"^([\w-]+)[ \t]*:(.*(?:\n(?![\w-]+[ \t]*:|#).*)*)", re.MULTILINE)
_PLAIN_LINES = re.compile(r"(?:[\w-]+: +(?!(?i:null))\w[^#\n]*\n)*+")
_PROSE = re.compile(r"^[ \t]*[^#\s]", re.MULTILINE)
_NULLS = ("~", "null", "Null", "NULL")
_MAX_ENTRIES = 200
_MAX_DEPTH = 20  # The parser's time grows with the square of the depth.


class Skill(NamedTuple):
    name: str
    description: str
    path: Path
    listed: bool = True
    """If false, the model is not told of the skill, and only `/skill:name` brings it in."""

    def expand(self, request: str) -> str:
        """Returns the instructions as the file has them now, followed by the user's request."""
        try:
            text = read_config_text(self.path)
        except ConfigFileError as error:
            raise self._gone(f"It cannot be read: {error.problem}") from error
        if text is None:
            raise self._gone("Restore it, or reload the session.")
        block = (
            f'<skill name="{escape(self.name)}" location="{escape(str(self.path))}">\n'
            f"Relative paths in this skill start at {escape(str(self.path.parent), quote=False)}."
            f"\n\n{split_front_matter(text)[1].strip()}\n</skill>"
        )
        return f"{block}\n\n{request}" if request else block

    def _gone(self, advice: str) -> NotFoundError:
        return NotFoundError("file", self.path, f"It held the skill {self.name}. {advice}")


def load_skill(path: Path, problems: Problems) -> Skill | None:
    text = problems.read(path)
    if text is None:
        return None
    fields, _ = split_front_matter(text)
    description = fields.get("description")
    if not description:
        if path.name == SKILL_FILE:  # Any other file may just be a README.
            problems.warn(
                path,
                "was not loaded: a skill must start with a description: line between two lines "
                "of ---.",
            )
        return None
    name = fields.get("name") or path.parent.name
    if not _NAME.fullmatch(name):
        problems.warn(
            path, f"has the name {name!r}. Use up to 64 of a-z, 0-9 and single inner hyphens."
        )
    if len(description) > _MAX_DESCRIPTION:
        problems.warn(path, f"has a description of over {_MAX_DESCRIPTION} characters. Shorten it.")
    hidden = fields.get("disable-model-invocation", "").lower() in ("true", "yes", "on")
    return Skill(name, description, path, listed=not hidden)


class PromptTemplate(NamedTuple):
    name: str
    description: str
    argument_hint: str | None
    path: Path
    body: str

    def expand(self, request: str) -> str:
        """Fills in the body in one pass, so that a `$1` inside an argument stays as typed."""
        arguments = split_arguments(request)
        return _PLACEHOLDER.sub(lambda match: _fill(match, arguments), self.body)


def load_template(path: Path, problems: Problems) -> PromptTemplate | None:
    text = problems.read(path)
    if text is None:
        return None
    fields, body = split_front_matter(text)
    description = fields.get("description") or _summary(body)
    return PromptTemplate(path.stem, description, fields.get("argument-hint") or None, path, body)


def _summary(body: str) -> str:
    line = body.lstrip().partition("\n")[0].rstrip()
    return line if len(line) <= _SUMMARY_LENGTH else f"{line[:_SUMMARY_LENGTH]}..."


def split_arguments(request: str) -> list[str]:
    """Returns the words that follow a command, where quotes make one of several."""
    return [_unquote(match) for match in _ARGUMENT.finditer(request)]


def _unquote(argument: re.Match[str]) -> str:
    if quote := argument["quote"]:
        return argument["quoted"].replace(f"\\{quote}", quote) + argument["tail"]
    return argument[0]


def _fill(placeholder: re.Match[str], arguments: list[str]) -> str:
    name = placeholder["bare"] or placeholder["braced"]
    if name is None:
        chosen = arguments[max(int(placeholder["start"]) - 1, 0) :]
        if placeholder["length"]:
            chosen = chosen[: int(placeholder["length"])]
    elif name.isdigit():
        chosen = arguments[int(name) - 1 : int(name)]
    else:
        chosen = arguments
    return " ".join(chosen) or placeholder["default"] or ""


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """Returns the front matter's fields and the body. Without a closed block, all is body.

    Every value is text, so a name such as `2024-01-01` or `007` stays as typed. Where a value is no
    YAML scalar (`Use when: asked`, `[file] [line]`), the text after its key is the value.
    """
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
    """Returns the top-level keys with scalar values, or none if the source is no YAML mapping."""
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
