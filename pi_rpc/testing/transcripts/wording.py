"""Saying where a message departs from its pattern."""

import difflib
import json
from collections.abc import Iterator, Sequence

from pi_rpc.testing.transcripts.patterns import ABSENT, Difference
from pi_rpc.types.jsonio import encode_json, without_surrogates

_LONGEST = 400
_MOST_DIFFERENCES = 5
_MOST_LINES = 30


class DepartureError(Exception):
    """The other side did not do what the transcript says. The caller knows at which line."""


def shown(value: object) -> str:
    """On one line of bounded length."""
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
