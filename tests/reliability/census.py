"""An extension that counts what the server holds. It reads /proc, so it needs Linux."""

import asyncio
import gc
import json
import os
import sys
import threading
from pathlib import Path

PROCESS = Path("/proc/self")


def setup(pi):
    @pi.register_command("census")
    def census(_, ctx):
        gc.collect()
        threads = threading.enumerate()
        counts = {
            "descriptors": len(list((PROCESS / "fd").iterdir())),
            "threads": len(threads),
            "tasks": sum(
                type(each) is asyncio.Task and not each.done() for each in gc.get_objects()
            ),
            "children": sum(map(is_child, Path("/proc").glob("[0-9]*"))),
            "sessions": sum(type(each).__name__ == "SessionManager" for each in gc.get_objects()),
            "blocks": sys.getallocatedblocks(),
            "resident": int((PROCESS / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE"),
        }
        ctx.ui.notify(json.dumps(counts))


def is_child(process):
    try:
        return int((process / "stat").read_text().rpartition(")")[2].split()[1]) == os.getpid()
    except OSError:
        return False
