"""On every API, notes reach the model and leave each earlier message as it was sent."""

import json
from datetime import date
from itertools import pairwise

import pytest

from pi_rpc import Attachment
from pi_rpc.providers.apis import APIS
from pi_rpc.session import environment_note
from tests.e2e.test_moving_between_apis import mock, opened  # noqa: F401
from tests.support.every_api import check, model_of

pytestmark = pytest.mark.slow


def conversation(request):
    body = json.loads(request.raw.replace(b',"cache_control":{"type":"ephemeral"}', b""))
    return body.get("messages") or body.get("input") or body["contents"]


@pytest.mark.parametrize("api", APIS)
async def test_each_request_extends_the_last(project, agent_dir, mock, monkeypatch, api):  # noqa: F811
    days = iter(range(1, 29))  # Every prompt and every result falls on a new day.
    clock = type("Clock", (), {"today": lambda: date(2031, 2, next(days))})
    monkeypatch.setattr(environment_note, "date", clock)
    (project / "web").mkdir()
    (project / "web" / "AGENTS.md").write_text("Use tabs.")
    (project / "web" / "a.js").write_text("a")
    mock.steps += ["calls", "text", "calls", "text"]
    async with opened(project, agent_dir) as session:
        await session.set_model(model_of(api), save_default=False)
        await session.prompt("One", cursor={"path": "a.txt", "line": 1})
        await session.prompt("Two", attachments=[Attachment(uri=(project / "web/a.js").as_uri())])

    assert len(mock.requests) == 4
    for earlier, later in pairwise(map(conversation, mock.requests)):
        assert later[: len(earlier)] == earlier
    check(mock.requests[-1])
    for told in (b"was at line 1", b"Use tabs.", b"2031-02-01", b"2031-02-06"):
        assert mock.requests[-1].raw.count(told) == 1
