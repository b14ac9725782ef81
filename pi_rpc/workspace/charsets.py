"""Turns bytes into text, for all of pi-rpc.

A file that states its encoding is taken at its word, and valid UTF-8 is UTF-8. For all other
bytes, chardet decides.
"""

import codecs
import re
from contextlib import suppress
from functools import cache
from typing import NamedTuple

BOM = "\ufeff"
SAMPLE_BYTES = 256 * 1024
_NUL_SEARCH_CHARS = 8000  # As git does.
# UTF-32's little-endian mark starts with UTF-16's, so it must come first.
_UNICODE = ("UTF-8", "UTF-32LE", "UTF-32BE", "UTF-16LE", "UTF-16BE")
# Given rarer ones as well, chardet takes the `£` or `ï` of a Western file for Thai or Czech.
_LEGACY = (
    *(f"Windows-{number}" for number in range(1251, 1257)),
    *("KOI8-R", "GB18030", "Big5-HKSCS", "CP932", "EUC-JP", "CP949"),
)
_NOT_LATIN = ("Windows-1251", "Windows-1253", "Windows-1255", "Windows-1256", "KOI8-R")
"""Text in these has whole words outside ASCII, and not only single letters."""
_DECLARATION = re.compile(
    rb"""(?: (?:[ \t]*(?:\#.*)?\r?\n)? [ \t]*\#.*?coding[:=][ \t]*  # Python and Ruby
           | <\?xml\s[^>]*?encoding\s*=\s*["']
           | \s*<(?s:.*?)(?i:meta\s[^>]*?charset)\s*=\s*["']?
           | @charset\ "
         ) ([-\w.]+)""",
    re.VERBOSE,
)
STRAY_BYTE = re.compile("[\udc80-\udcff]")
_LEAST_CONFIDENCE = 0.03
_DECLARATION_BYTES = 1024  # As in HTML.


class Charset(NamedTuple):
    """An encoding. A byte order mark stays in the text, as U+FEFF."""

    name: str
    guessed: bool = False

    @property
    def is_wide(self) -> bool:
        return self.name.startswith(("UTF-16", "UTF-32"))

    def decode(self, data: bytes) -> str:
        """Decodes for editing. Bytes that make no sense become lone surrogates."""
        return data.decode(self.name, self._errors)

    def encode(self, text: str) -> bytes:
        return text.encode(self.name, self._errors)

    def decoder(self) -> codecs.IncrementalDecoder:
        """Decodes in pieces, for showing only: it never fails."""
        return codecs.getincrementaldecoder(self.name)("replace" if self.is_wide else self._errors)

    @property
    def _errors(self) -> str:
        return "surrogatepass" if self.is_wide else "surrogateescape"


UTF_8 = Charset("UTF-8")


def detect_charset(data: bytes) -> Charset | None:
    """Judges a file by its first `SAMPLE_BYTES`. `None` means that it is binary."""
    sample = data[:SAMPLE_BYTES]
    charset = _stated(sample) or _guessed(sample)
    if charset and "\0" not in charset.decoder().decode(sample)[:_NUL_SEARCH_CHARS]:
        return charset
    return None


def decode_text(data: bytes, charset: Charset | None = None) -> str:
    """Returns the text without a byte order mark. Bytes that make no sense become U+FFFD."""
    name = (charset or detect_charset(data) or UTF_8).name
    return data.decode(name, "replace").removeprefix(BOM)


def declared_charset(data: bytes) -> Charset | None:
    """Returns the encoding that a coding comment, or XML, HTML or CSS, names at its start."""
    if found := _DECLARATION.match(data[:_DECLARATION_BYTES]):
        with suppress(LookupError, ValueError):
            label = found[1].decode()
            name = codecs.lookup(label).name
            # It was read as ASCII, so it cannot be true of UTF-16 or of an encoding with escapes.
            probe = found[0] + rb"+~{\u0041"
            keeps_ascii = probe.decode(name) == probe.decode("ascii")
            if keeps_ascii and not name.startswith(("ascii", "iso2022", "idna", "utf-8-sig")):
                return Charset(_names().get(name, label))
    return None


def _stated(sample: bytes) -> Charset | None:
    for name in _UNICODE:
        if sample.startswith(BOM.encode(name)):
            return Charset(name)
    if b"\0" in sample[:_NUL_SEARCH_CHARS]:
        return None
    declared = declared_charset(sample)
    if sample.isascii():
        # ISO-2022 spells other scripts in ASCII, after this escape.
        return declared or Charset(UTF_8.name, guessed=b"\x1b$" in sample)
    # UTF-8 comes first, since a converted file often keeps its old declaration.
    for charset in filter(None, (UTF_8, declared)):
        with suppress(UnicodeDecodeError):
            decoder = codecs.getincrementaldecoder(charset.name)()
            text = decoder.decode(sample, final=len(sample) < SAMPLE_BYTES)
            # Windows text is often declared as Latin-1, which has control codes for its quotes.
            if charset == UTF_8 or not re.search("[\x80-\x9f]", text):
                return charset
    text = UTF_8.decode(sample)
    strays = len(STRAY_BYTE.findall(text))
    # Other encodings seldom make valid UTF-8 by chance, so this is UTF-8 with some damage.
    return UTF_8 if 2 * strays <= len(text) - len(text.encode("ascii", "ignore")) else None


def _guessed(sample: bytes) -> Charset | None:
    import chardet  # It takes 0.15 s, and most sessions never need it.

    if b"\0" not in sample:  # Lines of plain ASCII would outvote the few that tell.
        sample = b"".join(line for line in sample.splitlines(True) if not line.isascii())
    guess = chardet.detect(sample, include_encodings=_names(), compat_names=False)
    if (found := guess["encoding"]) is None:
        return None
    name = _names().get(codecs.lookup(found).name, found)
    is_misread = name in _NOT_LATIN and not re.search(rb"[\xc0-\xff]{2}", sample)
    if is_misread or (name.startswith("Windows") and guess["confidence"] < _LEAST_CONFIDENCE):
        name = "Windows-1252"  # One `é` fits every alphabet, and this one is by far the commonest.
    # The zero bytes of UTF-16 and UTF-32 leave no doubt.
    return Charset(name, guessed=not Charset(name).is_wide)


@cache
def _names() -> dict[str, str]:
    """Maps Python's names of encodings to ours. It imports their codecs, which few files need."""
    return {codecs.lookup(name).name: name for name in (*_UNICODE, *_LEGACY)}
