"""What a session tells of itself: state, statistics, snapshots and exports."""

import pytest

from pi_rpc import ConflictError, InvalidParamsError, SessionManager
from pi_rpc.testing import ScriptedModel
from tests.support.histories import assistant, user
from tests.support.sessions import holding, scripted_session, summary, words


async def test_context_usage_is_the_last_count_plus_an_estimate_of_what_followed(project):
    reply = {"text": "Hello.", "usage": {"input_tokens": 12_000, "output_tokens": 790}}
    async with scripted_session(project, reply) as (session, _, _):
        await session.prompt("Hi")
        await session.bash(words(10, ": "))
        await session.bash("echo unseen", exclude_from_context=True)

        assert session.state().context_usage.to_json() == {
            "tokens": 12_800,
            "contextWindow": 128_000,
            "percent": 10,
        }


async def test_statistics_cover_what_was_compacted_and_the_branches_left(project):
    usage = {"input_tokens": 1_000_000, "output_tokens": 0}
    model = ScriptedModel(
        model="claude-sonnet-4-6", fallback=lambda _: {"text": "Hi", "usage": usage}
    )
    model.add(summary("Notes.", usage=usage))
    settings = {"compaction": {"enabled": False, "keepRecentTokens": 1}}
    async with scripted_session(project, model=model, settings=settings) as (session, _, _):
        await session.prompt("Hi")
        await session.compact()
        await session.branch(None)
        stats = await session.stats()

    assert (stats.user_messages, stats.cost) == (1, 6)
    assert {each.key: each.cost for each in stats.breakdown} == {
        "anthropic/claude-sonnet-4-6": 3,
        "Tools/summaries": 3,
    }


async def test_exports_and_snapshots_hold_the_session_as_it_stands(project):
    manager = holding(project, user("kept <b>"), assistant("one"), user("left"))
    async with scripted_session(project, session_manager=manager) as (session, _, _):
        session.rename("My name")
        await session.branch(manager.context.entry_ids[1])
        jsonl, markdown, html = [await session.export(n) for n in ("a.jsonl", "a.md", "a.html")]
        with pytest.raises(ConflictError):
            await session.export("a.md")
        with pytest.raises(InvalidParamsError, match="format"):
            await session.export("a.pdf", "pdf")

        assert SessionManager.restore(session.snapshot()).context.messages == session.messages

    with SessionManager.open(jsonl) as exported:
        assert exported.get_entries() == manager.get_entries()
        assert exported.context.messages == session.messages
    assert markdown == project / "a.md"
    assert [text in markdown.read_text() for text in ("My name", "kept", "left")] == [1, 1, 0]
    assert "kept &lt;b&gt;" in html.read_text()
