"""Gets a valid answer for each prompt of a run that has an output schema.

The schema is put to the model in a message at the end of the conversation, and the answer is the
text of its last reply. That needs no feature of a provider, and leaves the cached prefix as it is.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from pi_rpc.session.output_schema import BadAnswerError, OutputSchema
from pi_rpc.types.jsonio import encode_json
from pi_rpc.types.messages import AssistantMessage, Message, text_of
from pi_rpc.workspace.threads import run_in_daemon_thread

MAX_CORRECTIONS = 3

_INSTRUCTION = (
    "A program will read your final answer to this request. Do the work first, with tools if you "
    "need them. Then reply with nothing but one JSON value that is valid under the JSON Schema "
    "below: the value, not the schema. Later requests are not bound by this.\n\n{}"
)


class AnswerRequest(NamedTuple):
    """Holds the schema that one prompt's answer must match."""

    item_id: str
    schema: OutputSchema


class TypedAnswer(NamedTuple):
    item_id: str
    value: Any
    typed: Any
    """This is the value as the request's pydantic model, if it has one."""


class TypedAnswers:
    """Holds the requests that await an answer. The model is given one at a time, in order."""

    def __init__(self) -> None:
        self.open: list[AnswerRequest] = []
        self.answers: list[TypedAnswer] = []
        self.rejections = 0
        """This counts the bad answers to the first open request."""
        self._instruction: str | None = None

    def instruction_due(self, context: Sequence[Message]) -> str | None:
        """Returns the instruction, if the model has yet to see it or a compaction has taken it."""
        if not self.open:
            return None
        notes = (each["content"] for each in reversed(context) if each["role"] == "custom")
        if self._instruction and self._instruction in notes:
            return None
        schema = encode_json(self.open[0].schema.json_schema).decode()
        self._instruction = _INSTRUCTION.format(schema)
        return self._instruction

    async def take(self, reply: AssistantMessage) -> str | None:
        """Takes a reply as the answer to the first open request, or returns why it is none."""
        try:
            if reply["stopReason"] == "length":
                raise BadAnswerError("It was cut off at the output limit.")
            read = partial(_answer, self.open[0], text_of(reply["content"]))
            self.answers.append(await run_in_daemon_thread(read))
        except BadAnswerError as error:
            self.rejections += 1
            return str(error)
        del self.open[0]
        self.rejections, self._instruction = 0, None
        return None


def _answer(request: AnswerRequest, text: str) -> TypedAnswer:
    value = request.schema.read(text)
    return TypedAnswer(request.item_id, value, request.schema.typed(value))
