"""Importing LSP's types without generating the methods of those that are never used.

pygls imports all 550 classes, and generating their methods would be over a third of our start-up.
So each class is finished when it is first made or inspected. It then lacks only `__slots__`.

This changes lsprotocol for the whole process, so only our own server asks for it.
"""

import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any

import attrs

_finishing = threading.RLock()


def import_lsp_types_lazily() -> None:
    """Call it before pygls is imported, and before there are other threads."""
    define = attrs.define
    vars(attrs)["define"] = lambda cls: _Unfinished(cls, define).cls
    try:
        import_module("lsprotocol.types")
    finally:
        vars(attrs)["define"] = define


class _Unfinished:
    """Stands in for a class's list of fields, and gives it a stand-in for `__init__`."""

    def __init__(self, cls: Any, define: Callable[..., object]) -> None:
        def init(instance: object, /, *args: object, **kwargs: object) -> None:
            self._finish()
            cls.__init__(instance, *args, **kwargs)

        self.cls, self._define = cls, define
        cls.__attrs_attrs__, cls.__init__ = self, init

    def __get__(self, *_: object) -> object:
        self._finish()
        return self.cls.__attrs_attrs__

    def _finish(self) -> None:
        with _finishing:
            if vars(self.cls)["__attrs_attrs__"] is self:
                self._define(self.cls, slots=False, init=True)  # Slots would need a new class.
