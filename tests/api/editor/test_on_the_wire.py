import pytest

from pi_rpc.api.editor import lsp_editor
from tests.support.editor import span
from tests.support.memory_server import held, served, start_held_run
from tests.support.questions import answer, asked, tool_results, withdrawn
from tests.support.sessions import call, calls, sent
from tests.support.wire import notification, request

APPLY = "workspace/applyEdit"
EDIT = calls(call("edit", path="a.txt", edits=[{"oldText": "one", "newText": "two"}]))
READ = calls(call("read", path="a.txt"))


async def open_document(peer, project, text, encodings=(), **options):
    """Gives its URI and our capabilities."""
    can = {"workspace": {"applyEdit": True}, "general": {"positionEncodings": list(encodings)}}
    result = await peer.call("initialize", capabilities=can, initializationOptions=options)
    (project / "a.txt").write_text("one\n")
    document = {"uri": (project / "a.txt").as_uri(), "version": 1, "text": text, "languageId": "c"}
    peer.send(notification("textDocument/didOpen", textDocument=document))
    return document["uri"], result["capabilities"]


async def test_a_second_session_edits_in_the_negotiated_encoding(project):
    async with served(project, EDIT, "Done") as peer:
        uri, capabilities = await open_document(peer, project, "😀one\n", ["utf-7", "utf-8"])
        assert capabilities == {
            "positionEncoding": "utf-8",
            "textDocumentSync": {"openClose": True, "change": 2, "save": {"includeText": True}},
        }
        await peer.call("session/new")
        prompt = peer.post("session/prompt", text="Go", wait=True)
        request = await asked(peer, APPLY)
        edits = [{"range": span(0, 4, 0, 7), "newText": "two"}]
        change = {"textDocument": {"uri": uri, "version": 1}, "edits": edits}
        assert request["params"]["edit"] == {"documentChanges": [change]}
        answer(peer, request, {"applied": True})
        peer.send(
            notification(
                "textDocument/didChange",
                textDocument={"uri": uri, "version": 2},
                contentChanges=[{"range": span(0, 4, 0, 7), "rangeLength": 3, "text": "two"}],
            )
        )
        await peer.result(prompt)
        assert [is_error for is_error, _ in tool_results(peer)] == [False]


async def test_silence_ends_at_the_deadlines_and_the_disk_is_no_fallback(project, monkeypatch):
    monkeypatch.setattr(lsp_editor, "APPLY_DEADLINE", 0.01)
    monkeypatch.setattr(lsp_editor, "DIAGNOSTICS_DEADLINE", 0.01)
    async with served(project, EDIT, "Done") as peer:
        await open_document(peer, project, "one\n", save=True, diagnostics=True)
        await peer.call("session/prompt", text="Go", wait=True)
        ((is_error, said),) = tool_results(peer)
        assert is_error
        assert "may or may not" in said
        requests = [await asked(peer, method) for method in ("client/diagnostics", APPLY)]
        assert withdrawn(peer) == [request["id"] for request in requests]
    assert (project / "a.txt").read_text() == "one\n"


async def test_an_abort_withdraws_an_edit_and_leaves_its_outcome_open(project):
    async with served(project, EDIT) as peer:
        await open_document(peer, project, "one\n", save=True)
        await peer.call("session/prompt", text="Go")
        request = await asked(peer, APPLY)
        await peer.call("session/abort")
        assert withdrawn(peer) == [request["id"]]
        assert "may have done part" in tool_results(peer)[0][1]
    assert (project / "a.txt").read_text() == "one\n"


@pytest.mark.parametrize(
    ("frame", "said"),
    [(b'{"method": "textDocument/didChange", "text": "\xff"}', "out of step"), (b"{", "mine")],
)
async def test_a_change_that_is_not_json_is_not_overlooked(project, frame, said):
    async with served(project, READ, "Done") as peer:
        await open_document(peer, project, "mine\n")
        peer.send(frame)
        await peer.call("session/prompt", text="Go", wait=True)
        assert said in tool_results(peer)[0][1]


async def test_a_queued_attachment_is_read_at_once_and_handed_back_as_sent(project):
    async with served(project, held(), "Done") as peer:
        uri, _ = await open_document(peer, project, "mine\n")
        await start_held_run(peer)
        attachments = [{"uri": uri, "range": span(0, 0, 0, 4)}]
        await peer.call("session/followUp", attachments=attachments)
        second = await peer.call("session/followUp", text="Also", attachments=attachments)
        cleared = await peer.call("session/clearQueue", ids=[second["queueId"]])
        assert cleared["cleared"][0]["attachments"] == [attachments[0] | {"passage": "mine"}]
        peer.send(notification("textDocument/didClose", textDocument={"uri": uri}))
        refusal = await peer.refusal("session/steer", attachments=[{"uri": "untitled:1"}])
        assert (refusal["name"], refusal["id"]) == ("NotFound", "untitled:1")
        peer.model.open("held")
        await peer.event("agent_settled")
        assert "```\\nmine\\n```" in sent(peer.model.requests[-1])


@pytest.mark.parametrize("has_hook", [False, True])
@pytest.mark.parametrize("is_closed", [False, True])
async def test_selections_keep_their_text_through_a_change_just_behind_the_prompt(
    project, is_closed, has_hook
):
    async with served(project, "Seen") as peer:
        hooks = ["input"] if has_hook else []
        uri, _ = await open_document(peer, project, "first\nsecond\n", hooks=hooks)
        selections = [{"uri": uri, "range": span(line, 0, line + 1, 0)} for line in (0, 1)]
        change = notification(
            "textDocument/didClose" if is_closed else "textDocument/didChange",
            textDocument={"uri": uri, "version": 2},
            contentChanges=[{"text": "typed\nfirst\nsecond\n"}],
        )
        peer.send(request("go", "session/prompt", attachments=selections, wait=True), change)
        if has_hook:
            answer(peer, await asked(peer, "client/hook"), None)
        await peer.result("go")
        prompt, _ = (await peer.call("session/messages"))["messages"]
    shown = [block["text"].split("```")[1] for block in prompt["content"] if "attachment" in block]
    assert [text.strip() for text in shown] == ["first", "second"]
