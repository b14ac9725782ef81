import pytest

from pi_rpc.types.tokens import estimate_tokens
from tests.support.histories import assistant, call, image, thinking, user


@pytest.mark.parametrize(
    ("message", "tokens"),
    [
        (user("12345"), 2),
        (user("😀😀😀"), 2),
        (user(image()), 1200),
        (assistant(thinking("1234"), "1234", call("id", "read", a=12345678)), 7),
        ({"role": "compactionSummary", "summary": "1234"}, 1),
        ({"role": "bashExecution", "command": "1234", "output": "5"}, 2),
        ({"role": "bashExecution", "command": "1", "output": "", "excludeFromContext": True}, 0),
    ],
)
def test_a_token_is_four_utf16_units(message, tokens):
    assert estimate_tokens(message) == tokens
