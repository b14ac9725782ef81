"""pi's packages, where pi has put them. We install and update none."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from pi_rpc.resources.places import exists
from pi_rpc.resources.problems import Problems
from pi_rpc.resources.settings import Package, ResourceLists
from pi_rpc.workspace.config_files import ConfigFileError, read_config_json
from pi_rpc.workspace.locations import absolute

_NPM = re.compile(r"npm:\s*(?P<name>@?[^@]+)")
_GIT = re.compile(
    r"""(?=git:|https?://|ssh://) (?:git:(?!//))? (?:\w+://)? (?:[^@/]+@)?
    (?P<host>[^/:]+) (?::[0-9]+(?=/))? [/:] (?P<repository>[^@\#]+?) (?:\.git)? /? (?:[@\#].*)?""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class InstalledPackage:
    root: Path
    manifest: ResourceLists | None
    """The `pi` key of its package.json. Without one, the usual folder names apply."""
    entries: list[Package]
    """What the settings say of it, to be applied in order."""


def installed_packages(
    layers: list[tuple[Path, list[Package]]], problems: Problems
) -> list[InstalledPackage]:
    """The packages of each settings folder. An earlier entry replaces or adjusts a later one."""
    mentions: dict[Path, tuple[Path, list[Package]]] = {}
    for base, packages in layers:
        for package in packages:
            place = _place(package.source, base)
            _, earlier = mentions.get(place, (base, []))
            if not any(entry.autoload for entry in earlier):
                mentions[place] = (base, [package, *earlier])
    found = []
    for place, (base, entries) in mentions.items():
        if exists(root := base / place):
            found.append(InstalledPackage(root, _manifest(root, problems), entries))
        else:
            problems.warn(
                base / "settings.json",
                f"names a package that is not at {root}. Install it with `pi install`, "
                "or remove it from packages.",
            )
    return found


def _place(source: str, base: Path) -> Path:
    """Relative for npm and git, so that it is the same in the user's and a project's settings."""
    if npm := _NPM.match(source):
        return Path("npm/node_modules", npm["name"])
    if git := _GIT.fullmatch(source):
        return Path("git", git["host"], git["repository"])
    return absolute(source, base)


def _manifest(root: Path, problems: Problems) -> ResourceLists | None:
    path = root / "package.json"
    try:
        manifest = read_config_json(path).values.get("pi")
        return None if manifest is None else ResourceLists.model_validate(manifest)
    except ConfigFileError as error:
        problems.add(error.diagnostic)
    except ValidationError:
        problems.warn(path, 'has a "pi" key that was ignored: it must hold lists of paths.')
    return None
