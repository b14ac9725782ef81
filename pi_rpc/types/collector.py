"""Keeps the garbage collector from searching what holds no garbage: imports and parsed JSON.

The collector belongs to the whole process, so nothing here acts in a program that embeds us.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 50_000
_SOME_OBJECTS = 5_000
_searches_at_promotion = -1
_is_our_process = False
_has_frozen = False


def allow_collector_tuning() -> None:
    """Lets `collector_paused` act. Only a process that is our own may call this."""
    global _is_our_process
    _is_our_process = True


def freeze_for_good() -> None:
    """Keeps the collector, and `collector_paused`, away from the objects that forks will share."""
    global _has_frozen
    _has_frozen = True  # To ask the collector would take a walk through all of them.
    gc.freeze()


@contextmanager
def collector_paused(*, for_imports: bool = False, short_lived: bool = False) -> Iterator[None]:
    """Spares the block's objects a search during it and, if they are many, after it too.

    `short_lived` objects have no cycles and are soon dropped, so they never call for a search.
    """
    if not (_is_our_process and gc.isenabled()):
        yield  # Whoever paused it may be another thread, and may resume it at any moment.
        return
    gc.disable()
    try:
        yield
    finally:
        if for_imports or (short_lived and gc.get_count()[0] > _SOME_OBJECTS):
            _promote()  # Imports happen once, so neither kind can pile up.
        elif gc.get_count()[0] > _MANY_OBJECTS:
            _promote_or_collect()
        gc.enable()


def _promote() -> None:
    """Moves all objects to the oldest generation, which otherwise takes two searches of them."""
    # Whoever has frozen objects wants them to stay so.
    if not (_has_frozen or gc.get_freeze_count()):
        gc.freeze()
        gc.unfreeze()


def _promote_or_collect() -> None:
    """The collector does not count promoted objects towards its next full search, so the closed
    sessions among them could pile up. Hence there is a full search between any two promotions."""
    global _searches_at_promotion
    if _searches_at_promotion == (searches := gc.get_stats()[-1]["collections"]):
        gc.collect()
    else:
        _promote()
        _searches_at_promotion = searches
