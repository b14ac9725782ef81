"""Questions to the user, which a client may answer after its handler has returned."""

from dataclasses import dataclass, field

import anyio

from pi_rpc.api.link import ClientLink
from pi_rpc.types.errors import NotFoundError
from pi_rpc.types.jsonio import JsonObject


@dataclass
class _Question:
    answered: anyio.Event = field(default_factory=anyio.Event)
    answer: object = None


class Questions:
    def __init__(self, link: ClientLink) -> None:
        self._link = link
        self._open: dict[str, _Question] = {}

    async def ask(self, method: str, params: JsonObject) -> object:
        """As `ClientLink.request`, for params that have a `questionId`."""
        id = params["questionId"]
        # Open from the start, since the answer can be read just behind the response.
        question = self._open[id] = _Question()
        try:
            response = await self._link.request(method, params)
            if isinstance(response, dict) and response.get("later") is True:
                return await self._await_answer(id, question)
            return response
        finally:
            self._open.pop(id, None)

    def answer(self, id: str, answer: object) -> None:
        if (question := self._open.pop(id, None)) is None:
            raise NotFoundError("question", id, "It has been answered or withdrawn.")
        question.answer = answer
        question.answered.set()

    async def _await_answer(self, id: str, question: _Question) -> object:
        try:
            await question.answered.wait()
        finally:
            if not question.answered.is_set():
                self._link.notify("$/cancelRequest", {"id": id})
        return question.answer
