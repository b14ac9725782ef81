"""The APIs that we speak. Each one's SDK is slow to import, so a thread does that."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Protocol, TypeAlias

from pi_rpc.providers.claude_models import ANTHROPIC_API
from pi_rpc.providers.credentials import Access
from pi_rpc.providers.hosted import OPENAI_API
from pi_rpc.providers.reply import Reply
from pi_rpc.providers.request import ModelRequest
from pi_rpc.workspace.threads import run_in_daemon_thread


class ApiClient(Protocol):
    async def stream(self, request: ModelRequest, access: Access, reply: Reply) -> None:
        """Finish the reply, or raise `RequestFailedError`."""

    async def aclose(self) -> None: ...


ClientFactory: TypeAlias = Callable[[], ApiClient]


def _load_anthropic() -> ClientFactory:
    from pi_rpc.providers.anthropic_messages.client import MessagesClient

    return MessagesClient


def _load_openai() -> ClientFactory:
    from pi_rpc.providers.openai_completions.client import CompletionsClient

    return CompletionsClient


LOADERS: dict[str, Callable[[], ClientFactory]] = {
    ANTHROPIC_API: _load_anthropic,
    OPENAI_API: _load_openai,
}


@cache
def start_loading(api: str) -> Future[ClientFactory]:
    loaded: Future[ClientFactory] = Future()

    def load() -> None:
        try:
            from pi_rpc.providers.transport import tls_context

            tls_context()
            loaded.set_result(LOADERS[api]())
        except Exception as error:
            loaded.set_exception(error)

    threading.Thread(target=load, name=f"pi-rpc import of {api}", daemon=True).start()
    return loaded


async def client_factory(api: str) -> ClientFactory:
    loaded = start_loading(api)
    return loaded.result() if loaded.done() else await run_in_daemon_thread(loaded.result)
