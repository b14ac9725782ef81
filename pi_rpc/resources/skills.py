"""Skills: instructions that the model reads when a task calls for them."""

import re
from dataclasses import dataclass
from html import escape
from pathlib import Path

from pi_rpc.resources.front_matter import split_front_matter
from pi_rpc.resources.problems import Problems
from pi_rpc.types.errors import NotFoundError
from pi_rpc.workspace.config_files import ConfigFileError, read_config_text

SKILL_FILE = "SKILL.md"

_NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")
_MAX_DESCRIPTION = 1024


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    path: Path
    listed: bool = True
    """Whether the model is told of it. If not, only `/skill:name` brings it in."""

    def expand(self, request: str) -> str:
        """The instructions as the file has them now, then the user's request."""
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
