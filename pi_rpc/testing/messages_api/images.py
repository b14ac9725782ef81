"""The rules for images."""

import base64
import io

from pi_rpc.testing.messages_api.content import Conversation, Piece
from pi_rpc.testing.messages_api.errors import RefusalError, require

_MAX_BASE64_BYTES = 10 * 1024 * 1024
_MAX_SIDE = 8000
_MANY_IMAGES = 20
_MAX_SIDE_OF_MANY = 2000


def check_images(conversation: Conversation, max_images: int) -> None:
    images = list(conversation.blocks_of_type("image"))
    require(len(images) <= max_images, "messages", f"too many images: {len(images)} > {max_images}")
    for image in images:
        _check_image(image, _MAX_SIDE_OF_MANY if len(images) > _MANY_IMAGES else _MAX_SIDE)


def _check_image(image: Piece, max_side: int) -> None:
    from PIL import Image

    place, source = f"{image.place}.image.source.base64", image.value["source"]
    size = len(source["data"])
    require(size <= _MAX_BASE64_BYTES, place, f"image exceeds 10 MB maximum: {size} bytes")
    too_large = f"At least one of the image dimensions exceed max allowed size: {max_side} pixels"
    try:
        data = base64.b64decode(source["data"], validate=True)
    except ValueError:
        raise RefusalError(f"{place}: invalid base64 data") from None
    try:
        with Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "GIF", "WEBP")) as picture:
            # MPO is Pillow's name for a JPEG that holds further pictures.
            actual = f"image/{picture.format}".lower().replace("mpo", "jpeg")
            longest_side = max(picture.size)
    except Image.DecompressionBombError:
        raise RefusalError(f"{place}: {too_large}") from None
    except (OSError, ValueError):
        raise RefusalError(f"{place}: Could not process image") from None
    declared = source["media_type"]
    require(actual == declared, place, f"Image does not match the provided media type {declared}")
    require(longest_side <= max_side, place, too_large)
