"""Keeps lone surrogates, which strict JSON parsers refuse, out of what a client is sent.

Python reads a byte of a file name that is not UTF-8 as a surrogate from U+DC80 to U+DCFF. That is
sent as U+FFFD and the byte, as in `caf\ufffd(E9).txt`, so that two such names stay apart and each
can be given back. Any other lone surrogate is half a character, and becomes U+FFFD.
"""

import re
from collections.abc import Container

_ESCAPE = re.compile(
    rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u(d[89a-f][0-9a-f]{2})", re.IGNORECASE
)
"""Only a lone surrogate fills the group. An escaped backslash and a pair are passed over."""
_SPELT_BYTE = re.compile("\ufffd\\(([89A-F][0-9A-F])\\)")
_BYTE_BASE = 0xDC00


def lone_surrogates(json: bytes) -> set[int]:
    """Returns the lone surrogates that encoded JSON holds."""
    may_have = b"\\ud" in json or b"\\uD" in json
    return {int(code, 16) for code in _ESCAPE.findall(json) if code} if may_have else set()


def as_valid_unicode(json: bytes, *, keep: Container[int] = ()) -> bytes:
    """Returns the output of `encode_json` with no lone surrogate but those to `keep`."""

    def respell(match: re.Match[bytes]) -> bytes:
        if not match[1] or (code := int(match[1], 16)) in keep:
            return match[0]
        byte = code - _BYTE_BASE
        return (f"\ufffd({byte:X})" if 0x80 <= byte <= 0xFF else "\ufffd").encode()

    return _ESCAPE.sub(respell, json) if b"\\ud" in json else json


def real_name(spelt: str) -> str:
    """Returns the path that a client means by a name which it was sent."""
    return _SPELT_BYTE.sub(lambda match: chr(_BYTE_BASE + int(match[1], 16)), spelt)
