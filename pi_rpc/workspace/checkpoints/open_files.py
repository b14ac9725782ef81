"""Tells which files other programs have open. Only Linux says."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def held_open(prefix: str) -> Iterator[str]:
    """Yields the files under a folder that a process has open, or has mapped as shared."""
    mapped = re.compile(rb"^\S+ ...s [^/\n]*%b(.*)" % re.escape(os.fsencode(prefix)), re.MULTILINE)
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            # The descriptors come first, since a file is mapped before it is closed.
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    if (target := os.readlink(descriptor)).startswith(prefix):  # noqa: PTH115
                        yield target[len(prefix) :]
            if os.fsencode(prefix) in (maps := (process / "maps").read_bytes()):
                yield from map(os.fsdecode, mapped.findall(maps))
