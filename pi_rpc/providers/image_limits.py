"""Decides which images a request can carry."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

from pi_rpc.types.messages import ImageBlock
from pi_rpc.workspace.images import FITTED_SIDE, PROVIDER_BASE64, PROVIDER_SIDE

# MPO is what Pillow calls a camera's JPEG with a second picture attached.
_MEDIA_TYPES = {"JPEG": "jpeg", "MPO": "jpeg", "PNG": "png", "GIF": "gif", "WEBP": "webp"}
_MAX_COUNT_WITH_LARGE = 20
_FEW = 16
# A body may have 32 MB. The rest is for text, of which a million tokens are some 4 MB.
_MAX_TOTAL_BYTES = 24_000_000


class UnusableImageError(ValueError):
    """The provider would refuse the image. The message says why, for the model."""


class ImageSize(NamedTuple):
    base64_bytes: int
    longer_side: int


def check_image(image: ImageBlock) -> tuple[ImageBlock, ImageSize]:
    """Returns the image in plain base64 under its true media type, and its size."""
    from PIL import Image

    try:
        raw = base64.b64decode(image["data"])
        with Image.open(io.BytesIO(raw), formats=("PNG", "JPEG", "GIF", "WEBP")) as opened:
            media_type, side = _MEDIA_TYPES[opened.format or ""], max(opened.size)
    except Exception as error:  # Pillow has no one exception for a damaged header.
        raise UnusableImageError("it is not a readable PNG, JPEG, GIF or WebP") from error
    data = base64.b64encode(raw).decode()
    if len(data) > PROVIDER_BASE64 or side > PROVIDER_SIDE:
        raise UnusableImageError("it is too large")
    if data == image["data"]:
        data = image["data"]  # Share the history's copy.
    checked = ImageBlock(type="image", data=data, mimeType=f"image/{media_type}")
    return checked, ImageSize(len(data), side)


def count_to_drop(images: Sequence[ImageSize], max_count: int) -> int:
    """Returns how many of the oldest images must go for the rest to fit a request.

    Each time a limit is passed, enough go to get back to half of it. Dropping one for each new
    one would change an early message on every turn, and lose the prompt cache each time. Only a
    server that takes few images is sent all that it takes.
    """
    if not max_count:
        return len(images)
    dropped = total_bytes = 0
    last_large = -1

    def exceeds(share: float) -> bool:
        limit = _MAX_COUNT_WITH_LARGE if last_large >= dropped else max_count
        most = max_count if max_count <= _FEW else min(limit, max_count) * share
        return newest + 1 - dropped > most or total_bytes > _MAX_TOTAL_BYTES * share

    for newest, image in enumerate(images):
        total_bytes += image.base64_bytes
        if image.longer_side > FITTED_SIDE:
            last_large = newest
        if exceeds(1):
            while dropped < newest and exceeds(0.5):
                total_bytes -= images[dropped].base64_bytes
                dropped += 1
    return dropped
