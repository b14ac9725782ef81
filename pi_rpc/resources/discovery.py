"""Lists the skills, templates and extensions that settings, folders and packages provide.

The order of precedence is the project's settings, the project's folders, the user's settings, the
user's folders, and then packages. Packages are used where pi put them, and are never installed.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeAlias

from pi_rpc.resources.folder_search import (
    ADJUSTMENTS,
    SCRIPT_SUFFIXES,
    apply_filters,
    find_extensions,
    find_skills,
    find_templates,
    is_extension,
    paths_matching,
    split_glob,
)
from pi_rpc.resources.paths import exists, is_folder, real
from pi_rpc.resources.settings import Package, ResourceLists, Settings
from pi_rpc.types.records import Record
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.config_files import ALL_OR_NOTHING, Problems, load_config
from pi_rpc.workspace.locations import absolute

Kind: TypeAlias = Literal["extensions", "skills", "prompts"]

_FINDERS = {"extensions": find_extensions, "skills": find_skills, "prompts": find_templates}
_NPM = re.compile(r"npm:\s*(?P<name>@?[^@]+)")
_GIT = re.compile(
    r"""(?=git:|https?://|ssh://) (?:git:(?!//))? (?:\w+://)? (?:[^@/]+@)?
    (?P<host>[^/:]+) (?::[0-9]+(?=/))? [/:] (?P<repository>[^@\#]+?) (?:\.git)? /? (?:[@\#].*)?""",
    re.VERBOSE,
)


class _PackageJson(Record):
    pi: Annotated[ResourceLists | None, ALL_OR_NOTHING] = None


class InstalledPackage(NamedTuple):
    root: Path
    manifest: ResourceLists | None
    """This is the `pi` key of its package.json. Without one, the usual folder names apply."""
    entries: list[Package]
    """These are its entries in the settings, to be applied in order."""


@dataclass(frozen=True)
class Layer:
    """Says where the user's resources are, or those of a trusted project."""

    folder: Path
    settings: Settings
    shared_skills: Sequence[Path]


class Discovery:
    def __init__(self, layers: Sequence[Layer], problems: Problems) -> None:
        self._layers = layers
        self._problems = problems
        self._packages, self.unreachable = installed_packages(
            [(layer.folder, layer.settings.packages) for layer in layers], problems
        )
        """`unreachable` has the diagnostics of places that may have held a Python extension."""

    def find(
        self, kind: Kind, *, first: Iterable[Path] = (), last: Iterable[Path] = ()
    ) -> list[Path]:
        """Returns each file of one kind once, with those at `first` and `last` at either end."""
        found = [file for path in first for file in self._at(kind, path)]
        for layer in self._layers:
            known = len(self._problems.diagnostics)
            found += self._in_layer(kind, layer)
            if kind == "extensions":
                self.unreachable += _not_about_scripts(self._problems.diagnostics[known:], layer)
        for package in self._packages:
            found += self._in_package(kind, package)
        found += [file for path in last for file in self._at(kind, path)]
        unique: dict[str, Path] = {}
        for path in found:
            unique.setdefault(real(path), path)
        return list(unique.values())

    def _in_layer(self, kind: Kind, layer: Layer) -> list[Path]:
        entries = getattr(layer.settings, kind)
        own = layer.folder / kind
        if kind == "prompts":
            usual = find_templates(own, self._problems, nested=False)
        else:
            usual = _FINDERS[kind](own, self._problems)
        found = self._listed(kind, entries, layer.folder, usual)
        if kind == "skills":
            for folder in layer.shared_skills:
                skills = find_skills(folder, self._problems, shared=True)
                found += apply_filters(skills, _adjustments(entries), folder.parent)
        return found

    def _in_package(self, kind: Kind, package: InstalledPackage) -> list[Path]:
        root = package.root
        if package.manifest:
            found = self._listed(kind, getattr(package.manifest, kind) or [], root)
        elif any(is_folder(root / name) for name in (*_FINDERS, "themes")):
            found = _FINDERS[kind](root / kind, self._problems)
        else:
            found = self._at(kind, root) if kind == "extensions" else []
        chosen: list[Path] = []
        for entry in package.entries:
            filters = getattr(entry, kind)
            if not entry.autoload:
                chosen = apply_filters(found, filters or [], root, start=chosen)
            elif filters != []:
                chosen = apply_filters(found, filters or [], root)
        return chosen

    def _listed(
        self, kind: Kind, entries: Sequence[str], base: Path, usual: Sequence[Path] = ()
    ) -> list[Path]:
        """Returns what a list names and then the `usual` files, without those that it turns off."""
        found = []
        for entry in entries:
            if entry.startswith((*ADJUSTMENTS, "builtin:")):  # pi's built-in extensions.
                continue
            root, glob = split_glob(entry, base)
            found += paths_matching(root, glob, self._at(kind, root))
        return apply_filters([*found, *usual], _adjustments(entries), base)

    def _at(self, kind: Kind, path: Path) -> list[Path]:
        """Returns the resources at a path that someone gave by name."""
        if not exists(path):
            self._problems.warn(path, f"is listed among the {kind}, but does not exist.")
            return []
        if not is_folder(path) or (kind == "extensions" and is_extension(path)):
            return [path]
        return _FINDERS[kind](path, self._problems)


def _not_about_scripts(diagnostics: Sequence[Diagnostic], layer: Layer) -> list[Diagnostic]:
    """Leaves out the diagnostics of TypeScript and JavaScript files, and of globs for those."""
    entries = layer.settings.extensions
    others = [each for each in entries if not each.endswith(SCRIPT_SUFFIXES)]
    only_scripts = set(_roots(entries, layer.folder)) - set(_roots(others, layer.folder))
    return [
        each
        for each in diagnostics
        if each.path
        and not (each.path.endswith(SCRIPT_SUFFIXES) or Path(each.path) in only_scripts)
    ]


def _adjustments(entries: Sequence[str]) -> list[str]:
    return [entry for entry in entries if entry.startswith(ADJUSTMENTS)]


def extension_locations(settings: Settings, folder: Path) -> Iterator[Path]:
    """Yields the places where, by the settings in a folder, a new file would be an extension."""
    yield from _roots(settings.extensions, folder)
    packages, _ = installed_packages([(folder, settings.packages)], Problems())
    for package in packages:
        root = package.root
        yield root / "package.json"
        if package.manifest:
            yield from _roots(package.manifest.extensions or (), root)
        elif any(is_folder(root / name) for name in ("extensions", "skills", "prompts", "themes")):
            yield root / "extensions"
        else:
            yield root


def _roots(entries: Sequence[str], base: Path) -> list[Path]:
    listed = (each for each in entries if not each.startswith((*ADJUSTMENTS, "builtin:")))
    return [split_glob(each, base)[0] for each in listed]


def installed_packages(
    layers: list[tuple[Path, list[Package]]], problems: Problems
) -> tuple[list[InstalledPackage], list[Diagnostic]]:
    """Finds the packages that settings name. An earlier entry replaces or adjusts a later one.

    It also returns the diagnostics of the missing ones that may have held a Python extension.
    """
    mentions: dict[Path, tuple[Path, list[Package]]] = {}
    for base, packages in layers:
        for package in packages:
            place = _install_path(package.source, base)
            _, earlier = mentions.get(place, (base, []))
            if not any(entry.autoload for entry in earlier):
                mentions[place] = (base, [package, *earlier])
    found, unreachable = [], []
    for place, (base, entries) in mentions.items():
        if exists(root := base / place):
            found.append(InstalledPackage(root, _manifest(root, problems), entries))
        else:
            warning = problems.warn(
                base / "settings.json",
                f"names a package that is not at {root}. Install it with `pi install`, "
                "or remove it from packages.",
            )
            if any(_may_hold_python(entry, place) for entry in entries):
                unreachable.append(warning)
    return found, unreachable


def _may_hold_python(package: Package, place: Path) -> bool:
    """A package from npm or git is taken to be pi's, unless its entry names a Python file."""
    named = [place.name] if package.extensions is None else package.extensions
    if place.is_absolute():
        return not all(name.endswith(SCRIPT_SUFFIXES) for name in named)
    return any(name.endswith(".py") for name in package.extensions or ())


def _install_path(source: str, base: Path) -> Path:
    """Returns where a package is. For npm and git, it is relative to the settings folder."""
    if npm := _NPM.match(source):
        return Path("npm/node_modules", npm["name"])
    if git := _GIT.fullmatch(source):
        return Path("git", git["host"], git["repository"])
    return absolute(source, base)


def _manifest(root: Path, problems: Problems) -> ResourceLists | None:
    diagnostics: list[Diagnostic] = []
    manifest = load_config(_PackageJson, root / "package.json", diagnostics).pi
    for diagnostic in diagnostics:
        problems.add(diagnostic)
    return manifest
