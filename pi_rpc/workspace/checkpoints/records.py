"""Sets of changes, each in a file beside the repository. Their methods block.

A record is `{"version": 1, "changes": {path: [before, after]}}`. Each side is null, or else
`[mode, size, blob, modified_ns]`.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from pi_rpc.types.jsonio import decode_json, encode_json
from pi_rpc.workspace.atomic import replace_file
from pi_rpc.workspace.checkpoints.changes import Change, Changes, Version

_FORMAT = 1


def record_name(key: str) -> str:
    """A key may hold any text."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]


class Records:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, key: str, changes: Changes) -> None:
        data = encode_json({"version": _FORMAT, "changes": changes})
        replace_file(self.folder / record_name(key), data, mode=0o600)

    def read(self, keys: Iterable[str]) -> dict[str, Changes]:
        """Those that exist and are whole."""
        names = {path.name for path in self.folder.glob("*")}
        paths = {key: self.folder / name for key in keys if (name := record_name(key)) in names}
        return {key: found for key, path in paths.items() if (found := load(path)) is not None}

    def newest_first(self) -> list[Path]:
        return sorted(self.folder.iterdir(), key=lambda path: -path.stat().st_mtime_ns)


def load(path: Path) -> Changes | None:
    try:
        record = decode_json(path.read_bytes())
        if record["version"] != _FORMAT:
            return None
        return {
            name: Change(*(side and Version(*side) for side in sides))
            for name, sides in record["changes"].items()
        }
    except (FileNotFoundError, ValueError, TypeError, LookupError, AttributeError):
        return None
