"""Decides whether a project's own settings, resources and extensions may take effect."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pi_rpc.resources.paths import exists, project_dir, project_shared_skills, real
from pi_rpc.resources.settings import TrustDefault
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.config_files import ConfigFileError, read_config_json, save_config_keys
from pi_rpc.workspace.locations import absolute

_FILE_NAME = "trust.json"
_GUARDED = (
    "settings.json",
    "mcp.json",
    "extensions",
    "skills",
    "prompts",
    "SYSTEM.md",
    "APPEND_SYSTEM.md",
)


class Trust(NamedTuple):
    trusted: bool
    diagnostics: Sequence[Diagnostic] = ()


def decide_trust(
    cwd: Path, agent_dir: Path, *, override: bool | None, default: TrustDefault
) -> Trust:
    """Decides by the override, the nearest saved choice or else the default, where `ask` is no."""
    diagnostics = []
    trusted = override
    if trusted is None:
        try:
            trusted = _remembered(cwd, agent_dir / _FILE_NAME)
        except ConfigFileError as error:
            trusted = False  # What we cannot read may be a refusal.
            diagnostics.append(error.diagnostic)
    if trusted is None:
        trusted = default == "always"
    if not trusted and (skipped := _guarded_paths(cwd, agent_dir)):
        names = ", ".join(os.path.relpath(path, cwd) for path in skipped)
        advice = (
            "To trust it, start again without --no-approve."
            if override is False
            else "To trust it, start in that directory with --approve, or call session/reload "
            "with trustProject, which is remembered."
        )
        message = f"The project {cwd} is not trusted, so it was opened without {names}. {advice}"
        diagnostics.append(
            Diagnostic(
                severity="warning", message=message, path=str(skipped[0]), code="untrusted_project"
            )
        )
    return Trust(trusted, diagnostics)


def remember_trust(cwd: Path, agent_dir: Path, trusted: bool) -> Diagnostic | None:
    """Saves the choice for cwd and the folders below it, and returns any warning for the user."""
    path, folder = agent_dir / _FILE_NAME, real(cwd)
    problem = save_config_keys(path, {folder: trusted})
    if problem is None and trusted and Path(real(absolute("~"))).is_relative_to(folder):
        message = (
            f"Trusting {folder} also trusts every project in your home directory. "
            f"To undo that, remove its entry from {path}."
        )
        return Diagnostic(severity="warning", message=message, path=str(path))
    return problem


def _remembered(cwd: Path, path: Path) -> bool | None:
    choices = read_config_json(path).values
    start = Path(real(cwd))
    for folder in (start, *start.parents):
        choice = choices.get(str(folder))
        if isinstance(choice, bool):
            return choice
        if choice is not None:
            raise ConfigFileError(path, f'the value of "{folder}" must be true or false.')
    return None


def _guarded_paths(cwd: Path, agent_dir: Path) -> list[Path]:
    folder = project_dir(cwd, agent_dir)
    own = [folder / name for name in _GUARDED if exists(folder / name)] if folder else []
    return own + project_shared_skills(cwd)
