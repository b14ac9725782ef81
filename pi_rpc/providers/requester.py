"""Sends a request through its API's client, and tries again where that can help."""

import logging
import traceback
from collections.abc import Collection
from dataclasses import replace
from itertools import count
from typing import Protocol
from urllib.parse import quote
from uuid import uuid4

from anyio import CancelScope, sleep

from pi_rpc.providers import apis
from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.failures import with_advice
from pi_rpc.providers.local_windows import LocalWindows
from pi_rpc.providers.model import Model
from pi_rpc.providers.reply import Failure, Reply, RequestFailedError
from pi_rpc.providers.request import ModelRequest, RequestMemo, RequestOptions
from pi_rpc.providers.second_tries import SecondTries
from pi_rpc.workspace.redaction import redact
from pi_rpc.workspace.threads import run_in_daemon_thread

logger = logging.getLogger(__name__)

_FIRST_RETRY_MS = 500
_LONGEST_BACKOFF_MS = 8000


class Keys(Protocol):
    """Lists what a request needs of `ModelRuntime`."""

    @property
    def secrets(self) -> Collection[str]: ...
    async def access(self, model: Model) -> Access: ...
    async def renew(self, model: Model, refused: Access) -> bool: ...


class Requester:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._clients: dict[str, apis.ApiClient] = {}
        self._second_tries = SecondTries()
        self._windows = LocalWindows()

    async def stream(self, request: ModelRequest, reply: Reply) -> None:
        """Asks the model and ends the reply. A failure goes into the reply and is not raised."""
        reply.thinking_level = request.level
        for retries in count():
            failure = await self._attempt(request, reply)
            if failure is None:
                return
            # Listeners cannot take back what they were shown, so a begun reply is not retried here.
            if not failure.retryable or reply.has_content or retries >= request.options.max_retries:
                reply.fail(failure)
                return
            await sleep(_retry_delay_ms(failure, retries, request.options) / 1000)

    async def aclose(self) -> None:
        with CancelScope(shield=True):
            while self._clients:
                await self._clients.popitem()[1].aclose()

    async def _attempt(
        self, request: ModelRequest, reply: Reply, *, may_renew: bool = True
    ) -> Failure | None:
        model, access = request.model, None
        try:
            access = await self._keys.access(model)
            reply.is_priced = not access.is_sign_in
            await self._ask(request, _with_session_header(access, request), reply)
        except RequestFailedError as error:
            failure = error.failure
        except Exception as error:
            trace = redact("".join(traceback.format_exception(error)), self._keys.secrets)
            logger.error("The request to %s failed:\n%s", model.key, trace)
            failure = Failure("internal", f"The request failed: {type(error).__name__}: {error}")
        else:
            reply.notices[:] = (redact(each, self._keys.secrets) for each in reply.notices)
            return None
        is_refused = access and failure.kind == "auth" and may_renew and not reply.has_content
        if access and is_refused and await self._keys.renew(model, access):
            return await self._attempt(request, reply, may_renew=False)
        failure = replace(failure, message=redact(failure.message, self._keys.secrets))
        return with_advice(failure, model.id, access.key_origin if access else "")

    async def _ask(self, request: ModelRequest, access: Access, reply: Reply) -> None:
        client = await self._client(request.model.api)

        async def send(request: ModelRequest, memo: RequestMemo, reply: Reply) -> None:
            await client.stream(request, access, memo, reply)

        try:
            await self._second_tries.ask(send, request, reply)
        except RequestFailedError as error:
            if error.failure.kind == "overflow":
                await self._windows.check(request, access, reply, overflowed=True)
            raise
        await self._windows.check(request, access, reply)

    async def _client(self, api: str) -> apis.ApiClient:
        if api not in self._clients:
            client_class = await run_in_daemon_thread(lambda: apis.import_sdk(api))
            self._clients.setdefault(api, client_class())  # Another request may have been first.
        return self._clients[api]


def _with_session_header(access: Access, request: ModelRequest) -> Access:
    """Adds the header that a host such as OpenCode demands, whichever API it is asked through."""
    name = request.model.compat.get("sessionHeader")
    if not isinstance(name, str):
        return access
    session = {name.lower(): quote(request.session_id, errors="replace") or uuid4().hex}
    return replace(access, headers=session | dict(access.headers))


def _retry_delay_ms(failure: Failure, retries: int, options: RequestOptions) -> int:
    """Returns the backoff, or the longer wait that the provider asked for, within the limit."""
    backoff = min(_FIRST_RETRY_MS << retries, _LONGEST_BACKOFF_MS)
    delay = max(backoff, failure.retry_after_ms or 0)
    return min(delay, options.max_retry_delay_ms or delay)
