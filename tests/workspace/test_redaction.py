from hypothesis import given, settings
from hypothesis import strategies as st

from pi_rpc.workspace.redaction import REDACTED, StreamRedactor, redact

SECRETS = ["sk-first-sk", "sk-first-sk-longer", "token-for-s"]


def test_whole_keys_are_hidden_and_short_stand_ins_are_not():
    text = "sk-first-sk-longer, sk-first-sk, ollama"
    assert redact(text, [*SECRETS, "ollama", ""]) == f"{REDACTED}, {REDACTED}, ollama"


def test_only_what_could_start_a_key_is_held_back():
    assert StreamRedactor(SECRETS).feed("progress: sk-fi") == "progress: "


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*SECRETS, "sk-", "-longer", "token", " "])), st.integers(1, 20))
def test_a_stream_is_redacted_as_the_whole_would_be(words, size):
    text, stream = "".join(words), StreamRedactor(SECRETS)
    pieces = [stream.feed(text[start : start + size]) for start in range(0, len(text), size)]
    assert "".join(pieces) + stream.feed("", final=True) == redact(text, SECRETS)
