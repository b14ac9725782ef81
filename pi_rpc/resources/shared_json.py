"""Changing a JSON file that pi, or another server, may be changing too."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pi_rpc.types.diagnostics import Diagnostic
from pi_rpc.workspace.atomic import replace_file
from pi_rpc.workspace.config_files import ConfigFileError, read_config_json
from pi_rpc.workspace.locations import make_private_dirs

_STALE_SECONDS = 10  # As in pi, whose holders touch the lock more often than this.
_LOCK_ATTEMPTS = 100
_LOCK_PAUSE_SECONDS = 0.02


def set_keys(path: Path, values: Mapping[str, object]) -> Diagnostic | None:
    """Set top-level keys (`None` removes one), or leave the file alone and say why."""
    try:
        make_private_dirs(path.parent)
        with _locked(path):
            config = read_config_json(path)
            if not config.has_comments:
                merged = {**config.values, **values}
                _write(path, {k: v for k, v in merged.items() if v is not None or k not in values})
                return None
        problem = "its comments would be lost. Make the change by hand."
    except ConfigFileError as error:
        problem = f"{error.problem} Mend the file, then try again."
    except OSError as error:
        problem = f"{error.strerror or error}."
    except (TypeError, ValueError, RecursionError) as error:
        problem = f"{error}."
    message = f"Could not save {', '.join(values)} in {path}: {problem}"
    return Diagnostic(severity="warning", message=message, path=str(path))


def _write(path: Path, values: Mapping[str, object]) -> None:
    text = json.dumps(values, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    replace_file(path, text.encode("utf-8", "backslashreplace"), mode=0o600)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold pi's lock, which is a directory. A plain file of that name would break pi."""
    lock = path.with_name(f"{path.name}.lock")
    for _ in range(_LOCK_ATTEMPTS):
        with suppress(FileExistsError):
            lock.mkdir()
            break
        with suppress(FileNotFoundError):
            if abs(time.time() - lock.stat().st_mtime) > _STALE_SECONDS:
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
