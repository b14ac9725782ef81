"""The parts of the system prompt that come from resources."""

import re
from collections.abc import Iterable
from html import escape

from pi_rpc.resources.context_files import ContextFile
from pi_rpc.resources.skills import Skill

_OUR_TAG = re.compile(r"<(?=/?project_(?:instructions|context)\b)", re.IGNORECASE)


def project_context_section(context_files: Iterable[ContextFile]) -> str:
    # The text is Markdown with code in it, so only what would end its own block is escaped.
    blocks = [
        f'<project_instructions path="{escape(str(file.path))}">\n'
        f"{_OUR_TAG.sub('&lt;', file.text.strip())}\n</project_instructions>"
        for file in context_files
    ]
    if not blocks:
        return ""
    lead = "Follow these instructions from the user and the project. Later ones are more specific."
    return "\n\n".join(["<project_context>", lead, *blocks, "</project_context>"])


def skills_section(skills: Iterable[Skill]) -> str:
    """The skills that the model may pick by itself."""
    entries = [
        f"<skill>\n{_element('name', skill.name)}\n{_element('description', skill.description)}\n"
        f"{_element('location', str(skill.path))}\n</skill>"
        for skill in skills
        if skill.listed
    ]
    if not entries:
        return ""
    lead = (
        "When a task fits a skill's description, read the file at its location and follow it. "
        "Relative paths in that file start at its folder."
    )
    return "\n".join([lead, "<available_skills>", *entries, "</available_skills>"])


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text, quote=False)}</{tag}>"
