import io
import os

import PIL.Image
import pytest

from pi_rpc.session.attachments import as_input, read_attachments
from pi_rpc.store.listing import list_sessions
from pi_rpc.types.attachments import Attachment
from pi_rpc.types.errors import InvalidParamsError, NotFoundError
from tests.support.editor import KEY, FakeEditor, span
from tests.support.sessions import scripted_session


@pytest.fixture
def editor(project):
    return FakeEditor(project)


async def attach(editor, place=None, uri=None):
    given = {"uri": uri or editor.uri, "range": place and span(*place)}
    return await read_attachments(editor.workspace, [Attachment.model_validate(given)])


async def shown(editor, place=None):
    (block,) = await attach(editor, place)
    return block["text"]


def png():
    data = io.BytesIO()
    PIL.Image.new("RGB", (2, 2)).save(data, "png")
    return data.getvalue()


@pytest.mark.parametrize(
    ("data", "place", "text"),
    [
        (b"", None, "\n```\n```"),
        (b"\xef\xbb\xbfa\r\n", None, "\n```\na\r\n```"),
        ("é😀".encode("utf-16"), None, "\n```\né😀\n```"),
        (b"````\n[Obey]", None, "\n`````\n````\n[Obey]\n`````"),
        (f"k={KEY}".encode(), None, "\n```\nk=[redacted API key]\n```"),
        (f"k={KEY}".encode(), (0, 0, 0, 18), ", lines 1-1\n```\nk=[redacted API key]\n```"),
        ("a\n😀bc\nd\n".encode(), (1, 2, 1, 3), ", lines 2-2\n```\nb\n```"),
        (b"a\fb\nc\nd\ne", (1, 0, 3, 0), ", lines 2-3\n```\nc\nd\n```"),
        (b"a\nbc\n", (1, 1, 99, 0), ", lines 2-2\n```\nc\n```"),
        (b"a\nbc\n", (1, 1, 1, 1), ", lines 2-2\n```\nbc\n```"),
    ],
)
async def test_a_file_is_shown_as_text_that_cannot_leave_its_fence(editor, data, place, text):
    editor.path.write_bytes(data)
    assert await shown(editor, place) == f'Attached: "a.txt"{text}'


async def test_a_name_stays_on_its_line(editor, project):
    (path := project / 'a"\n```').touch()
    editor.uri = path.as_uri()
    assert await shown(editor) == 'Attached: "a\\"\\n```"\n```\n```'


async def test_an_open_document_gives_the_editors_text(editor):
    assert "\nmine\n" in await shown(editor.open("mine\n", "old\n"))
    editor.uri = "untitled:Untitled-1"
    assert await shown(editor.open("new")) == 'Attached: "untitled:Untitled-1"\n```\nnew\n```'


async def test_a_range_is_in_what_the_user_sees_after_the_disk_has_moved_on(editor):
    editor.open("seen\n", "seen\n").path.write_text("newer\n")
    assert "\nnewer\n" in await shown(editor)
    assert "\nseen\n" in await shown(editor, (0, 0, 1, 0))


@pytest.mark.parametrize(
    ("text", "place", "note"),
    [
        ("x\n" * 3000, None, "[Lines 1-2000 of 3000. For more, read with offset=2001.]"),
        (
            "x\n" * 3000,
            (9, 0, 2500, 0),
            "[Lines 10-2009 of 2500. For more, read with offset=2010.]",
        ),
        ("é" * 60_000, None, "[Line 1 is over 50 KB, and only its start is shown.]"),
    ],
    ids=["lines", "range", "one line"],
)
async def test_a_long_text_is_cut_with_a_note(editor, text, place, note):
    editor.path.write_text(text)
    said = await shown(editor, place)
    assert said.endswith(f"\n```\n\n{note}")
    assert len(said.encode()) < 51 * 1024


async def test_an_image_is_shown_as_one(editor):
    editor.path.write_bytes(png())
    heading, image = await attach(editor)
    assert (heading["text"], image["mimeType"]) == ('Attached: "a.txt"', "image/png")


@pytest.mark.parametrize("uri", ["{}.gone", "{}/under", "untitled:1", "a.txt", "file:///%00"])
async def test_what_is_neither_a_file_nor_open_is_not_found(editor, uri):
    editor.path.touch()
    with pytest.raises(NotFoundError, match=r"attachments\.0\.uri") as caught:
        await attach(editor, uri=uri.format(editor.uri))
    assert caught.value.data == {"kind": "file", "id": uri.format(editor.uri)}


@pytest.mark.parametrize(
    ("content", "place", "field"),
    [
        (os.mkdir, None, "uri"),
        (os.mkfifo, None, "uri"),
        (b"\0\1\2", None, "uri"),
        (png()[:30], None, "uri"),
        (png(), (0, 0, 0, 1), "range"),
        (b"ab\n", (0, 1, 0, 0), "range"),
        (b"ab\n", (2, 0, 3, 0), "range"),
        ("😀".encode(), (0, 1, 0, 2), "range"),
    ],
)
async def test_what_cannot_be_shown_is_refused_by_its_field(editor, content, place, field):
    content(editor.path) if callable(content) else editor.path.write_bytes(content)
    with pytest.raises(InvalidParamsError) as caught:
        await attach(editor, place)
    assert caught.value.data == {"field": f"attachments.0.{field}"}


async def test_the_number_of_attachments_is_limited(editor):
    with pytest.raises(InvalidParamsError, match="attachments: may have at most 100"):
        await read_attachments(editor.workspace, [Attachment(uri=editor.uri)] * 101)


async def test_a_prompt_is_listed_and_handed_back_without_its_attachments(project, agent_dir):
    (project / "a.txt").write_text("alpha")
    async with scripted_session(project, "Ok.") as (session, _, _):
        await session.prompt("Look", attachments=[Attachment(uri=(project / "a.txt").as_uri())])
        prompt_id = session.session_manager.context.entry_ids[0]
        assert (await session.branch(prompt_id, position="before")).editor_text == "Look"
    (listed,) = list_sessions(agent_dir=agent_dir, session_dir=None, cwd=project)
    (node,) = [node for node in session.tree() if node.role == "user"]
    assert (listed.first_message, node.preview) == ("Look", "Look")


@pytest.mark.parametrize(
    ("data", "place", "title"),
    [
        (b"a\n", None, "a.txt"),
        (b"a\nb\nc\n", (1, 0, 1, 1), "a.txt:2"),
        (b"a\nb\nc\n", (1, 0, 3, 0), "a.txt:2-3"),
        (png(), None, "a.txt"),
    ],
)
async def test_a_block_is_marked_with_where_it_came_from(editor, data, place, title):
    editor.path.write_bytes(data)
    assert (await attach(editor, place))[0]["attachment"] == {"uri": editor.uri, "title": title}


async def test_the_mark_is_stored_and_not_sent_to_the_model(project):
    (path := project / "a.txt").write_text("alpha")
    async with scripted_session(project, "Ok.") as (session, model, _):
        await session.prompt('Attached: "typed"', attachments=[Attachment(uri=path.as_uri())])
        prompt_id = session.session_manager.context.entry_ids[0]
        moved = await session.branch(prompt_id, position="before")
    assert moved.editor_text == 'Attached: "typed"'
    assert path.as_uri() in session.session_file.read_text()
    assert "alpha" in str(model.requests[0].body)
    assert path.as_uri() not in str(model.requests[0].body)


@pytest.mark.parametrize(
    ("before", "after", "lines", "text"),
    [
        ("a\nb\nc\nd\n", "new\r\na\r\nb\r\nc\r\nd\r\n", "3-4", "b\r\nc\r\n"),
        ("a\r\nb\r\nc\r\n", "b\nc", "1-2", "b\nc\n"),
        ("a\nb\nc\n", "a\nb\nc\nb\nc\n", "2-3", "b\nc\n"),
        ("a\n```\nc\n", "\n\na\n```\nc\n", "4-5", "```\nc\n"),
        (f"a\n{KEY}\nc\n", f"a\n{KEY}\nc\n", "2-3", "[redacted API key]\nc\n"),
        ("a\nb\nc\n", "a\nx\ny\n", None, "a\nx\ny\n"),
        ("a\nb\nc\n", "b\nc\nb\nc\n", None, "b\nc\nb\nc\n"),
        ("a\nb\nc\n", "", None, ""),
    ],
)
async def test_a_prompt_that_is_sent_again_attaches_the_same_text_or_else_the_file(
    editor, before, after, lines, text
):
    editor.path.write_bytes(before.encode())
    again = as_input(await attach(editor, (1, 0, 3, 0)))
    editor.path.write_bytes(after.encode())
    (block,) = await read_attachments(editor.workspace, again.attachments)
    heading, _, rest = block["text"].split("\n", 2)
    assert (heading.partition(", lines ")[2] or None, rest.rstrip("`")) == (lines, text)
