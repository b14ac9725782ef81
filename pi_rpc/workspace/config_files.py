"""Reads, validates and saves configuration files, as people and their editors write them.

`load_config` is the one loader. A bad value is dropped and named in a diagnostic, and the rest of
the file still takes effect.
"""

import json
import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

from pydantic import BaseModel, ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import ErrorDetails, PydanticCustomError

from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.atomic import replace_file
from pi_rpc.workspace.charsets import decode_text
from pi_rpc.workspace.locations import make_private_dirs
from pi_rpc.workspace.positions import with_lf

_Model = TypeVar("_Model", bound=BaseModel)
_Key: TypeAlias = tuple[str | int, ...]

_DROPPED = object()
_STALE_SECONDS = 10  # As in pi, whose holders touch the lock more often than this.
_STALE_SECONDS_FOR_KEYS = 30
_LOCK_ATTEMPTS = 100
_LOCK_PAUSE_SECONDS = 0.02
_MAX_BYTES = 16 * 1024 * 1024
_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[}\]])")


class ConfigFileError(Exception):
    """A file exists and cannot be used."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} was not loaded: {problem}")
        self.problem = problem
        self.diagnostic = Diagnostic(severity="error", message=str(self), path=str(path))


class JsonConfig(NamedTuple):
    values: JsonObject
    has_comments: bool = False


class Problems:
    """Collects diagnostics about the files that could not be loaded, so that the rest are."""

    def __init__(self) -> None:
        self._noted: dict[Diagnostic, None] = {}

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Returns each problem once, in the order in which they were met."""
        return list(self._noted)

    def add(self, diagnostic: Diagnostic) -> None:
        self._noted[diagnostic] = None

    def warn(self, path: Path, problem: str) -> Diagnostic:
        """Adds and returns a warning. `problem` ends a sentence that starts with the path."""
        warning = Diagnostic(severity="warning", message=f"{path} {problem}", path=str(path))
        self.add(warning)
        return warning

    def read(self, path: Path) -> str | None:
        """Returns the file's text, or `None` if it is missing or cannot be used."""
        try:
            return read_config_text(path)
        except ConfigFileError as error:
            self.add(error.diagnostic)
            return None


def read_config_text(path: Path) -> str | None:
    """Returns the text with LF line ends and no byte order mark, or `None` if there is no file."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
            raise ConfigFileError(path, "it is not an ordinary file.")
        if status.st_size > _MAX_BYTES:
            raise ConfigFileError(path, f"it is larger than {_MAX_BYTES >> 20} MiB.")
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        for each in (path, *path.parents):
            if os.path.lexists(each) and not each.exists():
                raise ConfigFileError(path, f"{each} is a link that leads nowhere.") from None
        return None
    except OSError as error:
        raise ConfigFileError(path, f"{error.strerror}.") from error
    return config_text(data)


def may_mention(path: Path, word: str) -> bool:
    """Tells whether a file that could not be parsed may hold a word, in any letter case."""
    try:
        return word.casefold() in (read_config_text(path) or "").casefold()
    except ConfigFileError:
        return True


def config_text(data: bytes) -> str:
    return with_lf(decode_text(data).lstrip("\ufeff"))


def read_config_json(path: Path) -> JsonConfig:
    """Reads a JSON object that may have comments and trailing commas. A missing file is empty."""
    text = read_config_text(path) or ""
    uncommented = _COMMENT.sub(_blank_unless_string, text)
    plain = _TRAILING_COMMA.sub(_blank_unless_string, uncommented)
    try:
        values = json.loads(plain) if plain.strip() else {}
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ConfigFileError(path, f"{place}: {error.msg}.") from error
    except (ValueError, RecursionError) as error:
        raise ConfigFileError(path, f"{error}.") from error
    if not isinstance(values, dict):
        raise ConfigFileError(path, "it must hold a JSON object.")
    return JsonConfig(values, has_comments=uncommented != text)


def _blank_unless_string(match: re.Match[str]) -> str:
    """Replaces a match with spaces, which keep the lines and columns that an error will name."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def load_config(
    model: type[_Model],
    path: Path,
    diagnostics: list[Diagnostic],
    *,
    prepare: Callable[[JsonObject], None] | None = None,
    by_name: bool | None = None,
) -> _Model:
    """Loads a JSON file into a model whose fields all have defaults.

    `prepare` may change the file's values before they are validated.
    """
    try:
        values = read_config_json(path).values
    except ConfigFileError as error:
        diagnostics.append(error.diagnostic)
        values = {}
    if prepare:
        prepare(values)
    # Most users lack most files, and are spared building the validator.
    loaded = validate_config(model, values, path, diagnostics, by_name=by_name) if values else None
    return loaded or model.model_construct()


def validate_config(
    model: type[_Model],
    values: object,
    path: Path | None,
    diagnostics: list[Diagnostic],
    *,
    under: _Key = (),
    by_name: bool | None = None,
) -> _Model | None:
    """Returns the valid values as a model, or `None` if they do not make one.

    Each bad value is dropped and named in `diagnostics`. An object that lacks a required key is
    dropped too, as is a list that loses all its items. `under` is where the values are in the file.
    With `by_name=False`, a key counts only in camel case.
    """
    is_first_pass = True
    while values is not _DROPPED:
        try:
            return model.model_validate(values, by_name=by_name)
        except ValidationError as error:
            faults = error.errors()
        for fault in faults:
            # A key that is missing only later was dropped as invalid, and has been named.
            if is_first_pass or fault["type"] != "missing":
                key, problem = _explain(fault, (*under, *fault["loc"]))
                diagnostics.append(ignored_value(path, _spell(key), problem))
        values = _without(values, [fault["loc"] for fault in faults])
        is_first_pass = False
    return None


def ignored_value(path: Path | None, key: str, problem: str) -> Diagnostic:
    message = f"{key} in {path or 'the given settings'} was ignored. {problem}."
    return Diagnostic(severity="warning", message=message, path=str(path) if path else None)


def _fail_as_a_whole(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError as error:
        context = {"cause": error.errors()[0]}
        raise PydanticCustomError("all_or_nothing", "A part is invalid", context) from None


ALL_OR_NOTHING = WrapValidator(_fail_as_a_whole)
"""Annotates a value that is dropped whole if a part is bad, since the rest would mislead."""


def _explain(fault: ErrorDetails, key: _Key) -> tuple[_Key, str]:
    if fault["type"] == "all_or_nothing":
        cause = fault["ctx"]["cause"]
        inner, problem = _explain(cause, (*key, *cause["loc"]))
        return inner, problem if inner == key else f"{problem}, so all of {_spell(key)} is left out"
    # pydantic's own wording of these names our class.
    is_no_object = fault["type"] in ("model_type", "dict_type")
    return key, "Input should be an object" if is_no_object else fault["msg"]


def _spell(key: _Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]


def _without(value: Any, bad_keys: list[_Key]) -> Any:
    """Returns a copy without the bad values. For a key that is missing, its parent is dropped."""
    is_list = isinstance(value, list | tuple)
    items = dict(enumerate(value)) if is_list else dict(value) if isinstance(value, Mapping) else {}
    present = set(map(_as_in_errors, items))
    below: dict[object, list[_Key]] = defaultdict(list)
    for key in bad_keys:
        if not key or key[0] not in present:
            return _DROPPED
        below[key[0]].append(key[1:])
    for name in items:
        if inner := below.get(_as_in_errors(name)):
            items[name] = _without(items[name], inner)
    kept = {name: item for name, item in items.items() if item is not _DROPPED}
    return (list(kept.values()) or _DROPPED) if is_list else kept


def _as_in_errors(name: object) -> object:
    """Spells a key as pydantic's errors do, which cannot hold a lone surrogate."""
    if isinstance(name, str):
        return name.encode(errors="surrogatepass").decode(errors="replace")
    return name


def save_config_keys(path: Path, values: Mapping[str, object]) -> Diagnostic | None:
    """Sets top-level keys in a JSON file that pi or another server may be changing too.

    `None` removes a key. If the file cannot be changed safely, the result says why.
    """

    def merge(old: JsonObject) -> JsonObject:
        return {k: v for k, v in {**old, **values}.items() if v is not None or k not in values}

    try:
        update_config(path, merge)
    except ConfigFileError as error:
        message = f"Could not save {', '.join(values)} in {path}: {error.problem}"
        return Diagnostic(severity="warning", message=message, path=str(path))
    return None


def update_config(
    path: Path, change: Callable[[JsonObject], JsonObject | None], *, holds_keys: bool = False
) -> None:
    """Replaces a JSON file's values with what `change` makes of them, under pi's lock.

    If `change` returns `None`, nothing is written. A file that cannot be changed without loss
    raises `ConfigFileError`. One that `holds_keys` is left open to its owner alone.
    """
    # pi locks its file of keys where a link leads, and for as long as it renews a login.
    locked = Path(os.path.realpath(path)) if holds_keys else path
    try:
        make_private_dirs(path.parent)
        with _locked(locked, _STALE_SECONDS_FOR_KEYS if holds_keys else _STALE_SECONDS):
            config = read_config_json(path)
            if (values := change(config.values)) is None:
                return
            if not config.has_comments:
                if holds_keys:
                    with suppress(FileNotFoundError):
                        path.chmod(path.stat().st_mode & 0o600)
                _write(path, values)
                return
        problem = "its comments would be lost. Make the change by hand."
    except ConfigFileError as error:
        problem = f"{error.problem} Mend the file, then try again."
    except OSError as error:
        problem = f"{error.strerror or error}."
    except (TypeError, ValueError, RecursionError) as error:
        problem = f"{error}."
    raise ConfigFileError(path, problem)


def is_locked(path: Path) -> bool:
    """Tells whether pi's lock is held on a file of keys."""
    return Path(f"{os.path.realpath(path)}.lock").is_dir()


def _write(path: Path, values: Mapping[str, object]) -> None:
    text = json.dumps(values, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    replace_file(path, text.encode("utf-8", "backslashreplace"), mode=0o600)


@contextmanager
def _locked(path: Path, stale_seconds: float) -> Iterator[None]:
    """Holds pi's lock, which is a directory. A plain file of that name would break pi."""
    lock = path.with_name(f"{path.name}.lock")
    for _ in range(_LOCK_ATTEMPTS):
        with suppress(FileExistsError):
            lock.mkdir()
            break
        with suppress(FileNotFoundError):
            if abs(time.time() - lock.stat().st_mtime) > stale_seconds:
                lock.rmdir()
            else:
                time.sleep(_LOCK_PAUSE_SECONDS)
    else:
        raise TimeoutError(f"another process holds {lock}. Try again in a few seconds")
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            lock.rmdir()
