"""Telling text from binary data, and finding an encoding that gives back the same bytes."""

import codecs
import re
from dataclasses import dataclass

SAMPLE_BYTES = 256 * 1024
_NUL_SEARCH_CHARS = 8000  # As git does.
_CONTROL = re.compile(r"[\x00-\x07\x0e-\x1a\x1c-\x1f]")
_VALID_NON_ASCII = re.compile(r"[^\x00-\x7f\udc80-\udcff]")
_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")


@dataclass(frozen=True)
class Charset:
    """A byte order mark stays in the text, as U+FEFF."""

    name: str
    errors: str = "surrogateescape"

    def decode(self, data: bytes) -> str:
        """Text that encodes back to `data`. Bytes that make no sense become lone surrogates."""
        return data.decode(self.name, self.errors)

    def encode(self, text: str) -> bytes:
        return text.encode(self.name, self.errors)

    def decoder(self) -> codecs.IncrementalDecoder:
        """Decodes in pieces, for showing only: it never fails."""
        errors = "replace" if self in _WIDE else self.errors
        return codecs.getincrementaldecoder(self.name)(errors)


UTF_8 = Charset("UTF-8")
WINDOWS_1252 = Charset("Windows-1252")
_UTF_16_LE = Charset("UTF-16LE", "surrogatepass")
_UTF_16_BE = Charset("UTF-16BE", "surrogatepass")
# UTF-32's little-endian mark starts with UTF-16's, so it must come first.
_WIDE = (Charset("UTF-32LE", "strict"), Charset("UTF-32BE", "strict"), _UTF_16_LE, _UTF_16_BE)


def detect_charset(data: bytes) -> Charset | None:
    """Judge a file by its first `SAMPLE_BYTES`. `None` means that it is binary."""
    sample = data[:SAMPLE_BYTES]
    charset = _wide_charset(sample) or _narrow_charset(sample)
    text = charset.decoder().decode(sample)
    if "\0" in text[:_NUL_SEARCH_CHARS]:
        return None
    # Nearly any bytes decode in the other charsets, so there they must also look like text.
    if charset != UTF_8 and len(_CONTROL.findall(text)) * 20 > len(text):
        return None
    return charset


def _wide_charset(sample: bytes) -> Charset | None:
    for charset in _WIDE:
        if sample.startswith(charset.encode("\ufeff")):
            return charset
    # UTF-16 without a mark: every second byte of an ASCII character is zero.
    even_zeros, odd_zeros = sample[0::2].count(0), sample[1::2].count(0)
    if len(sample) % 2 == 0 and abs(even_zeros - odd_zeros) * 4 > len(sample):
        return _UTF_16_LE if odd_zeros > even_zeros else _UTF_16_BE
    return None


def _narrow_charset(sample: bytes) -> Charset:
    """A few stray bytes do not stop a file from being UTF-8."""
    if sample.isascii():
        return UTF_8
    text = UTF_8.decoder().decode(sample, final=len(sample) < SAMPLE_BYTES)
    strays = len(_STRAY_BYTE.findall(text))
    return WINDOWS_1252 if strays and strays > len(_VALID_NON_ASCII.findall(text)) else UTF_8
