"""A directory's watches last as long as the sessions in it, since the user's editor needs some."""

import sys

import pytest

from pi_rpc import create_agent_session_runtime
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.workspace.checkpoints import tree


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has inotify.")
async def test_the_watches_outlast_a_switch_and_end_with_the_last_session(
    project, agent_dir, tmp_path, monkeypatch
):
    monkeypatch.setattr(tree, "FEWEST_WATCHED", 0)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    factory = SessionFactory(agent_dir=agent_dir)
    async with create_agent_session_runtime(factory, cwd=project) as runtime:
        async with runtime.session._checkpoints.store.in_use() as store:
            await store.snapshot()
        watcher = store._tree._watcher
        await runtime.new_session()
        assert not watcher.take_news().is_incomplete
        await runtime.new_session(cwd=elsewhere)
        assert watcher.take_news().is_incomplete
