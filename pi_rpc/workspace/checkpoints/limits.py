"""How much checkpoints may take, and the trouble after which it is no use trying again."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_files: int
    max_file_bytes: int
    max_total_bytes: int
    """For one directory. Its present files may take half, so that there is room for history."""


class UnavailableError(OSError):
    """There is no git, or the directory is too large. Other `OSError`s may pass."""
