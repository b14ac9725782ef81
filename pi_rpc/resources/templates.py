"""Prompt templates: Markdown files that become slash commands with arguments."""

import re
from dataclasses import dataclass
from pathlib import Path

from pi_rpc.resources.front_matter import split_front_matter
from pi_rpc.resources.problems import Problems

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


@dataclass(frozen=True)
class PromptTemplate:
    name: str
    description: str
    argument_hint: str | None
    path: Path
    body: str

    def expand(self, request: str) -> str:
        """The body, filled in one pass, so that a `$1` inside an argument stays as typed."""
        arguments = [_unquote(match) for match in _ARGUMENT.finditer(request)]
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
