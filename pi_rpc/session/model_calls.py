"""Makes a session's requests to its model, and waits before it retries one."""

import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

import anyio

from pi_rpc.agent.agent import TurnSetup
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.providers.history_repair import opens_exchange
from pi_rpc.providers.model import Model
from pi_rpc.providers.reply import Failure, Reply, RequestFailedError
from pi_rpc.providers.request import ModelRequest, RequestMemo, RequestOptions
from pi_rpc.session.context_meter import ContextMeter
from pi_rpc.session.model_choice import ModelChoice
from pi_rpc.session.options import SessionSettings
from pi_rpc.session.preamble_log import PreambleLog
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.tools.tool import Tool
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.events import RetryWait
from pi_rpc.types.messages import Message, user_message
from pi_rpc.types.model_input import estimate_text_tokens

_APPENDING_APIS = ("anthropic-messages", "openai-responses", "azure-openai-responses")


@dataclass(frozen=True, eq=False)
class ModelCalls:
    session_id: str
    services: AgentSessionServices
    models: ModelChoice
    meter: ContextMeter
    preambles: PreambleLog
    send: Callable[[ModelRequest, Reply], Awaitable[None]]
    """Asks the model and ends the reply, within the limits of the run."""
    memo: RequestMemo = field(default_factory=RequestMemo)

    def set_up_turn(
        self,
        system_prompt: str,
        tools: Mapping[str, Tool],
        messages: list[Message],
        signal: AbortSignal,
    ) -> TurnSetup:
        model, level, hooks = self.models.model, self.models.thinking_level, self._hooks
        assert model, "a run starts only with a model, and none is ever unset"
        specs = [tool.spec for tool in tools.values() if tool.is_declared]
        preambles = self.preambles.record(system_prompt, specs) if _appends(model) else None

        async def ask_model(reply: Reply) -> None:
            try:
                context = await hooks.context(messages, signal)
            except RequestFailedError as error:
                reply.fail(error.failure)
                return
            request = ModelRequest(
                model=model,
                system_prompt=system_prompt,
                messages=context,
                tools=specs,
                preambles=preambles if preambles and _lines_up(context, messages) else None,
                thinking_level=level,
                context_tokens=self.meter.tokens(),
                options=self._options(),
                hooks=hooks.for_request(signal),
                memo=self.memo,
                session_id=self.session_id,
            )
            await self.send(request, reply)

        return TurnSetup(model, tools, ask_model)

    async def ask_aside(self, model: Model, role: str, text: str, signal: AbortSignal) -> Reply:
        """Asks one question outside the conversation, with no tools, history or cache."""
        request = ModelRequest(
            model=model,
            system_prompt=role,
            messages=[user_message(text)],
            thinking_level=model.clamp(self.models.thinking_level),
            context_tokens=estimate_text_tokens(role) + estimate_text_tokens(text),
            cache=False,
            options=self._options(),
            hooks=self._hooks.for_request(signal),
        )
        reply = Reply(model)
        await self.send(request, reply)
        return reply

    @property
    def _hooks(self) -> Hooks:
        return self.services.extensions.hooks

    def _options(self) -> RequestOptions:
        settings = self.services.settings
        provider = settings.retry.provider
        timeout = provider.timeout_ms
        retention = os.environ.get("PI_CACHE_RETENTION") or settings.cache_retention
        return RequestOptions(
            idle_timeout_ms=settings.http_idle_timeout_ms if timeout is None else timeout,
            max_retries=provider.max_retries,
            max_retry_delay_ms=provider.max_retry_delay_ms,
            thinking_budgets=settings.thinking_budgets,
            block_images=settings.images.block_images,
            cache_retention="long" if retention == "long" else "short",
        )


def _appends(model: Model) -> bool:
    """Tells whether changes of the system prompt are appended, and so must be recorded."""
    is_used = model.api in _APPENDING_APIS or "claude" in model.id  # The clouds have other APIs.
    return is_used and model.compat.get("supportsMidConvoSystemMessages") is True


def _lines_up(edited: list[Message], stored: list[Message]) -> bool:
    """Tells whether a hook has left the replies by which changes of the preamble are placed."""
    return edited is stored or sum(map(opens_exchange, edited)) == sum(map(opens_exchange, stored))


class Backoff:
    """Counts the failures in a row of one request."""

    def __init__(self, settings: SessionSettings, signal: AbortSignal) -> None:
        self._settings = settings
        self._signal = signal
        self.attempt = 0

    def allows(self, failure: Failure | None) -> bool:
        return (
            failure is not None
            and failure.retryable
            and self._settings.modes.auto_retry
            and self.attempt < self._settings.from_files.retry.max_retries
            and not self._signal.aborted
        )

    def next_wait(self, failure: Failure) -> RetryWait:
        settings = self._settings.from_files.retry
        doubled = settings.base_delay_ms << min(self.attempt, 32)
        self.attempt += 1
        return RetryWait(
            attempt=self.attempt,
            max_attempts=settings.max_retries,
            delay_ms=min(max(doubled, failure.retry_after_ms or 0), settings.max_agent_delay_ms),
            error_message=failure.message,
        )

    async def sleep(self, wait: RetryWait) -> None:
        with self._signal.scope():
            await anyio.sleep(wait.delay_ms / 1000)
