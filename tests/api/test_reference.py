from pathlib import Path
from typing import get_args

from pi_rpc.api.table import METHODS
from pi_rpc.api.wire_events import WireEvent
from pi_rpc.types import errors


def test_the_reference_names_every_method_event_and_error():
    page = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text("utf-8")
    events = [each.model_fields["type"].default for each in get_args(WireEvent)]
    ours = [each for each in errors.PiRpcError.__subclasses__() if each.__name__ in vars(errors)]
    expected = [f"`{name}`" for name in (*METHODS, *events)]
    expected += [f"| {each.code} | `{each.name()}` |" for each in ours]
    assert [text for text in expected if text not in page] == []
