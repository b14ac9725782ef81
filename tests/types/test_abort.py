import anyio

from pi_rpc import AbortSignal


async def test_an_abort_cancels_the_waits_in_a_scope_and_the_code_between_them_runs():
    signal, steps = AbortSignal(), []
    for step in ("during", "after"):
        with signal.scope():
            signal.abort()
            await anyio.sleep_forever()
        await anyio.lowlevel.checkpoint()
        steps.append(step)

    assert steps == ["during", "after"]


async def test_a_scope_with_grace_lets_short_work_finish():
    signal = AbortSignal()
    signal.abort()
    with signal.scope(grace=600) as scope:
        await anyio.lowlevel.checkpoint()

    assert not scope.cancelled_caught


def test_a_signal_follows_its_leader_only_during_the_block():
    leader, during, before, late = (AbortSignal() for _ in range(4))
    with before.following(leader):
        pass
    with during.following(leader):
        leader.abort()
    with late.following(leader):
        pass

    assert (before.aborted, during.aborted, late.aborted) == (False, True, True)
