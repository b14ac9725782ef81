"""Refuses the tool calls that would destroy an API key that was hidden from the model.

The model sees a placeholder where a file has a key. It must not store that in the key's place,
nor overwrite the key's only copy. Such calls are refused. Putting the real key back instead would
let the model send a key to any place that it can write to.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from pi_rpc.tools.tool import HaltingToolError
from pi_rpc.workspace.charsets import decode_text
from pi_rpc.workspace.command_files import named_by_command
from pi_rpc.workspace.disk_files import read_file
from pi_rpc.workspace.redaction import REDACTED, secrets_in

_PLACEHOLDER = re.escape(REDACTED)
# As in `KEY="..."`, `key: Bearer ...` or `db://user:...`, also with the brackets escaped for sed.
_AS_VALUE = re.compile(rf"""(?:(?<![=!<>])=|:|Bearer)[ \t]*\\?["'`]?\\?{_PLACEHOLDER[:-2]}""")
_IN_PROSE = re.compile(rf"(?:\w[,.]?\s+|^)(\\?`){_PLACEHOLDER}\1", re.MULTILINE)
_SEARCH = re.compile(r"\s*(?:git )?(?:grep|rg) [^\n;&|<>$`]*")
_WRITING_TOOL = re.compile("write|save|create", re.IGNORECASE)
_SEARCHED_BYTES = 1024 * 1024
_SEARCHED_FILES = 2000
_GENERATED = frozenset(
    {".git", ".venv", "venv", "node_modules", "__pycache__", ".mypy_cache", ".pytest_cache"}
    | {".cache", ".next", "build", "dist", "target", "logs"}
)
_HOW_TO_COPY = (
    "Copy the key with a bash command that reads it from its file, such as "
    """`sed -n 's/^KEY = "\\(.*\\)"$/KEY=\\1/p' app.py >> .env`, or ask the user to. """
    "Remove the original only in a later call."
)


def check_command(command: str, cwd: Path, secrets: Collection[str]) -> None:
    """Refuses a command that uses the placeholder, or writes over a key's only copy."""
    if not _SEARCH.fullmatch(command):
        _check_text(command)
    if secrets:
        named = named_by_command(command, cwd)
        sources = [Path(each) for each in named.copied | named.moved]
        for path in sorted(named.overwritten):
            _check_overwrite(path, cwd, secrets, sources)


def check_custom_call(tool: str, arguments: object, cwd: Path, secrets: Collection[str]) -> None:
    """Refuses a call of a tool that is not built in, which may store any of its arguments.

    Only its name can tell whether it overwrites the files that it is given.
    """
    texts = list(_texts(arguments))
    for text in texts:
        _check_text(text)
    for text in texts if _WRITING_TOOL.search(tool) else ():
        _check_overwrite(text, cwd, secrets)


def check_change(
    name: str, path: Path, old: str, new: str, cwd: Path, secrets: Collection[str]
) -> None:
    """Refuses a file's new text if it gains the placeholder or loses a key's only copy.

    A file that has the placeholder's own text and no key may gain more, though not as a value.
    """
    keys = secrets_in(old, secrets)
    dropped = [key for key in keys if key not in new]
    if dropped and new.count(REDACTED) > old.count(REDACTED):
        raise HaltingToolError(
            f"Not written: {REDACTED} would replace the real key in {name}. "
            "Use edit on the text around it."
        )
    is_about_it = REDACTED in old and not keys
    gains_value = len(_AS_VALUE.findall(new)) > len(_AS_VALUE.findall(old))
    if gains_value or (_uses(new) > _uses(old) and not is_about_it):
        raise _placeholder_error(f"{name} is unchanged")
    _require_copies(name, path, cwd, dropped)


def _check_text(text: str) -> None:
    if _uses(text) or _AS_VALUE.search(text):
        raise _placeholder_error("Not run")


def _check_overwrite(
    name: str, cwd: Path, secrets: Collection[str], sources: Iterable[Path] = ()
) -> None:
    _require_copies(name, cwd / name, cwd, secrets_in(_text_of(cwd / name), secrets), sources)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _uses(text: str) -> int:
    """Counts the placeholders, but for those that a sentence mentions in backticks."""
    count = text.count(REDACTED)
    return count and count - len(_IN_PROSE.findall(text))


def _placeholder_error(outcome: str) -> HaltingToolError:
    return HaltingToolError(
        f"{outcome}: {REDACTED} only hides a key from you, and would be used in its place. "
        f"{_HOW_TO_COPY} If you mean these very words, split them in bash: "
        "'[redacted API ''key]'."
    )


def _require_copies(
    name: str, path: Path, cwd: Path, keys: Collection[str], sources: Iterable[Path] = ()
) -> None:
    """Looks for the keys in what a command reads, beside the file, and in the project."""
    for other in chain(sources, path.parent.glob("*"), _project_files(cwd)) if keys else ():
        if not keys:
            return
        with suppress(OSError, ValueError):
            if not (path.exists() and other.samefile(path)):
                data = read_file(other, _SEARCHED_BYTES)  # Guessing each encoding would be slow.
                keys = [key for key in keys if key.encode() not in data]
    if keys:
        raise HaltingToolError(
            f"{name} is unchanged: it holds a key that is hidden from you, and no other file in "
            f"the project has a copy. {_HOW_TO_COPY} If the key is safe elsewhere or is to be "
            "discarded, delete its line with sed first."
        )


def _project_files(cwd: Path) -> Iterator[Path]:
    """Yields the files nearest the top. A copy in a generated folder would not last."""
    entries = list(cwd.glob("*"))
    for entry in entries:
        yield entry
        if len(entries) < _SEARCHED_FILES and entry.name not in _GENERATED:
            with suppress(OSError):
                entries += () if entry.is_symlink() else islice(entry.iterdir(), _SEARCHED_FILES)


def _text_of(path: Path) -> str:
    try:
        return decode_text(read_file(path, _SEARCHED_BYTES))
    except (OSError, ValueError):
        return ""
