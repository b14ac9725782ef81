"""How params are read and refused, whatever the method."""

import pytest

from pi_rpc.api.methods.table import METHODS
from pi_rpc.api.params import PageParams, SessionParams
from pi_rpc.runtime.open_sessions import Startup
from tests.support.memory_server import served
from tests.support.refusals import CODES, invalid, missing
from tests.support.wire import request

REQUIRED = {
    "files/search": {"query": "x"},
    "jobs/stop": {"jobId": "x"},
    "jobs/stopCall": {"toolCallId": "x"},
    "jobs/backgroundCall": {"toolCallId": "x"},
    "auth/login": {"provider": "groq"},
    "auth/logout": {"provider": "groq"},
    "question/answer": {"questionId": "x"},
    "session/prompt": {"text": "Go"},
    "session/steer": {"text": "Go"},
    "session/followUp": {"text": "Go"},
    "session/nextTurn": {"text": "Go"},
    "session/attempts": {"text": "Go", "count": 1},
    "session/bash": {"command": "true"},
    "session/branch": {"entryId": "x"},
    "session/label": {"entryId": "x"},
    "session/export": {"path": "x"},
    "session/import": {"path": "x"},
    "session/resume": {"session": "x"},
    "session/delete": {"session": "x"},
    "session/setModel": {"model": "x"},
}


async def test_params_are_read_as_real_clients_spell_them(project):
    spellings = [None, [], [None], {}, {"sessionId": None, "limit": None}, {"_meta": {"a": 1}}]
    async with served(project, "Hi") as peer:
        await peer.call("initialize", initializationOptions=[])
        peer.send({"jsonrpc": "2.0", "id": "absent", "method": "tools/list"})
        expected = await peer.result("absent")
        for id, params in enumerate(spellings):
            peer.send(request(id, "tools/list") | {"params": params})
            assert await peer.result(id) == expected
        started = await peer.call("session/prompt", text="Go", images=None, wait=None)
        assert set(started) == {"disposition", "runId"}


async def test_bad_params_name_their_field_and_change_nothing(project):
    image = {"data": "!", "mimeType": "image/png"}
    async with served(project) as peer:
        before = await peer.call("session/state")
        for method, params, field in [
            ("session/prompt", {}, "text"),
            ("session/prompt", {"text": " \n"}, "text"),
            ("session/prompt", {"text": 1}, "text"),
            ("session/prompt", {"text": "Go", "wait": "yes"}, "wait"),
            ("session/prompt", {"text": "Go", "wait": 1}, "wait"),
            ("session/prompt", {"text": "Go", "streaming_behavior": "steer"}, "streaming_behavior"),
            ("session/prompt", {"text": "Go", "streamingBehavior": "banana"}, "streamingBehavior"),
            ("session/prompt", {"images": [image]}, "images.0.data"),
            ("session/prompt", {"images": [{"data": ""}]}, "images.0.mimeType"),
            ("session/steer", {"text": "Go", "streamingBehavior": "followUp"}, "streamingBehavior"),
            ("session/nextTurn", {"text": ""}, "text"),
            ("session/bash", {"command": None}, "command"),
            ("session/bash", {"command": " "}, "command"),
            ("session/configure", {"autoRetry": False, "steeringMode": "banana"}, "steeringMode"),
            ("session/branch", {}, "entryId"),
            ("session/branch", {"entryId": "x", "toStart": True}, "entryId"),
            ("session/export", {"path": "a", "format": "pdf"}, "format"),
            ("session/tree", {"limit": 0}, "limit"),
            ("session/snapshot", {"limit": -1}, "limit"),
            ("session/state", [1], "params"),
        ]:
            peer.send(request(id := f"{method} {params}", method) | {"params": params})
            assert await peer.error(id) == invalid(field), id
            assert field in (await peer.response(id))["error"]["message"]
        assert await peer.call("session/state") == before


async def test_every_method_refuses_an_unknown_field_and_a_session_that_is_not_open(project):
    async with served(project) as peer:
        for name, method in METHODS.items():
            given = REQUIRED.get(name, {})
            if name != "initialize":
                assert await peer.refusal(name, bogus=1, **given) == invalid("bogus"), name
            if issubclass(method.params, SessionParams):
                refusal = await peer.refusal(name, sessionId="x", **given)
                assert refusal == missing("session", "x"), name
        assert not peer.events()


@pytest.mark.slow
@pytest.mark.parametrize(
    "odd", ["", "\0", "\ud83d", "x" * 5000, "~\0", "../..", 10**30], ids=lambda odd: ascii(odd)[:9]
)
async def test_no_odd_value_in_any_field_is_an_internal_error(project, odd):
    inner = project / "a" / "b"
    inner.mkdir(parents=True)
    failures = []
    async with served(inner, environ={}, startup=Startup(cwd=inner)) as peer:
        await peer.call("session/bash", command="true")
        for name, method in METHODS.items():
            for field in method.params.model_json_schema()["properties"]:
                for value in (odd, [odd]):
                    params = REQUIRED.get(name, {}) | {field: value}
                    failure = (await peer.response(peer.post(name, **params))).get("error", {})
                    if failure.get("code") == CODES["InternalError"]:
                        failures.append((name, field, failure["message"][:80]))
    assert failures == []


async def test_every_list_in_pages_is_the_whole_list(project, agent_dir):
    (agent_dir / "prompts").mkdir()
    paged = [name for name, method in METHODS.items() if issubclass(method.params, PageParams)]
    paged.remove("session/history")  # It pages backwards, which test_drawing.py checks.
    async with served(project) as peer:
        for name in "abc":
            (agent_dir / "prompts" / f"{name}.md").write_text(name)
            await peer.call("session/new")
            for _ in range(3):
                await peer.call("session/bash", command="true")
        for method, params in [*((name, {}) for name in paged), (paged[1], {"branchOnly": True})]:
            whole = await peer.call(method, **params)
            [(key, items)] = [pair for pair in whole.items() if isinstance(pair[1], list)]
            pages = [await peer.call(method, limit=2, **params)]
            while cursor := pages[-1].get("nextCursor"):
                pages.append(await peer.call(method, limit=2, cursor=cursor, **params))
            assert len(pages) == (len(items) + 1) // 2 > 1, method
            assert [item for page in pages for item in page[key]] == items, method
            assert await peer.call(method, limit=len(items), **params) == whole, method
            refusal = await peer.refusal(method, cursor="stale", **params)
            assert refusal in (invalid("cursor"), missing("entry", "stale")), method
