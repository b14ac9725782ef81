import pytest

from pi_rpc.cli import demo

pytestmark = pytest.mark.slow


def test_the_demo_passes_with_no_key_and_touches_nothing_of_the_users(
    pi_rpc, project, agent_dir, monkeypatch
):
    monkeypatch.setenv("MODEL_ID", "the-users-own")
    monkeypatch.setenv("PI_CODING_AGENT_SESSION_DIR", str(project))
    ran = pi_rpc("demo")
    assert (ran.status, ran.err) == (0, "")
    shown = [demo.STEER, "Ran 3 tests", "├─", "Resume in a new process", "ANTHROPIC_API_KEY"]
    shown += ["failed (exit 1)", "It adds one guard.  <- applied"]
    assert [text for text in ["is scripted", *shown] if text not in ran.out] == []
    assert [*project.iterdir(), *agent_dir.iterdir()] == []
