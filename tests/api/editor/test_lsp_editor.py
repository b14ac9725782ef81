"""The tools at work on open documents."""

import asyncio

import pytest

from pi_rpc.api.editor import lsp_editor
from pi_rpc.tools.edit_matching import match_edits
from tests.support.editor import FakeEditor, failing, span

APPLY = "workspace/applyEdit"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(lsp_editor, "REPORT_DEADLINE", 0)


async def test_an_unsaved_buffer_is_edited_in_the_editor_and_never_saved(project):
    editor = FakeEditor(project, save=True).open("😀 mine\r\nend\r\n", "old\r\n")
    said = await editor.edit("mine\nend", "mine\nand")
    assert "not saved" in said
    assert (editor.text, editor.on_disk) == ("😀 mine\r\nand\r\n", "old\r\n")
    ((_, params),) = editor.asked
    edits = params["edit"]["documentChanges"][0]["edits"]
    assert edits == [{"range": span(1, 0, 1, 1), "newText": "a"}]


@pytest.mark.parametrize("normalizes", [False, True])
async def test_write_reaches_a_buffer_that_has_no_file(project, normalizes):
    editor = FakeEditor(project, normalizes=normalizes).open("a\r\nb\r\n")
    await editor.read()
    assert (await editor.run("write", path="a.txt", content="a\nB\n")).startswith("Wrote")
    assert (editor.text, editor.path.exists()) == ("a\r\nB\r\n", False)


async def test_a_lone_surrogate_in_a_buffer_shifts_nothing(project):
    editor = FakeEditor(project).open("\ud83d é one")
    editor.handlers[APPLY] = lambda params: {"applied": False}
    await editor.edit("one", "ône")
    edits = editor.asked[0][1]["edit"]["documentChanges"][0]["edits"]
    assert edits == [{"range": span(0, 4, 0, 5), "newText": "ô"}]


async def test_a_saved_buffer_is_edited_and_then_saved_by_a_client_that_can(project):
    editor = FakeEditor(project, save=True).open("one\n", "one\n")
    assert await editor.edit("one", "two") == "Edited a.txt; the first change is at line 1."
    assert (editor.methods, editor.on_disk) == ([APPLY, "client/save"], "two\n")


@pytest.mark.parametrize("save", [failing, lambda params: {}])
async def test_the_model_is_told_of_a_save_that_did_not_happen(project, save):
    editor = FakeEditor(project, save=True).open("one\n", "one\n")
    editor.handlers["client/save"] = save
    assert "failed to save" in await editor.edit("one", "two")
    assert (editor.text, editor.on_disk) == ("two\n", "one\n")


async def test_what_the_user_types_just_after_an_edit_is_not_saved_for_them(project):
    editor = FakeEditor(project, save=True).open("one\n", "one\n")
    editor.handlers[APPLY] = lambda params: (editor.apply(params), editor.type("two!\n"))[0]
    assert "not saved" in await editor.edit("one", "two")
    assert editor.on_disk == "one\n"


@pytest.mark.parametrize(
    ("options", "text"),
    [({}, "café\n"), ({"save": True, "applies": False}, "café\n"), ({"save": True}, "caf\ufffd\n")],
)
async def test_otherwise_a_saved_buffer_is_edited_on_disk_byte_for_byte(project, options, text):
    editor = FakeEditor(project, **options).open(text, b"caf\xe9\r\n")
    await editor.edit("c", "C")
    await editor.edit("af", "AF")
    assert (editor.path.read_bytes(), editor.asked) == (b"CAF\xe9\r\n", [])


async def test_unsaved_work_is_refused_to_a_client_that_takes_no_edits(project):
    editor = FakeEditor(project, applies=False).open("mine\n", "old\n")
    assert "Ask the user to save it" in await editor.edit("mine", "ours")
    await editor.read()
    assert "Ask the user to save it" in await editor.run("write", path="a.txt", content="ours")
    assert (await editor.read(), editor.on_disk, editor.asked) == ("mine\n", "old\n", [])


@pytest.mark.parametrize("on_disk", ["one\n", "old\n"])
@pytest.mark.parametrize(
    ("handler", "said"),
    [
        (lambda _: {"applied": False, "failureReason": "locked"}, "refused the edit (locked)"),
        (lambda _: None, "refused"),
        (lambda _: {"applied": None}, "refused"),
        (lambda _: {"applied": "true"}, "may or may not"),
        (lambda _: True, "may or may not"),
        (failing, "may or may not"),
    ],
)
async def test_only_a_plain_yes_is_agreement(project, on_disk, handler, said):
    editor = FakeEditor(project, save=True).open("one\n", on_disk)
    editor.handlers[APPLY] = handler
    result = await editor.edit("one", "two")
    assert result.startswith("ERROR")
    assert said in result
    assert (await editor.read(), editor.on_disk, editor.methods) == ("one\n", on_disk, [APPLY])


async def test_an_edit_waits_for_a_report_that_follows_the_answer(project):
    def report_later_with_a_leap_in_version(params):
        editor.apply_unreported(params)
        editor.version += 5
        asyncio.get_running_loop().call_soon(editor.type, editor.text)
        return {"applied": True}

    editor = FakeEditor(project).open("one\n")
    editor.handlers[APPLY] = report_later_with_a_leap_in_version
    await editor.edit("one", "two")
    await editor.edit("two", "three")
    assert editor.text == "three\n"


async def test_edits_in_a_row_work_when_no_report_comes_in_time(project, impatient):
    editor, reports = FakeEditor(project).open("one\n"), []
    editor.handlers[APPLY] = lambda params: (
        reports.append(editor.apply_unreported(params)) or {"applied": bool(reports[-1])}
    )
    await editor.edit("one", "one two")
    await editor.edit("two", "two three")
    for report in reports:
        assert await editor.read() == "one two three\n"
        report()
    assert (editor.text, await editor.read()) == ("one two three\n", "one two three\n")


async def test_a_yes_from_an_editor_that_skipped_a_stale_edit_is_found_out(project, impatient):
    editor = FakeEditor(project).open("one\n")
    editor.handlers[APPLY] = lambda params: editor.type("one!\n") or {"applied": True}
    assert "ERROR Cannot edit a.txt: it changed in the editor" in await editor.edit("one", "two")
    assert await editor.read() == "one!\n"


@pytest.mark.parametrize("on_disk", ["one\n", "old\n"])
@pytest.mark.parametrize(
    ("stage", "work"),
    [
        ("pi_rpc.tools.edit.match_edits", match_edits),
        ("pi_rpc.api.editor.lsp_editor.text_edits", lsp_editor.text_edits),
    ],
)
async def test_a_keystroke_during_an_edit_makes_it_stale(
    project, monkeypatch, on_disk, stage, work
):
    editor = FakeEditor(project, save=True).open("one\n", on_disk)
    monkeypatch.setattr(stage, lambda *given: editor.type("!one\n") or work(*given))
    assert "just changed a.txt" in await editor.edit("one", "two")
    assert (editor.text, editor.on_disk, editor.asked) == ("!one\n", on_disk, [])


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("bash", {"command": "cat a.txt; exit 1"}), ("grep", {"pattern": "old"})],
)
async def test_tools_that_see_the_disk_name_the_unsaved_files(project, tool, arguments):
    editor = FakeEditor(project).open("mine\n", "old\n")
    assert "not the same on disk: a.txt." in await editor.run(tool, **arguments)


async def test_a_save_during_a_command_is_too_late_for_it_and_in_time_for_the_next(project):
    editor = FakeEditor(project).open("mine\n", "old\n")
    assert "Unsaved" in await editor.run("bash", command="echo mine > a.txt")
    assert await editor.run("bash", command="cat a.txt") == "mine\n"


@pytest.mark.parametrize("at_first", ["one\n", "unsaved\n"])
async def test_a_write_keeps_what_was_typed_since_the_file_was_read(project, at_first):
    editor = FakeEditor(project, diagnostics=True).open(at_first, on_disk="one\n")
    editor.handlers["client/diagnostics"] = lambda params: {"diagnostics": []}
    await editor.read()
    editor.type("mine\n")
    assert "since you read it" in await editor.run("write", path="a.txt", content="two\n")
    assert editor.text == "mine\n"
    await editor.read()
    for content in ("two\n", "three\n"):
        await editor.run("write", path="a.txt", content=content)
        assert (editor.text, editor.on_disk) == (content, "one\n")


CHANGES = [
    ("edit", {"edits": [{"oldText": "one", "newText": "two"}]}),
    ("write", {"content": "two\n"}),
]


@pytest.mark.parametrize(("tool", "arguments"), CHANGES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_tab_that_closes_during_an_approval_is_no_change(
    project, tool, arguments, encoding
):
    editor = FakeEditor(project, save=True)
    editor.path.write_bytes("one\r\n".encode(encoding))
    await editor.read()
    said = await editor.run(tool, approved=b"one\n", path="a.txt", **arguments)
    assert editor.path.read_bytes() == "two\r\n".encode(encoding), said


@pytest.mark.parametrize(("tool", "arguments"), CHANGES)
@pytest.mark.parametrize(("shown", "after"), [("one\n", "two\n"), ("one \n", "one \n")])
async def test_a_tab_that_opens_during_an_approval_counts_by_its_text(
    project, tool, arguments, shown, after
):
    editor = FakeEditor(project, save=True).open(shown, "\ufeffone\n")
    await editor.read()
    said = await editor.run(tool, approved="\ufeffone\n".encode(), path="a.txt", **arguments)
    assert editor.text == after, said
