"""Children as a client of the native dialect sees them."""

from pi_rpc.types.errors import BusyError, NotFoundError
from tests.support.children import WITH_AGENT, agent, delegating, of_child, writes
from tests.support.editor import applied
from tests.support.memory_server import served
from tests.support.questions import answer, asked, tool_results
from tests.support.sessions import call, calls


async def test_a_running_child_can_be_closed_but_not_made_current(project):
    script = [*of_child("TASK-A", {"text": "A", "gate": "g"}), *delegating(agent("TASK-A"))]
    async with served(project, *script, tools=WITH_AGENT) as peer:
        await peer.call("initialize")
        prompt = peer.post("session/prompt", text="Go", wait=True)
        await peer.model.reached("g")
        child = (await peer.event("child_start"))["childSessionId"]
        parent = await peer.call("session/state")
        assert parent["children"] == [child]
        state = await peer.call("session/state", sessionId=child)
        assert state["parent"]["sessionId"] == parent["sessionId"]
        assert (await peer.refusal("session/resume", session=child))["code"] == BusyError.code
        await peer.call("session/close", sessionId=child)
        assert (await peer.result(prompt))["text"] == "Done"
        assert tool_results(peer) == [(True, "The child was stopped before it finished.")]
        assert len(peer.events("session_start")) == 1
        await peer.call("session/close")
        await peer.call("session/delete", session=parent["sessionId"])
        assert (await peer.refusal("session/resume", session=child))["code"] == NotFoundError.code


async def test_a_shutdown_closes_a_child_that_waits_for_the_user(project):
    script = [*of_child("TASK-A", writes("a")), *delegating(agent("TASK-A"))]
    async with served(project, *script, tools=WITH_AGENT) as peer:
        await peer.call("initialize", initializationOptions={"approvals": True})
        await peer.call("session/prompt", text="Go")
        await asked(peer, "client/approve")
        await peer.call("shutdown")
        assert len(peer.events("agent_settled")) == len(peer.events("session_shutdown")) == 2
    assert not (project / "a").exists()


async def test_the_clients_hook_and_dialogs_name_the_child(project):
    question = calls(call("ask", question="Which?", options=["x", "y"]))
    script = [*of_child("TASK-A", writes("a"), question, "A"), *delegating(agent("TASK-A"))]
    async with served(project, *script, tools=["+agent", "+ask"]) as peer:
        options = {"hooks": ["tool_call"], "dialogs": True}
        await peer.call("initialize", initializationOptions=options)
        prompt = peer.post("session/prompt", text="Go", wait=True)
        answer(peer, await asked(peer, "client/hook"), None)
        hook = await asked(peer, "client/hook", 2)
        answer(peer, hook, {"block": True})
        answer(peer, await asked(peer, "client/hook", 3), None)
        dialog = await asked(peer, "client/dialog")
        answer(peer, dialog, {"value": "x"})
        await peer.result(prompt)
        child = (await peer.event("child_start"))["childSessionId"]
        assert hook["params"]["sessionId"] == dialog["params"]["sessionId"] == child
        assert dialog["params"]["title"] == "[TASK-A] Which?"
    assert not (project / "a").exists()


async def test_a_child_edits_an_unsaved_buffer_and_the_parent_restores_it(project):
    (project / "a").write_text("saved\n")
    uri, edit = (project / "a").as_uri(), {"oldText": "typed", "newText": "edited"}
    child = of_child("TASK-A", calls(call("edit", path="a", edits=[edit])), "A")
    async with served(project, *child, *delegating(agent("TASK-A")), tools=WITH_AGENT) as peer:

        def notify(method, version, **params):
            document = {"uri": uri, "version": version, **params.pop("document", {})}
            params = {"textDocument": document, **params}
            peer.send({"jsonrpc": "2.0", "method": f"textDocument/{method}", "params": params})

        async def apply_edit(count, text):
            request = await asked(peer, "workspace/applyEdit", count)
            text = applied(text, request["params"]["edit"]["documentChanges"][0]["edits"])
            notify("didChange", 2 + count, contentChanges=[{"text": text}])
            answer(peer, request, {"applied": True})
            return text

        await peer.call("initialize", capabilities={"workspace": {"applyEdit": True}})
        notify("didOpen", 1, document={"languageId": "text", "text": "saved\n"})
        notify("didChange", 2, contentChanges=[{"text": "typed\n"}])
        prompt = peer.post("session/prompt", text="Go", wait=True)
        assert await apply_edit(1, "typed\n") == "edited\n"
        assert (await peer.result(prompt))["changedFiles"] == ["a"]
        restore = peer.post("session/branch", toStart=True, restoreFiles=True)
        assert await apply_edit(2, "edited\n") == "typed\n"
        assert (await peer.result(restore))["restored"] == ["a"]
    assert (project / "a").read_text() == "saved\n"
