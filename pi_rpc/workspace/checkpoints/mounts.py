"""Tells which file systems a directory is on. Only Linux says."""

import os
import re
import sys
from pathlib import Path


def mounts_at(root: Path) -> list[tuple[Path, str]]:
    """Returns the mount that a directory is on and then those in it, each with its type."""
    above, inside = (Path("/"), ""), []
    table = Path("/proc/self/mountinfo").read_bytes() if sys.platform == "linux" else b""
    for line in table.splitlines():
        place = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split()[4])
        point, kind = os.fsdecode(place), line.partition(b" - ")[2].split()[0].decode()
        if f"{root}/".startswith(point.rstrip("/") + "/"):
            if len(point) >= len(str(above[0])):
                above = Path(point), kind
        elif point.startswith(os.path.join(root, "")):  # noqa: PTH118
            inside.append((Path(point), kind))
    return [above, *inside]
