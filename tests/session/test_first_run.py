from pi_rpc import SessionManager
from tests.support.sessions import call, calls, scripted_session, transcript


async def test_a_prompt_runs_a_tool_and_leaves_a_file_with_the_same_context(project):
    (project / "a.txt").write_text("alpha")
    script = [calls(call("read", path="a.txt")), "It says alpha."]
    async with scripted_session(project, *script) as (session, _, heard):
        result = await session.prompt("Read a.txt")

    assert (result.outcome, result.text) == ("completed", "It says alpha.")
    assert [event.run_id for event in heard.of("agent_settled")] == [result.run_id]
    assert transcript(session.messages) == [
        ("user", "Read a.txt"),
        ("assistant", ""),
        ("toolResult", "alpha"),
        ("assistant", "It says alpha."),
    ]
    with SessionManager.open(session.session_file) as reopened:
        assert reopened.context.messages == session.messages
