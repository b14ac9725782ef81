"""Keeps deeply nested imports from allocating the interpreter's stack over and over.

CPython keeps frames in chunks of 16 KB, and many versions hand a chunk back to the system as soon
as it is empty. Code that runs at a chunk's edge then pays for `mmap`, a page fault and `munmap` on
every call. On Python 3.11, that happens 6,000 times while Anthropic's SDK is imported.
"""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def call_with_roomy_stack(function: Callable[[], T]) -> T:
    """Calls the function with about 250 KB of stack in one piece, and returns its result."""
    return function()


# A chunk's size is a power of two. This frame is just over 256 KB, so half of its chunk stays free.
call_with_roomy_stack.__code__ = call_with_roomy_stack.__code__.replace(co_stacksize=33_000)
