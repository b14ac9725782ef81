"""Importing only as much of an SDK as is used.

An SDK's `__init__.py` files import thousands of generated modules, only to hand their names on.
That takes over a second, and we use a few dozen. So these files are read instead of run, and a
name is imported when it is asked for. Asking for any other name runs the file after all, so an
extension still finds the whole SDK.

This changes imports for the whole process, so only our own server asks for it.
"""

import re
import sys
import threading
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType

_ROOTS = ("anthropic", "openai")
_PACKAGES = re.compile(r"(anthropic|openai)(\.lib|\.types(\..+)?)?")
# The modules of the client. A root's others may import it in turn, and count on its having run.
_CLIENT_MODULES = ("._base_client", "._client", "._exceptions", "._types", "._version")
# The client imports these, and calls them only for an extension. Their modules bring in a thousand
# more. If a release moves them, its import is slower and nothing breaks.
_SELDOM_CALLED = {
    "anthropic.lib._tracing": "finish_api_call_span",
    "anthropic._error_classes": "make_status_error",
}
# Cycles that can be entered only where the root would have entered them.
_IMPORT_FIRST = {"anthropic.lib.threads": "anthropic.lib.tools"}

_IMPORT = re.compile(r"^from (\.+\w[\w.]*) import (?:\(([^)]*)\)|(.*))", re.MULTILINE)
_NAME = re.compile(r"(\w+)(?: as (\w+))?")
_COMMENT = re.compile(r"#.*|from __future__ import annotations")


def import_sdks_lazily() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not (name in _SELDOM_CALLED or name in _IMPORT_FIRST or _PACKAGES.fullmatch(name)):
            return None
        spec = PathFinder.find_spec(name, path)
        if not (spec and isinstance(spec.loader, SourceFileLoader)):
            return None
        if name in _SELDOM_CALLED or spec.loader.is_package(name):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if first := _IMPORT_FIRST.get(self.name):
            import_module(first)
        source = _COMMENT.sub("", self.get_source(self.name) or "")
        is_root = self.name in _ROOTS
        # A root does more than import: it sets up logging and renames classes. We need neither.
        if not (is_root or self.name in _SELDOM_CALLED) and _IMPORT.sub("", source).strip():
            super().exec_module(module)
            return
        self._module = module
        self._has_run = False
        self._running_in: set[int] = set()
        self._origins = {
            alias or name: (origin, name)
            for origin, in_brackets, on_line in _IMPORT.findall(source)
            if not is_root or origin in _CLIENT_MODULES
            for name, alias in _NAME.findall(in_brackets or on_line)
        }
        vars(module).update(__getattr__=self._resolve, __dir__=self._names)
        if function := _SELDOM_CALLED.get(self.name):
            setattr(module, function, partial(self._call, function))
        self._own_names = set(vars(module))
        if is_root:  # The modules under the client form cycles, which only some ways in get past.
            import_module("._client", self.name)

    def _call(self, function: str, /, *args: object, **kwargs: object) -> object:
        self._run()
        return getattr(self._module, function)(*args, **kwargs)

    def _resolve(self, name: str) -> object:
        known = vars(self._module)
        if name in self._origins:
            origin, own_name = self._origins[name]
            known[name] = getattr(import_module(origin, self.name), own_name)
        elif self._has_submodule(name):
            known[name] = import_module(f"{self.name}.{name}")
        elif name == "__all__" or name[:2] != "__":  # Tools probe modules for special names.
            self._run()
            if name not in known and known["__getattr__"] != self._resolve:
                return known["__getattr__"](name)  # The file has put its own in place of ours.
        if name not in known:
            raise AttributeError(f"module '{self.name}' has no attribute '{name}'")
        return known[name]

    def _has_submodule(self, name: str) -> bool:
        could_be = self.is_package(self.name) and name.isidentifier() and name[:2] != "__"
        return could_be and find_spec(f"{self.name}.{name}") is not None

    def _names(self) -> list[str]:
        self._run()
        known = vars(self._module)
        return list(known if known["__dir__"] == self._names else known["__dir__"]())

    def _run(self) -> None:
        """Two threads may both run the file, since a lock could deadlock with those of imports."""
        thread, known = threading.get_ident(), vars(self._module)
        if self._has_run or thread in self._running_in:
            return
        # The file would put its defaults over the likes of `openai.api_key = ...`.
        assigned = {
            name: value
            for name, value in known.copy().items()
            if name not in self._own_names and not isinstance(value, ModuleType)
        }
        self._running_in.add(thread)
        try:
            super().exec_module(self._module)
            self._has_run = True
        finally:
            self._running_in.remove(thread)
            known.update(assigned)
