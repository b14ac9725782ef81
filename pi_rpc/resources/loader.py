"""Loads the context files, skills, templates, prompts and extension paths of a session."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from pi_rpc.resources.context_files import ContextFile, load_context_files
from pi_rpc.resources.discovery import Discovery, Kind, Layer
from pi_rpc.resources.folder_search import SCRIPT_SUFFIXES
from pi_rpc.resources.links import ProjectLinks
from pi_rpc.resources.paths import (
    is_file,
    is_folder,
    project_dir,
    project_shared_skills,
    real,
    user_shared_skills,
)
from pi_rpc.resources.settings_manager import SettingsManager
from pi_rpc.resources.skills_and_templates import PromptTemplate, Skill, load_skill, load_template
from pi_rpc.types.errors import StrPath
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.config_files import Problems
from pi_rpc.workspace.locations import absolute

_Named = TypeVar("_Named", Skill, PromptTemplate)

_COMMAND = re.compile(r"/(\S+)(.*)", re.DOTALL)


@dataclass(frozen=True)
class ResourceScope:
    """Tells a loader where to look, and whether the project's own files count."""

    cwd: Path
    agent_dir: Path
    settings: SettingsManager
    project_trusted: bool
    extra_skill_paths: Sequence[StrPath] = ()
    """These paths start at cwd and are searched last, as are `extra_prompt_paths`."""
    extra_prompt_paths: Sequence[StrPath] = ()


@dataclass(frozen=True)
class Resources:
    system_prompt: str | None = None
    """Replaces the default prompt."""
    append_system_prompt: str | None = None
    context_files: Sequence[ContextFile] = ()
    nested_context: bool = False
    """This tells whether the context files of subfolders are given to the model too."""
    skills: Sequence[Skill] = ()
    templates: Sequence[PromptTemplate] = ()
    extension_paths: Sequence[Path] = ()
    """These Python files and package folders are in the order in which to load them."""
    diagnostics: Sequence[Diagnostic] = ()
    unreachable_extensions: Sequence[Diagnostic] = ()
    """These diagnostics are about places in the settings that may have held a Python extension."""

    def expand(self, text: str) -> str:
        """Expands `/skill:name args` or `/template args`, and returns any other text unchanged.

        Raises `NotFoundError` if the skill's file can no longer be read.
        """
        if command := _COMMAND.match(text):
            name, request = command[1], command[2].strip()
            for skill in self.skills:
                if name == f"skill:{skill.name}":
                    return skill.expand(request)
            for template in self.templates:
                if name == template.name:
                    return template.expand(request)
        return text


class ResourceLoader:
    """Finds resources in pi's locations. Override `load` to add, drop or replace some.

    The two prompts take the place of SYSTEM.md and APPEND_SYSTEM.md. `extensions` are files or
    folders to load before all others, or without `discover_extensions`, the only ones. `skills`
    and `prompt_templates` are likewise files or folders that come first.
    """

    def __init__(
        self,
        *,
        system_prompt: str | None = None,
        append_system_prompt: str | None = None,
        extensions: Sequence[StrPath] = (),
        discover_extensions: bool = True,
        skills: Sequence[StrPath] = (),
        discover_skills: bool = True,
        prompt_templates: Sequence[StrPath] = (),
        discover_prompt_templates: bool = True,
        use_context_files: bool = True,
        use_mcp: bool = True,
    ) -> None:
        self.use_mcp = use_mcp
        self._use_context_files = use_context_files
        self._discover_skills = discover_skills
        self._discover_templates = discover_prompt_templates
        self.discover_extensions = discover_extensions
        self._system_prompt = system_prompt
        self._append_system_prompt = append_system_prompt
        # Fixed now, or a session in an untrusted project would run that project's namesake.
        self.named_extensions = [absolute(path) for path in extensions]
        self._named_skills = [absolute(path) for path in skills]
        self._named_templates = [absolute(path) for path in prompt_templates]

    def load(self, scope: ResourceScope) -> Resources:
        """Reads everything afresh. What cannot be used becomes a diagnostic."""
        problems = Problems()
        layers = _layers(scope)
        links = ProjectLinks(scope.cwd, scope.agent_dir, problems, trusted=scope.project_trusted)
        discovery = Discovery(layers, problems)
        nowhere = Discovery([], problems)

        def find(
            kind: Kind, named: list[Path], extra: Iterable[StrPath], usual: bool
        ) -> list[Path]:
            """What the user named is loaded wherever its links lead."""
            own = nowhere.find(kind, first=named)
            found = discovery.find(kind, last=_from_cwd(extra, scope)) if usual else []
            taken = set(map(real, own))
            return own + [it for it in found if real(it) not in taken and links.allows_resource(it)]

        skills = find("skills", self._named_skills, scope.extra_skill_paths, self._discover_skills)
        templates = find(
            "prompts", self._named_templates, scope.extra_prompt_paths, self._discover_templates
        )
        places = discovery if self.discover_extensions else nowhere
        extensions = places.find("extensions", first=self.named_extensions)
        return Resources(
            system_prompt=_prompt(self._system_prompt, "SYSTEM.md", layers, links, problems),
            append_system_prompt=_prompt(
                self._append_system_prompt, "APPEND_SYSTEM.md", layers, links, problems
            ),
            context_files=(
                load_context_files(scope.cwd, scope.agent_dir, links, problems)
                if self._use_context_files
                else ()
            ),
            nested_context=self._use_context_files,
            skills=_first_of_each_name(skills, load_skill, problems),
            templates=_first_of_each_name(templates, load_template, problems),
            extension_paths=[path for path in extensions if _is_python(path, problems)],
            diagnostics=problems.diagnostics,
            unreachable_extensions=places.unreachable,
        )


def missing_extensions(resources: Resources, named: Sequence[Path]) -> list[Diagnostic]:
    """Returns a diagnostic for each named or Python extension that the search could not use.

    A TypeScript extension that was merely found is left out, since it is there for pi.
    """
    missing = [
        each
        for each in resources.diagnostics
        if each in resources.unreachable_extensions
        or (each.path or "").endswith(".py")
        or (each.path and any(_contains(path, Path(each.path)) for path in named))
    ]
    accounted_for = [*resources.extension_paths, *(Path(each.path or "") for each in missing)]
    return missing + [
        Diagnostic(severity="warning", message=f"{path} holds no extension.", path=str(path))
        for path in named
        if not any(_contains(path, each) for each in accounted_for)
    ]


def _contains(place: Path, path: Path) -> bool:
    return path.is_relative_to(place) or Path(real(path)).is_relative_to(real(place))


def _layers(scope: ResourceScope) -> list[Layer]:
    user = Layer(scope.agent_dir, scope.settings.user, [user_shared_skills()])
    if not scope.project_trusted:
        return [user]
    shared_skills = project_shared_skills(scope.cwd)
    if folder := project_dir(scope.cwd, scope.agent_dir):
        return [Layer(folder, scope.settings.project, shared_skills), user]
    return [replace(user, shared_skills=[*shared_skills, *user.shared_skills])]


def _from_cwd(paths: Iterable[StrPath], scope: ResourceScope) -> list[Path]:
    return [absolute(path, scope.cwd) for path in paths]


def _prompt(
    option: str | None, name: str, layers: list[Layer], links: ProjectLinks, problems: Problems
) -> str | None:
    if option is not None:
        return option
    for layer in layers:
        path = layer.folder / name
        if links.allows_resource(path) and (text := problems.read(path)) is not None:
            return text.strip() or None
    return None


def _first_of_each_name(
    paths: Iterable[Path], load: Callable[[Path, Problems], _Named | None], problems: Problems
) -> list[_Named]:
    by_name: dict[str, _Named] = {}
    for path in paths:
        if item := load(path, problems):
            first = by_name.setdefault(item.name, item)
            if first is not item:
                problems.warn(path, f"is not used: {first.path} has the name {item.name!r} too.")
    return list(by_name.values())


def _is_python(path: Path, problems: Problems) -> bool:
    if is_file(path / "__init__.py") or (path.suffix == ".py" and is_file(path)):
        return True
    if path.suffix in SCRIPT_SUFFIXES or is_folder(path):
        problem = "TypeScript and JavaScript extensions run only in pi. Port it to Python."
    else:
        problem = "an extension must be an ordinary .py file or a Python package."
    problems.warn(path, f"was not loaded: {problem}")
    return False
