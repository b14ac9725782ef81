"""An extension that counts what the server holds. It reads /proc, so it needs Linux."""

import asyncio
import gc
import json
import os
import sys
import threading
from collections import defaultdict
from pathlib import Path

from pi_rpc.store.manager import SessionManager

PROCESS = Path("/proc/self")


def setup(pi):
    @pi.register_command("census")
    def census(_, ctx):
        gc.collect()
        resident = int((PROCESS / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        gc.unfreeze()  # The collector does not list what the server has frozen.
        gc.collect()
        memory = {"blocks": sys.getallocatedblocks(), "resident": resident}
        loops = instances_of(asyncio.SelectorEventLoop)
        counts = {
            "descriptors": len(list((PROCESS / "fd").iterdir())),
            "threads": threading.active_count(),
            "tasks": sum(len(asyncio.all_tasks(loop)) for loop in loops),
            "processes": count_descendants(),
            "watches": sum(
                read(each).count("inotify wd:") for each in (PROCESS / "fdinfo").iterdir()
            ),
            "sessions": len(instances_of(SessionManager)),
        }
        gc.freeze()
        ctx.ui.notify(json.dumps(counts | memory))


def instances_of(kind):
    """Finds them without a list of all objects, whose megabytes would look like a leak."""
    return [each for each in gc.get_referrers(kind) if type(each) is kind]


def count_descendants():
    children = defaultdict(list)
    for process in Path("/proc").glob("[0-9]*"):
        if status := read(process / "stat"):
            children[int(status.rpartition(")")[2].split()[1])].append(int(process.name))
    found = list(children[os.getpid()])
    for pid in found:
        found += children[pid]
    return len(found)


def read(path):
    """Returns nothing for a process or a descriptor that has gone."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
