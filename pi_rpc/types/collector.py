"""Keeps the garbage collector from searching what holds no garbage: imports and parsed JSON.

A search of all objects stops every session for tenths of a second. So those objects are frozen,
and ordinary searches skip them. Freezing takes all that is alive, though, and a frozen session
stays in memory after it is closed. Hence all objects are searched after all: once the process is
idle after a session has closed, or at a large load if it has come to hold twice as many.

The collector belongs to the whole process, so nothing here acts in a program that embeds us.
"""

import gc
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 50_000
_SOME_OBJECTS = 5_000
_IDLE_SECONDS = 2.0
_IDLE_SHARE_OF_CPU = 0.01
_is_our_process = False
_blocks_in_use = 0
"""This is the size of the heap when it last held no frozen garbage to speak of."""
_awaiting_idleness = threading.Lock()


def allow_collector_tuning() -> None:
    """Lets `collector_paused` act. Only a process that is our own may call this."""
    global _is_our_process
    _is_our_process = True


def freeze_for_good() -> None:
    """Keeps ordinary searches away from all that is now alive, which is mostly imports."""
    global _blocks_in_use
    gc.freeze()
    _blocks_in_use = sys.getallocatedblocks()


@contextmanager
def collector_paused(*, for_imports: bool = False, short_lived: bool = False) -> Iterator[None]:
    """Spares the block's objects a search during it and, if they are many, after it too.

    `short_lived` objects have no cycles and are soon dropped, so fewer are worth sparing.
    """
    if not (_is_our_process and gc.isenabled()):
        yield  # Whoever paused it may be another thread, and may resume it at any moment.
        return
    gc.disable()
    blocks_before = sys.getallocatedblocks()
    try:
        yield
    finally:
        if for_imports:
            freeze_for_good()
        elif gc.get_count()[0] > (_SOME_OBJECTS if short_lived else _MANY_OBJECTS):
            # Sessions pile up only through loads, so other work can wait longer for a search.
            _freeze_for_now(sys.getallocatedblocks() - blocks_before, 4 if short_lived else 2)
        gc.enable()


def collect_when_idle() -> None:
    """Frees the frozen objects that are no longer used, once nobody is likely to wait for it."""
    if _is_our_process and _awaiting_idleness.acquire(blocking=False):
        threading.Thread(target=_await_idleness, name="pi-rpc collector", daemon=True).start()


def _freeze_for_now(new_blocks: int, most_growth: int) -> None:
    """Freezes all objects, after a search if the heap has grown so many times without the new."""
    global _blocks_in_use
    if sys.getallocatedblocks() - new_blocks > most_growth * _blocks_in_use:
        _search_all()
        _blocks_in_use -= new_blocks
    else:
        gc.freeze()


def _await_idleness() -> None:
    while True:
        before = time.process_time()
        time.sleep(_IDLE_SECONDS)
        if time.process_time() - before < _IDLE_SECONDS * _IDLE_SHARE_OF_CPU:
            break
    _awaiting_idleness.release()
    _search_all()


def _search_all() -> None:
    gc.unfreeze()
    gc.collect()
    freeze_for_good()
