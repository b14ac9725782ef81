import pytest

from pi_rpc.types.jsonio import decode_json, encode_json, without_surrogates


def test_a_lone_surrogate_is_escaped_and_read_back():
    value = {"cut\ud83d": "é \ud83d"}
    assert encode_json(value) == '{"cut\\ud83d":"é \\ud83d"}'.encode()
    assert decode_json(encode_json(value)) == value
    assert decode_json('"\ud83d"') == "\ud83d"


@pytest.mark.parametrize("text", ["", "\ud83d"])
def test_nan_is_written_as_null(text):
    assert decode_json(encode_json([float("nan"), text])) == [None, text]


@pytest.mark.parametrize("data", [b"NaN", b"{", b'"\xff"', b"[" * 100_000])
def test_what_is_not_json_is_a_value_error(data):
    with pytest.raises(ValueError, match=r"."):
        decode_json(data)


def test_halves_of_a_pair_are_joined_and_a_lone_half_is_replaced():
    assert without_surrogates("\ud83d" + "\ude00 \ud83d") == "😀 \ufffd"
