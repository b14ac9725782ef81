"""Matches a message against a pattern, describes any difference, and fills in placeholders."""

import difflib
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pi_rpc.types.clock_and_ids import now_ms, to_iso
from pi_rpc.types.jsonio import encode_json, without_surrogates
from pi_rpc.types.usage import no_usage

PLACEHOLDER = re.compile(r"\$\{(\$|[a-z][A-Za-z0-9]*)\}")
PLACES = ("project", "home", "agentDir", "sessions", "modelUrl")
"""The variables that have a value from the start."""
LIKE = "$like"
INCLUDES = "$includes"
ABSENT = "${absent}"

_WILDCARDS: dict[str, Callable[[], object]] = {
    "${now}": now_ms,
    "${date}": lambda: to_iso(now_ms()),
    "${usage}": lambda: {**no_usage(), "input": 700, "output": 20, "totalTokens": 720},
}
"""Each matches whatever is like its example."""


@dataclass(frozen=True)
class Difference:
    path: str
    expected: object
    got: object
    """This is `ABSENT` if the field is missing."""


class Variables:
    """Holds the placeholders' values. Each is bound where it first is a pattern's whole string."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values: dict[str, Any] = {"$": "$", **values}
        self._taken: set[tuple[str, object]] = set()

    def match(self, pattern: object, value: object) -> list[Difference]:
        """Returns how the value differs from the pattern. Only a full match binds variables."""
        bound: dict[str, Any] = {}
        differences = list(self._compare(pattern, value, "", bound))
        if not differences:
            self.values.update(bound)
            self._taken.update((kind_of(name), each) for name, each in bound.items())
        return differences

    def allows(self, pattern: object, value: object) -> bool:
        return not any(self._compare(pattern, value, "", {}))

    def is_unbound(self, pattern: object) -> bool:
        """Returns whether the pattern is a variable that has no value yet."""
        name = _variable(pattern) if isinstance(pattern, str) else None
        return name is not None and name not in self.values

    def fill(self, pattern: Any, invent: Callable[[str], object] | None = None) -> Any:
        """Returns a value that the pattern matches. `invent` gives the values of new variables."""
        if isinstance(pattern, str):
            if pattern in _WILDCARDS:
                return _WILDCARDS[pattern]()
            if name := _variable(pattern):
                if invent and name not in self.values:
                    self.values[name] = invent(name)
                return self.values.get(name, pattern)
            return self._expand(pattern, {})
        if isinstance(pattern, list):
            return [self.fill(item, invent) for item in pattern]
        if isinstance(pattern, dict):
            if operator := operator_of(pattern):
                return self.fill(pattern[operator], invent)
            return {key: self.fill(item, invent) for key, item in pattern.items() if item != ABSENT}
        return pattern

    def _compare(
        self, pattern: Any, value: Any, path: str, bound: dict[str, Any]
    ) -> Iterator[Difference]:
        if isinstance(pattern, str):
            yield from self._compare_text(pattern, value, path, bound)
        elif operator_of(pattern) == LIKE:
            yield from _compare_shape(pattern[LIKE], value, path)
        elif operator_of(pattern) == INCLUDES and isinstance(value, list):
            yield from self._compare_in_any_order(pattern[INCLUDES], value, path, bound)
        elif isinstance(pattern, dict) and isinstance(value, dict) and not operator_of(pattern):
            for key, item in pattern.items():
                yield from self._compare(item, value.get(key, ABSENT), f"{path}.{key}", bound)
        elif isinstance(pattern, list) and isinstance(value, list) and len(pattern) == len(value):
            for index, (item, got) in enumerate(zip(pattern, value, strict=True)):
                yield from self._compare(item, got, f"{path}[{index}]", bound)
        elif not _is_same_scalar(pattern, value):
            yield Difference(path, pattern, value)

    def _compare_text(
        self, pattern: str, value: object, path: str, bound: dict[str, Any]
    ) -> Iterator[Difference]:
        name = _variable(pattern)
        if pattern in _WILDCARDS:
            yield from _compare_shape(_WILDCARDS[pattern](), value, path)
        elif name is None:
            if value != (
                expected := pattern if pattern == ABSENT else self._expand(pattern, bound)
            ):
                yield Difference(path, expected, value)
        elif name in bound or name in self.values:
            if not _is_same_scalar(known := bound.get(name, self.values.get(name)), value):
                yield Difference(path, known, value)
        elif self._is_new(name, value, bound):
            bound[name] = value
        else:
            yield Difference(path, f"{pattern}, a new id", value)

    def _compare_in_any_order(
        self, patterns: list[Any], values: list[Any], path: str, bound: dict[str, Any]
    ) -> Iterator[Difference]:
        left = list(values)
        for pattern in patterns:
            tried = []
            for index, value in enumerate(left):
                trial = dict(bound)
                tried.append(list(self._compare(pattern, value, f"{path}[]", trial)))
                if not tried[-1]:
                    bound.update(trial)
                    del left[index]
                    break
            else:
                yield from min(tried, key=len, default=[Difference(f"{path}[]", pattern, ABSENT)])

    def _is_new(self, name: str, value: object, bound: dict[str, Any]) -> bool:
        """Returns whether a variable may take this value: `${run2}` cannot equal `${run1}`."""
        if _json_type(value) not in (str, float) or value in ("", ABSENT):
            return False
        kind = kind_of(name)
        in_this_message = any(kind_of(each) == kind and bound[each] == value for each in bound)
        return not in_this_message and (kind, value) not in self._taken

    def _expand(self, text: str, bound: Mapping[str, Any]) -> str:
        def value_of(found: re.Match[str]) -> str:
            return str(bound.get(found[1]) or self.values.get(found[1], found[0]))

        return PLACEHOLDER.sub(value_of, text)


def kind_of(name: str) -> str:
    return name.rstrip("0123456789")


def operator_of(pattern: object) -> str | None:
    keys = list(pattern) if isinstance(pattern, dict) and len(pattern) == 1 else []
    return next((key for key in (LIKE, INCLUDES) if key in keys), None)


def escape(text: str) -> str:
    """Returns a pattern that matches exactly this text."""
    return PLACEHOLDER.sub(r"${$}{\1}", text)


def check_placeholders(pattern: Any, known: set[str], *, binds: bool) -> None:
    """Raises `ValueError` for a placeholder with no value. With `binds`, adds names to `known`."""
    if isinstance(pattern, str):
        if binds and (name := _variable(pattern)):
            known.add(name)
        elif not (binds and (pattern in _WILDCARDS or pattern == ABSENT)):
            for found in PLACEHOLDER.finditer(pattern):
                if found[1] != "$" and found[1] not in known:
                    advice = f"For that very text, write {escape(found[0])}"
                    raise ValueError(f"{found[0]} has no value here. {advice}.")
    elif operator_of(pattern) == INCLUDES and not isinstance(pattern[INCLUDES], list):
        raise ValueError(f"{INCLUDES} takes a list.")
    elif isinstance(pattern, dict | list):
        for item in pattern.values() if isinstance(pattern, dict) else pattern:
            check_placeholders(item, known, binds=binds and operator_of(pattern) != LIKE)


def _variable(pattern: str) -> str | None:
    found = PLACEHOLDER.fullmatch(pattern)
    return found[1] if found and pattern not in _WILDCARDS and pattern != ABSENT else None


def _compare_shape(example: Any, value: Any, path: str) -> Iterator[Difference]:
    if _json_type(example) is not _json_type(value) or value == ABSENT:
        yield Difference(path, {LIKE: example}, value)
    elif isinstance(example, dict):
        for key, item in example.items():
            yield from _compare_shape(item, value.get(key, ABSENT), f"{path}.{key}")


def _json_type(value: object) -> type:
    return float if type(value) is int else type(value)


def _is_same_scalar(expected: Any, value: Any) -> bool:
    if _json_type(expected) is not _json_type(value) or isinstance(value, dict | list):
        return False
    # Costs are sums of floats, whose last digit depends on the order of adding.
    are_fractions = isinstance(expected, float) and isinstance(value, float)
    return math.isclose(expected, value) if are_fractions else bool(expected == value)


_LONGEST = 400
_MOST_DIFFERENCES = 5
_MOST_LINES = 30


class DepartureError(Exception):
    """The other side did not do what the transcript says. The caller knows at which line."""


def shown(value: object) -> str:
    """Returns the value as one line of bounded length."""
    text = repr(value)[1:] if isinstance(value, bytes) else encode_json(value).decode()
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}… ({len(text)} characters)"


def mismatch(problem: str, differences: Sequence[Difference], got: object) -> DepartureError:
    # In another kind of event every field differs, and only the type is of interest.
    of_type = [each for each in differences if each.path in (".method", ".params.event.type")]
    lines = [line for each in of_type or differences[:_MOST_DIFFERENCES] for line in _diff(each)]
    return DepartureError("\n".join([problem, *lines, f"The message: {shown(got)}"]))


def _diff(difference: Difference) -> Iterator[str]:
    yield f"at {difference.path.removeprefix('.') or 'the top'} (- expected, + got)"
    got = _as_lines(difference.got)
    is_missing = difference.got == ABSENT
    expected = [shown(difference.expected)] if is_missing else _as_lines(difference.expected)
    changes = list(difflib.unified_diff(expected, got, n=2, lineterm=""))[3:]
    for line in changes[:_MOST_LINES]:
        yield f"  {line[0]} {without_surrogates(line[1:_LONGEST])}"
    if len(changes) > _MOST_LINES:
        yield f"  … and {len(changes) - _MOST_LINES} more lines"


def _as_lines(value: object) -> list[str]:
    if value == ABSENT:
        return ["(absent)"]
    if isinstance(value, str):
        return [json.dumps(line, ensure_ascii=False) for line in value.splitlines(True) or [""]]
    return json.dumps(value, indent=1, ensure_ascii=False).split("\n")
