import base64
import io
import random
import struct
import zlib

import pytest
from PIL import Image

from pi_rpc.workspace import images
from pi_rpc.workspace.images import ImageError, fit_image


def encoded(kind, size=(4, 2), mode="RGB", colour=0, **options):
    data = io.BytesIO()
    Image.new(mode, size, colour).save(data, kind, **options)
    return data.getvalue()


def opened(block):
    image = Image.open(io.BytesIO(base64.b64decode(block["data"])))
    assert image.get_format_mimetype() == block["mimeType"]
    return image


def png_claiming(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    real = encoded("png")
    return real[:12] + header + struct.pack(">I", zlib.crc32(header)) + real[33:]


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
def test_an_image_that_fits_keeps_its_bytes(kind):
    data = base64.b64encode(encoded(kind)).decode()
    assert fit_image(encoded(kind)) == {"type": "image", "data": data, "mimeType": f"image/{kind}"}


@pytest.mark.parametrize(
    ("kind", "mode", "size", "resize", "fitted"),
    [
        ("bmp", "RGB", (4, 2), False, ("PNG", (4, 2))),
        ("png", "RGBA", (4000, 20), True, ("PNG", (2000, 10))),
        ("png", "RGB", (4000, 20), False, ("PNG", (4000, 20))),
        ("png", "1", (9000, 1), True, ("PNG", (2000, 1))),
        ("gif", "P", (20, 4000), True, ("PNG", (10, 2000))),
        ("jpeg", "CMYK", (4000, 20), True, ("JPEG", (2000, 10))),
    ],
)
def test_other_images_are_converted_or_shrunk(kind, mode, size, resize, fitted):
    image = opened(fit_image(encoded(kind, size, mode), resize=resize))
    assert (image.format, image.size) == fitted


def test_shrinking_keeps_a_photo_upright_and_deep_greys_grey():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert opened(fit_image(encoded("jpeg", (4000, 20), exif=exif))).size == (10, 2000)
    grey = opened(fit_image(encoded("png", (4000, 2), "I;16", 0x8000)))
    assert grey.getpixel((0, 0)) == (128, 128, 128)


def test_an_image_of_too_many_bytes_is_shrunk_until_it_fits(monkeypatch):
    monkeypatch.setattr(images, "_FITTED_BASE64", 10_000)
    data = io.BytesIO()
    Image.frombytes("RGBA", (200, 200), random.Random(1).randbytes(160_000)).save(data, "png")
    block = fit_image(data.getvalue())
    assert len(block["data"]) <= 10_000
    assert opened(block).format == "JPEG"


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "not a PNG, JPEG, GIF, WebP or BMP"),
        (b"<svg/>", "not a PNG, JPEG, GIF, WebP or BMP"),
        (encoded("png", (99, 99))[:60], "The PNG image is damaged"),
        (encoded("jpeg")[:30], "The JPEG image is damaged"),
        (png_claiming(10_000), "more than 64,000,000 pixels"),
        (png_claiming(100_000), "more than 64,000,000 pixels"),
        (encoded("png", (8001, 1)), "resizing is off"),
    ],
    ids=range(7),
)
def test_what_a_provider_would_refuse_is_refused_with_the_cause(data, problem):
    with pytest.raises(ImageError, match=problem):
        fit_image(data, resize=False)


def test_a_bad_checksum_costs_only_an_optional_chunk():
    good = encoded("png")
    header, rest = good[:33], good[33:]
    extra = struct.pack(">I", 3) + b"iCCP" + b"abc" + b"\0\0\0\0"
    damaged = header + extra + rest[:-12] + extra + rest[-12:]
    assert base64.b64decode(fit_image(damaged)["data"]) == good
    with pytest.raises(ImageError, match="damaged"):
        fit_image(header[:-1] + bytes([header[-1] ^ 1]) + rest)
