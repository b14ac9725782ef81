"""Every place where resources are looked for, in order of precedence.

The project's settings, the project's folders, the user's settings, the user's folders, packages.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from pi_rpc.resources.folders import find_extensions, find_skills, find_templates, is_extension
from pi_rpc.resources.packages import InstalledPackage, installed_packages
from pi_rpc.resources.patterns import ADJUSTMENTS, below, select, split_glob
from pi_rpc.resources.places import exists, is_folder, real
from pi_rpc.resources.problems import Problems
from pi_rpc.resources.settings import Settings

Kind: TypeAlias = Literal["extensions", "skills", "prompts"]

_FINDERS = {"extensions": find_extensions, "skills": find_skills, "prompts": find_templates}


@dataclass(frozen=True)
class Layer:
    """The user's resources, or a trusted project's."""

    folder: Path
    settings: Settings
    shared_skills: Sequence[Path]


class Discovery:
    def __init__(self, layers: Sequence[Layer], problems: Problems) -> None:
        self._layers = layers
        self._problems = problems
        self._packages = installed_packages(
            [(layer.folder, layer.settings.packages) for layer in layers], problems
        )

    def find(
        self, kind: Kind, *, first: Iterable[Path] = (), last: Iterable[Path] = ()
    ) -> list[Path]:
        """The files of one kind, each once, between those at the `first` and `last` paths."""
        found = [file for path in first for file in self._at(kind, path)]
        for layer in self._layers:
            found += self._in_layer(kind, layer)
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
                found += select(skills, _adjustments(entries), folder.parent)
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
                chosen = select(found, filters or [], root, start=chosen)
            elif filters != []:
                chosen = select(found, filters or [], root)
        return chosen

    def _listed(
        self, kind: Kind, entries: Sequence[str], base: Path, usual: Sequence[Path] = ()
    ) -> list[Path]:
        """What a list names, then the `usual` files, less what the list turns off."""
        found = []
        for entry in entries:
            if entry.startswith((*ADJUSTMENTS, "builtin:")):  # pi's built-in extensions.
                continue
            root, glob = split_glob(entry, base)
            found += below(root, glob, self._at(kind, root))
        return select([*found, *usual], _adjustments(entries), base)

    def _at(self, kind: Kind, path: Path) -> list[Path]:
        """The resources at a path that someone gave by name."""
        if not exists(path):
            self._problems.warn(path, f"is listed among the {kind}, but does not exist.")
            return []
        if not is_folder(path) or (kind == "extensions" and is_extension(path)):
            return [path]
        return _FINDERS[kind](path, self._problems)


def _adjustments(entries: Sequence[str]) -> list[str]:
    return [entry for entry in entries if entry.startswith(ADJUSTMENTS)]
