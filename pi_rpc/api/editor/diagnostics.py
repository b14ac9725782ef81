"""Finds the errors that an edit brought in, among those that the editor reports."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from pi_rpc.api.editor.lsp_types import DiagnosticsAnswer, EditorDiagnostic
from pi_rpc.workspace.positions import split_lines

_MAX_SHOWN = 10
_MAX_MESSAGE_CHARS = 300
_LINE_NUMBER = re.compile(r"(?<=line )\d+", re.IGNORECASE)


class Finding(NamedTuple):
    """An error, in a form that stays the same when its line moves."""

    kind: Hashable
    line_text: str
    diagnostic: EditorDiagnostic


def findings_in(answer: object, text: str) -> list[Finding]:
    """Returns the errors in the client's answer about `text`, or raises `ValidationError`."""
    lines = dict(enumerate(split_lines(text)))
    return [
        Finding(
            (each.source, each.code, _LINE_NUMBER.sub("", each.message)),
            lines.get(each.range.start.line, "").strip(),
            each,
        )
        for each in DiagnosticsAnswer.model_validate(answer).diagnostics or ()
        if each.severity == 1
    ]


def introduced(before: list[Finding], after: list[Finding]) -> list[EditorDiagnostic]:
    """Returns the errors that match no old one, by kind and line first and then by kind alone."""
    before, after = _unpaired(before, after, lambda each: (each.kind, each.line_text))
    before, after = _unpaired(before, after, lambda each: each.kind)
    return sorted((each.diagnostic for each in after), key=lambda each: each.range.start.line)


def describe(errors: Sequence[EditorDiagnostic], redact: Callable[[str], str]) -> str:
    lines = ["The editor reports new errors:"]
    for error in errors[:_MAX_SHOWN]:
        message = " ".join(redact(error.message).split())  # Half a key would go unnoticed later.
        origin = " ".join(str(part) for part in (error.source, error.code) if part)
        said = f"{origin}: {message}" if origin else message
        cut = "…" if len(said) > _MAX_MESSAGE_CHARS else ""
        lines.append(f"line {error.range.start.line + 1}: {said[:_MAX_MESSAGE_CHARS]}{cut}")
    if len(errors) > _MAX_SHOWN:
        lines.append(f"and {len(errors) - _MAX_SHOWN} more")
    return "\n".join(lines)


def _unpaired(
    before: list[Finding], after: list[Finding], key: Callable[[Finding], Hashable]
) -> tuple[list[Finding], list[Finding]]:
    def without(findings: list[Finding], others: list[Finding]) -> list[Finding]:
        spare, left = Counter(map(key, others)), []
        for finding in findings:
            spare[key(finding)] -= 1
            if spare[key(finding)] < 0:
                left.append(finding)
        return left

    return without(before, after), without(after, before)
