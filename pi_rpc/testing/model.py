"""Chooses the scripted reply to each request, and keeps a list of what went wrong."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeAlias

from pi_rpc.providers.local_windows import WINDOW_PATHS
from pi_rpc.testing.loopback import LoopbackConnection, Request, serving
from pi_rpc.testing.messages_api.handler import Gates, MessagesEndpoint
from pi_rpc.testing.script import (
    DEFAULT_MODEL,
    Reply,
    RequestText,
    Script,
    ScriptError,
    load_script,
    parse_reply,
    parse_script,
)
from pi_rpc.types.errors import StrPath
from pi_rpc.types.jsonio import JsonObject

ReplyLike: TypeAlias = str | Mapping[str, Any] | Reply


class ScriptedModel:
    """Serves an Anthropic Messages endpoint on 127.0.0.1 that answers from a script.

    It serves inside its `with` block, and refuses what the real API refuses. If any request was
    refused, leaving the block raises `ScriptError`. `fallback` is given the body of a request for
    which the script has no reply, and returns one; it runs on the model's thread.
    """

    def __init__(
        self,
        replies: Iterable[ReplyLike] = (),
        *,
        model: str = DEFAULT_MODEL,
        context_window: int | None = None,
        any_signature: bool = False,
        fallback: Callable[[JsonObject], ReplyLike] | None = None,
    ) -> None:
        if isinstance(replies, str | Mapping):
            raise ScriptError("ScriptedModel takes a list of replies. Put this one in a list.")
        values = {"model": model, "contextWindow": context_window, "anySignature": any_signature}
        script = parse_script({**values, "replies": list(replies)}, "ScriptedModel")
        self.model = script.model
        self.context_window = script.context_window
        self.requests: list[Request] = []
        """This lists every request that was received, the refused ones too."""
        self.problems: list[str] = []
        """This says why requests were refused. A test that causes a refusal clears the list."""
        self._replies = script.replies
        self._fallback = fallback
        self._gates = Gates()
        self._endpoint = MessagesEndpoint(self._take_reply, self._gates, script)
        self._running = ExitStack()
        self._url: str | None = None

    @classmethod
    def from_file(cls, path: StrPath) -> Self:
        return cls.from_script(load_script(Path(path)))

    @classmethod
    def from_script(cls, script: Script) -> Self:
        return cls(
            script.replies,
            model=script.model,
            context_window=script.context_window,
            any_signature=script.any_signature,
        )

    def __enter__(self) -> Self:
        if self._url:
            raise ScriptError("The scripted model is already serving.")
        self._url = self._running.enter_context(serving(self._handle))
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._running.close()
        self._url = None
        self._gates.wake_waiters()
        if error_type is None:
            self._raise_problems()

    @property
    def base_url(self) -> str:
        if self._url is None:
            raise ScriptError("The scripted model is not serving. Use it inside a `with` block.")
        return self._url

    @property
    def environment(self) -> dict[str, str]:
        """Returns the variables that point an agent at this model."""
        return {
            "ANTHROPIC_BASE_URL": self.base_url,
            "ANTHROPIC_API_KEY": "scripted-model-key",
            "MODEL_ID": self.model,
        }

    @property
    def unused(self) -> int:
        """Returns how many replies are left, not counting those that repeat."""
        return sum(not reply.repeat for reply in self._replies.copy())

    def add(self, *replies: ReplyLike) -> None:
        """Put replies at the end of the script."""
        self._replies.extend(parse_script(list(replies), "ScriptedModel.add").replies)

    def open(self, gate: str) -> None:
        """Let responses through a gate, now and from now on."""
        self._gates.open(gate)

    async def reached(self, gate: str) -> None:
        """Wait until a response waits at a gate, or has done so.

        Raises `ScriptError`, rather than hang, if a request is refused or the model stops first.
        """
        reached = self._gates.reached
        await self._gates.wait_until(
            lambda: gate in reached or bool(self.problems) or self._url is None
        )
        if gate not in reached:
            self._raise_problems()
            raise ScriptError(f"The scripted model is not serving, and nothing reached {gate!r}.")

    async def _handle(self, request: Request, connection: LoopbackConnection) -> None:
        if request.method == "GET" and request.path in WINDOW_PATHS:
            # pi-rpc asks any local server for its window, which is no part of a script.
            await connection.start(404, {})
            await connection.finish()
            return
        self.requests.append(request)
        number = len(self.requests)

        def report(problem: str) -> None:
            self.problems.append(f"request {number}: {problem}")
            self._gates.wake_waiters()

        try:
            await self._endpoint.answer(request, connection, report)
        except Exception as error:  # Raised on this thread, it would stop the server unseen.
            report(f"The reply could not be sent: {error!r}")

    def _take_reply(self, request: Request, prompt: RequestText) -> Reply:
        reply = self._next_in_script(prompt) or self._ask_fallback(request, prompt)
        if failures := list(reply.expect.failures(prompt)):
            raise ScriptError(f"The script expected another request: {'; '.join(failures)}.")
        return reply

    def _next_in_script(self, prompt: RequestText) -> Reply | None:
        for index, reply in enumerate(self._replies):
            if not any(reply.when.failures(prompt)):
                return reply if reply.repeat else self._replies.pop(index)
        return None

    def _ask_fallback(self, request: Request, prompt: RequestText) -> Reply:
        if self._fallback is None:
            cause = "has no reply whose `when` holds" if self._replies else "is exhausted"
            last = prompt.messages[-1][:300]
            raise ScriptError(f"The model's script {cause}. The last message was {last!r}.")
        try:
            reply = self._fallback(request.body)
        except Exception as error:
            raise ScriptError(f"The fallback raised {error!r}.") from error
        return parse_reply(reply, "The fallback's reply")

    def _raise_problems(self) -> None:
        if self.problems:
            raise ScriptError("\n- ".join(["The scripted model refused:", *self.problems]))
