"""Keeping the garbage collector from searching what holds no garbage: imports and parsed JSON."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 50_000
_searches_at_promotion = -1


@contextmanager
def collector_paused() -> Iterator[None]:
    """The block's objects are not searched during it and, if they are many, not after it either."""
    if not gc.isenabled():
        yield  # Whoever paused it may be another thread, and may resume it at any moment.
        return
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS:
            _promote_or_collect()
        gc.enable()


def promote_objects() -> None:
    """Move all objects to the oldest generation, which otherwise takes two searches of them."""
    if not gc.get_freeze_count():  # Whoever has frozen objects wants them to stay so.
        gc.freeze()
        gc.unfreeze()


def _promote_or_collect() -> None:
    """The collector does not count promoted objects towards its next full search, so the closed
    sessions among them could pile up. Hence there is a full search between any two promotions."""
    global _searches_at_promotion
    if _searches_at_promotion == (searches := gc.get_stats()[-1]["collections"]):
        gc.collect()
    else:
        promote_objects()
        _searches_at_promotion = searches
