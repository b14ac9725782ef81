"""Turns the variables of a command in a copy away from the original's code."""

import ast
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pi_rpc.workspace.copies.place import CopyPlace

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")
_PATHS_TO_A_REPOSITORY = """GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR
    GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES"""
_FINDERS_MAPPING = re.compile(r"^MAPPING\b[^=]*= (\{.*\})$", re.MULTILINE)


def variables_for(place: CopyPlace) -> dict[str, str | None]:
    """Returns the variables that differ in the copy, with `None` for those to unset. It blocks."""
    changed: dict[str, str | None] = dict.fromkeys(_PATHS_TO_A_REPOSITORY.split())
    for name in filter(os.environ.get, _SEARCH_PATHS):
        parts = os.environ[name].split(os.pathsep)
        changed[name] = os.pathsep.join(_in_copy(place, each) or each for each in parts)
    found = (_in_copy(place, each) for each in _editable_installs(changed.get("PATH")))
    if sources := list(dict.fromkeys(filter(None, found))):
        changed["PYTHONPATH"] = os.pathsep.join(filter(None, [changed.get("PYTHONPATH"), *sources]))
    return changed


def _in_copy(place: CopyPlace, path: str) -> str | None:
    own = place.counterpart(Path(os.path.realpath(path))) if path.startswith("/") else None
    return str(own) if own and own.exists() else None


def _editable_installs(search_path: str | None) -> Iterator[str]:
    """Yields the source folders that the Python on the path imports from, without running it."""
    if not (python := shutil.which("python3", path=search_path)):
        return
    for packages in Path(python).parent.parent.glob("lib/python3*/site-packages"):
        for file in [*packages.glob("*.pth"), *packages.glob("__editable__*_finder.py")]:
            with suppress(OSError, ValueError, SyntaxError):
                text = file.read_text()
                if file.suffix == ".pth":
                    yield from text.splitlines()
                elif mapping := _FINDERS_MAPPING.search(text):
                    for name, folder in ast.literal_eval(mapping[1]).items():
                        if Path(folder).name == name:
                            yield str(Path(folder).parent)
