"""The flags that pi's front ends pass, spelt as ours. Only `--mode rpc` reads them so."""

import os
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path

_SHORT = {
    "-a": "--approve",
    "-c": "--continue",
    "-e": "--extension",
    "-n": "--name",
    "-na": "--no-approve",
    "-nbt": "--no-builtin-tools",
    "-nc": "--no-context-files",
    "-ne": "--no-extensions",
    "-np": "--no-prompt-templates",
    "-ns": "--no-skills",
    "-nt": "--no-tools",
    "-r": "--resume",
    "-t": "--tools",
    "-v": "--version",
    "-xt": "--exclude-tools",
}
# We have no themes and no terminal here, and reach the network only when told to.
_WITHOUT_EFFECT = ("--no-themes", "--offline", "--verbose")
_WITHOUT_EFFECT_AND_WITH_VALUE = ("--theme", "--use-theme", "--tui-mode")
_REFUSED = {
    "--api-key": "Put the key in auth.json, models.json or the environment.",
    "--fork": "Pass --session, then send the command clone.",
    "--no-builtin-tools": "Pass --exclude-tools read,bash,edit,write.",
    "--no-context-files": "AGENTS.md and CLAUDE.md are always read.",
    "--no-prompt-templates": "Turn templates off in the setting prompts.",
    "--no-skills": "Turn skills off in the setting skills.",
    "--prompt-template": "Add the path to the setting prompts.",
    "--resume": "Pass --session or --continue.",
    "--session-id": "Pass --session with the id of a stored session.",
    "--skill": "Add the path to the setting skills.",
}


def speaks_pi(argv: Sequence[str]) -> bool:
    return "--mode=rpc" in argv or ("--mode", "rpc") in pairwise(argv)


def respell(argv: Sequence[str], thinking_levels: Collection[str]) -> list[str]:
    """Raises `ValueError` for a flag whose feature we lack."""
    ours: list[str] = []
    additions: list[str] = []
    words = iter(argv)
    for word in words:
        flag = _SHORT.get(word, word)
        if advice := _REFUSED.get(flag.partition("=")[0]):
            raise ValueError(f"pi's flag {word.partition('=')[0]} is not supported. {advice}")
        if flag in _WITHOUT_EFFECT_AND_WITH_VALUE:
            next(words, None)
        elif flag not in ("--model", "--name", "--system-prompt", "--append-system-prompt"):
            ours += [] if flag in _WITHOUT_EFFECT else [flag]
        elif (value := next(words, None)) is None:
            raise ValueError(f"{word} needs a value")
        elif flag == "--append-system-prompt":
            additions.append(_text_or_file(value))
        elif flag == "--system-prompt":
            ours.append(f"{flag}={_text_or_file(value)}")
        elif flag == "--model" and value.rpartition(":")[2] in thinking_levels and ":" in value:
            model, _, level = value.rpartition(":")
            ours = [f"--thinking={level}", *ours, f"{flag}={model}"]  # A later --thinking wins.
        else:
            ours.append(f"{flag}={value}")
    return [*ours, "--append-system-prompt=" + "\n\n".join(additions)] if additions else ours


def _text_or_file(value: str) -> str:
    if not os.path.isfile(value):  # noqa: PTH113 - it takes text that no path could be.
        return value
    from pi_rpc.workspace.config_files import ConfigFileError, read_config_text

    try:
        return read_config_text(Path(value)) or ""
    except ConfigFileError as error:
        raise ValueError(f"{value}: {error.problem}") from error
