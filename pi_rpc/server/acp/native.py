"""Running one of our own methods as part of an ACP request, and answering that request."""

from typing import Any

from pi_rpc.api.method import Call
from pi_rpc.api.table import METHODS
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.records import Record, Verbatim


class Answer(Record):
    """A result in ACP's shape."""

    body: Verbatim[JsonObject]

    def to_json(self) -> JsonObject:
        return self.body


def answer(**fields: object) -> Answer:
    return Answer(body={name: value for name, value in fields.items() if value is not None})


async def run(call: Call, name: str, **params: object) -> Any:
    """It acts on the call's session, under the call's admission and cancellation."""
    method = METHODS[name]
    checked = method.params.model_validate({"sessionId": call.place.session_id, **params})
    return await method.handler(call, checked)
