"""Holds the table of the APIs that pi-rpc speaks.

To add an API, write a module with an `ApiClient` and name it in `APIS`. That module imports its
maker's SDK, which takes seconds, so nothing else may import it.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pkgutil import resolve_name
from typing import Protocol

from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.catalogue import ANTHROPIC_API, OPENAI_API
from pi_rpc.providers.reply import Failure, Reply, RequestFailedError
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.types.stack import call_with_roomy_stack

APIS = {
    ANTHROPIC_API: "pi_rpc.providers.claude.messages:MessagesClient",
    OPENAI_API: "pi_rpc.providers.openai.completions:CompletionsClient",
    "google-generative-ai": "pi_rpc.providers.gemini.gemini_client:GeminiClient",
    "google-vertex": "pi_rpc.providers.gemini.gemini_client:GeminiVertexClient",
    "openai-responses": "pi_rpc.providers.openai.responses:ResponsesClient",
    "azure-openai-responses": "pi_rpc.providers.openai.responses:AzureResponsesClient",
    "bedrock-converse-stream": "pi_rpc.providers.claude.bedrock:BedrockClient",
    "anthropic-vertex": "pi_rpc.providers.claude.vertex:ClaudeVertexClient",
    "anthropic-foundry": "pi_rpc.providers.claude.clouds:FoundryClient",
}
"""The keys are the values of `api` in `models.json`, and the values name the client classes."""
EXTRAS = {
    "bedrock-converse-stream": "aws",
    "anthropic-vertex": "google",
    "google-generative-ai": "google",
    "google-vertex": "google",
}
"""These APIs need packages that only an optional extra installs."""


class ApiClient(Protocol):
    """Asks the models of one API. `SdkClient` does most of this for Anthropic's and OpenAI's."""

    async def stream(
        self, request: ModelRequest, access: Access, memo: RequestMemo, reply: Reply
    ) -> None:
        """Finishes the reply, or raises `RequestFailedError`."""

    async def aclose(self) -> None:
        """Closes the connections."""


def import_sdk(api: str) -> Callable[[], ApiClient]:
    """Imports the SDK of an API, loads the certificates, and returns the API's client class.

    The first call blocks for seconds, so an event loop should make it in a thread.
    """
    try:
        return call_with_roomy_stack(lambda: _import_with_certificates(APIS[api]))
    except ImportError as error:
        if api not in EXTRAS:
            raise
        raise _missing_extra(api, error) from None


def _import_with_certificates(name: str) -> Callable[[], ApiClient]:
    """OpenSSL reads certificates without the interpreter's lock, so another core can do that."""
    from pi_rpc.providers.pools import tls_context

    with ThreadPoolExecutor(1) as thread:
        certificates = thread.submit(tls_context)
        client_class: Callable[[], ApiClient] = resolve_name(name)
        certificates.result()
    return client_class


def _missing_extra(api: str, error: ImportError) -> RequestFailedError:
    extra = EXTRAS[api]
    message = (
        f"The API {api} needs pi-rpc's optional extra {extra} ({error}). Install pi-rpc again "
        f"with it: pip install '.[{extra}]' in its checkout, or "
        f"pip install 'pi-rpc[{extra}] @ git+URL' with the URL of its repository."
    )
    return RequestFailedError(Failure("invalid_request", message))
