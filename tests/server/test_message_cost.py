import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_rpc.server import message_cost
from pi_rpc.server.message_cost import MAX_VALUES, pieces_of, refusal_of
from pi_rpc.types.wire_text import lone_surrogates
from tests.server.pi_lines.front_end import served as pi_served
from tests.support.memory_server import served

BULK = b"{}," * MAX_VALUES + b"{}"
TOO_LARGE = {"code": -32023, "name": "TooLarge", "limit": MAX_VALUES}


@pytest.mark.parametrize("unit", [b"{},", b"[[]],", b"0,", b'"",', b'"a":0,', b'"\\\\",'])
async def test_too_many_values_of_any_kind_are_refused(unit):
    assert (await refusal_of(b"[" + unit * (MAX_VALUES + 1))).error.data == {"limit": MAX_VALUES}


@pytest.mark.parametrize("unit", ["QUJD", "{},", '",[', '\\"{', "\\", "😀,"])
async def test_a_string_is_one_value_whatever_it_holds(unit):
    assert (
        await refusal_of(json.dumps([unit * 2 * MAX_VALUES, "[" * MAX_VALUES * 2]).encode()) is None
    )


@pytest.mark.parametrize(
    ("shape", "id"),
    [
        (b'{"id":7,"params":[%b]}', 7),
        (b'{"params":[%b], "id": "a\\"b", "jsonrpc": "2.0"}\r', 'a"b'),
        (b'{"params":{"id":1,"list":[%b],"id":2}}', None),
        (b'[{"id":1},%b,{"a":0,"id":2}]', None),
        (b'{"pad":"' + b"x" * 1007 + b'","id":123456,"params":[%b]}', None),
    ],
)
async def test_the_refusal_has_the_messages_own_id_or_none(shape, id):
    assert (await refusal_of(shape % BULK)).id == id


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["\\", '"', "😀", "\ud83d", "\ude00", "u"]), st.integers(1, 1500)
        ),
        max_size=5,
    ),
    st.integers(8, 40),
)
def test_no_escape_is_cut_between_pieces(runs, size):
    frame = json.dumps("".join(char * times for char, times in runs)).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(message_cost, "_PIECE_BYTES", size)
        pieces = list(pieces_of(frame[1:-1]))
    assert "".join(json.loads(b'"%b"' % piece) for piece in pieces) == json.loads(frame)
    assert set().union(*map(lone_surrogates, pieces)) == lone_surrogates(frame)


async def test_the_connection_goes_on_after_the_refusal(project):
    async with served(project) as peer:
        peer.send_bytes(b'{"jsonrpc":"2.0","id":1,"method":"session/state","params":[%b]}\n' % BULK)
        assert await peer.error(1) == TOO_LARGE
        assert (await peer.call("session/state"))["phase"] == "idle"


async def test_pis_dialect_refuses_it_too(project):
    async with pi_served(project) as front:
        front.send_bytes(b'{"id":"big","type":"prompt","images":[%b]}\n' % BULK)
        [refusal] = await front.until(lambda: [m for m in front.received if m.get("id") == "big"])
        assert not refusal["success"]
        assert f"{MAX_VALUES} values" in refusal["error"]
