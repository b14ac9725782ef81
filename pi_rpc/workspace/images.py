"""Makes an image fit to send. One that a provider refuses would fail every later request."""

import base64
import io
import re
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING

from pi_rpc.types.messages import ImageBlock

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_IMAGE_BYTES = 64 * 1024 * 1024
_MAX_PIXELS = 64_000_000  # A few kilobytes of PNG can claim gigabytes of pixels.
FITTED_SIDE, _FITTED_BASE64 = 2000, 4608 * 1024
PROVIDER_SIDE, PROVIDER_BASE64 = 8000, 10 * 1024 * 1024
_SIGNATURES = {
    "png": rb"\x89PNG\r\n\x1a\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
    "bmp": rb"BM",
}


class ImageError(Exception):
    """The data cannot be sent as an image. The message says why."""


def image_format(data: bytes) -> str | None:
    """Returns the format that the first bytes claim, if it is one that we take."""
    return next((name for name, mark in _SIGNATURES.items() if re.match(mark, data, re.S)), None)


def fit_image(data: bytes, *, resize: bool = True) -> ImageBlock:
    """Returns the image, checked and under its real type. Its bytes are kept if they can be."""
    kind = image_format(data)
    if kind is None:
        raise ImageError("It is not a PNG, JPEG, GIF, WebP or BMP image.")
    if len(data) > MAX_IMAGE_BYTES:
        raise ImageError(f"The image is larger than {MAX_IMAGE_BYTES >> 20} MiB.")
    if kind == "png":
        data = _without_damaged_extras(data)
    image, side = _load(data, kind)
    max_side = FITTED_SIDE if resize else PROVIDER_SIDE
    max_base64 = _FITTED_BASE64 if resize else PROVIDER_BASE64
    block = _block(_encode(_upright(image), "png"), "png") if kind == "bmp" else _block(data, kind)
    if side <= max_side and len(block["data"]) <= max_base64:
        return block
    if not resize:
        raise ImageError(
            f"The image is over {max_side} pixels a side or {max_base64 >> 20} MiB of base64, "
            "and resizing is off. Shrink it, or turn on the images.autoResize setting."
        )
    return _shrink(_upright(image), photo=kind == "jpeg")


def _without_damaged_extras(png: bytes) -> bytes:
    """Drops each optional chunk whose checksum is wrong, as libpng does. Pillow would refuse it."""
    view, kept = memoryview(png), []
    kept_from, start = 0, 8
    while (end := start + 12 + int.from_bytes(view[start : start + 4])) <= len(png):
        kind = png[start + 4 : start + 8]
        if kind == b"IEND" or not kind.isalpha():
            break
        checksum = int.from_bytes(view[end - 4 : end])
        if kind[:1].islower() and zlib.crc32(view[start + 4 : end - 4]) != checksum:
            kept.append(view[kept_from:start])
            kept_from = end
        start = end
    return b"".join([*kept, view[kept_from:]]) if kept else png


def _load(data: bytes, kind: str) -> "tuple[Image, int]":
    """Returns the decoded image, and its longer side in the file."""
    import PIL.Image

    too_large = ImageError(f"The image has more than {_MAX_PIXELS:,} pixels. Shrink it first.")
    try:
        image = PIL.Image.open(io.BytesIO(data), formats=[kind])
        side = max(image.size)
        image.draft(None, (FITTED_SIDE, FITTED_SIDE))  # A JPEG can be decoded at a small scale.
        if image.width * image.height <= _MAX_PIXELS:
            image.load()
            return image, side
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):
        raise too_large from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        cause = "" if isinstance(error, PIL.UnidentifiedImageError) else f": {error}"
        raise ImageError(f"The {kind.upper()} image is damaged{cause}.") from error
    raise too_large


def _upright(image: "Image") -> "Image":
    """Turns an image as its camera meant, into a mode that can be scaled and saved."""
    from PIL import ImageOps

    with suppress(Exception):  # Damaged EXIF data says nothing against the pixels.
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "I;16":
        image = image.point(lambda level: level / 256)
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _shrink(image: "Image", *, photo: bool) -> ImageBlock:
    side = min(FITTED_SIDE, max(image.size))
    while True:
        image.thumbnail((side, side))
        for kind in ("jpeg",) if photo else ("png", "jpeg"):
            block = _block(_encode(image, kind), kind)
            if len(block["data"]) <= _FITTED_BASE64:
                return block
        side = side * 3 // 4


def _encode(image: "Image", kind: str) -> bytes:
    import PIL.Image

    if kind == "jpeg" and image.mode == "RGBA":
        white = PIL.Image.new("RGBA", image.size, "white")
        image = PIL.Image.alpha_composite(white, image).convert("RGB")
    encoded = io.BytesIO()
    image.save(encoded, kind, quality=85)
    return encoded.getvalue()


def _block(data: bytes, kind: str) -> ImageBlock:
    return {"type": "image", "data": base64.b64encode(data).decode(), "mimeType": f"image/{kind}"}
