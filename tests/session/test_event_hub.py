"""Deltas are joined only if nobody who listens wants each of them."""

from unittest.mock import Mock

import pytest

from pi_rpc.session.event_hub import EventHub


@pytest.mark.parametrize(
    ("listeners", "hooks", "may_join"),
    [
        ([True, True], ["message_end"], True),
        ([True, False], [], False),
        ([True], ["message_update"], False),
    ],
)
def test_one_listener_or_extension_that_wants_each_delta_gets_it(listeners, hooks, may_join):
    hub = EventHub(Mock(handlers=lambda name: [print] * hooks.count(name)), Mock())
    for join_deltas in listeners:
        hub.subscribe(print, join_deltas=join_deltas)
    assert hub.may_join_deltas() is may_join
