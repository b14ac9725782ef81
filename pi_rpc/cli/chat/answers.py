"""Reads a typed answer. One that could mean two things is no answer."""

import re
from typing import Literal

from pi_rpc.types.questions import Approval, ApprovalRequest

_Meaning = Literal["yes", "no", "always", "save"]
_WORDS: dict[_Meaning, str] = {
    "yes": "y|yes|yeah|yep|yup|ok|okay|sure|allow|approve|go ahead|do it",
    "no": "n|no|nope|nah|deny|refuse",
    "always": "a|always|always allow|allow always|yes always",
    "save": "s|save",
}
_COURTESY = "please|thanks|thank you"
# "no problem" and "no idea" refuse nothing, so words after "no" need a mark before them.
_INSTEAD = re.compile(r"(?:(?:n|no|nope|deny)\s*(?:[,.:;!]+|\s-)|n\s)\s*(\S.*)", re.I | re.S)


class UnclearError(Exception):
    """The line does not answer the question. The message says what would."""


def yes_or_no(line: str) -> bool:
    if (meaning := meaning_of(line)) not in ("yes", "no"):
        raise UnclearError("Answer y or n.")
    return meaning == "yes"


def takeover_or_fork(line: str) -> Literal["takeover", "fork"]:
    match "".join(line.lower().split()):
        case "t" | "takeover":
            return "takeover"
        case "f" | "fork":
            return "fork"
    raise UnclearError("Answer t or f.")


def approval_from(line: str, request: ApprovalRequest) -> Approval:
    match meaning_of(line):
        case "yes":
            return Approval(decision="allow")
        case "no":
            return Approval(decision="deny")
        case "always" if request.always:
            return Approval(decision="allowAlways")
        case "save" if request.rules:
            return Approval(decision="allowAndSave")
        case "always" | "save":
            raise UnclearError("That is not offered for this call. Answer y or n.")
    if instead := _INSTEAD.fullmatch(line.strip()):
        return Approval(decision="deny", reason=instead[1])
    raise UnclearError('Answer y or n. To refuse and say what to do instead, begin with "n,".')


def meaning_of(line: str) -> _Meaning | None:
    words = " ".join(re.sub(r"[,.!]", " ", line.lower()).split())
    for meaning, said in _WORDS.items():
        if re.fullmatch(rf"(please )?({said})( ({said}|{_COURTESY})){{0,4}}", words):
            return meaning
    return None
