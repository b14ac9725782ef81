import base64
import io
from pathlib import Path

import pytest
from PIL import Image

from pi_rpc.tools.mcp.results import present
from pi_rpc.workspace.workspace import WorkspaceOptions

KEY = "sk-0123456789"


def encoded(data):
    return base64.b64encode(data).decode()


def picture(width=1):
    file = io.BytesIO()
    Image.new("1", (width, 1)).save(file, "png")
    return encoded(file.getvalue())


def text(value):
    return {"type": "text", "text": value}


def image(data):
    return {"type": "image", "data": data, "mimeType": "image/jpeg"}


def blob(data, **more):
    return {"type": "resource", "resource": {"uri": "x:1", "blob": data, **more}}


def shown(spill_dir, *content, **more):
    result = {"content": content, "isError": False, **more}
    return present(result, {}, WorkspaceOptions(secrets=[KEY]), spill_dir)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ([], "(no output)"),
        ([text(" ")], "(no output)"),
        ([text("a"), text("b")], "a\nb"),
        ([blob(encoded("é".encode()))], "[Resource x:1]\né"),
        ([blob(encoded(b"\xff\0"))], "[Resource x:1 is binary, and was left out.]"),
        ([{"type": "resource_link", "uri": "x:1", "name": "n"}], "[Link to n: x:1]"),
        ([{"type": "audio", "data": ""}], "[Content of type audio was left out.]"),
        ([image("é")], "[An image was left out. It is not in base64.]"),
        ([image(picture()[:60])], "[An image was left out. The PNG image is damaged"),
    ],
)
def test_what_a_model_cannot_take_becomes_text(tmp_path, content, expected):
    (block,) = shown(tmp_path, *content).content
    assert block["text"].partition(": image file")[0] == expected


def test_structured_content_is_shown_only_where_no_text_says_it(tmp_path):
    alone = shown(tmp_path, structuredContent={"n": 1})
    assert (alone.content, alone.details) == ([text('{"n":1}')], {"structuredContent": {"n": 1}})
    beside = shown(tmp_path, text("one"), structuredContent={"n": "1" * 60_000})
    assert (beside.content, beside.details) == ([text("one")], {})


def test_images_are_fitted_typed_and_limited(tmp_path):
    wide = blob(picture(4000), mimeType="image/png")
    note, first, *others = shown(tmp_path, wide, *[image(picture())] * 20).content
    assert note == text("[Resource x:1]\n[An image was left out. A result may have 20.]")
    assert Image.open(io.BytesIO(base64.b64decode(first["data"]))).width == 2000
    assert others == [image(picture()) | {"mimeType": "image/png"}] * 19


@pytest.mark.parametrize(
    ("whole", "start"),
    [("x" + "é" * 40_000, "x" + "é" * 25_599), ("a\n" * 3000, "a\n" * 1999 + "a")],
    ids=["bytes", "lines"],
)
def test_a_long_result_is_cut_and_saved_without_keys(tmp_path, whole, start):
    result = shown(tmp_path, text(whole + KEY))
    path = result.details["fullOutputPath"]
    assert Path(path).read_text() == whole + "[redacted API key]"
    sizes = f"{len(start.encode()):,} of {Path(path).stat().st_size:,} bytes"
    note = f"[Showing the first {sizes}. The whole result is in {path}]"
    assert result.content == [text(f"{start}\n\n{note}")]


def test_a_long_result_that_cannot_be_saved_is_still_shown(tmp_path):
    (tmp_path / "file").touch()
    result = shown(tmp_path / "file", text("x" * 60_000))
    assert result.content[0]["text"].endswith("The rest could not be saved: File exists.]")
