"""Speaks to Gemini through the Gemini API or Vertex AI, with google-genai.

The SDK makes each request's address and headers. It takes no ready body, converts a whole history
on every turn, and buffers a line of the reply without limit. So its transport only notes the
request, which is then sent with our body and read like any other API's.
"""

import re
from typing import Any

import httpx2
from google import genai
from google.genai import types
from google.genai.client import DebugConfig

from pi_rpc.providers.auth.cloud_accounts import vertex_location, vertex_project
from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.auth.google_credentials import GoogleLogins
from pi_rpc.providers.gemini.gemini_body import build_body
from pi_rpc.providers.gemini.gemini_reader import GeminiReader
from pi_rpc.providers.pools import tls_context
from pi_rpc.providers.reply import Failure, Reply, RequestFailedError
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.sdk_client import NO_KEY, HttpClient, Post
from pi_rpc.workspace.threads import run_in_daemon_thread

_KEY_HEADER = "x-goog-api-key"
_TRANSPORT_HEADERS = ("host", "connection", "content-length", "accept-encoding")
_VERSION_IN_PATH = re.compile(r"/v\d+((alpha|beta)\d*)?(/|$)")


class GeminiClient(HttpClient):
    """Asks the Gemini API, or a gateway that serves it. The base URL includes the version."""

    async def stream(
        self, request: ModelRequest, access: Access, memo: RequestMemo, reply: Reply
    ) -> None:
        url, headers = await self.address(request.model.id, access)
        post = Post(url, build_body(request, memo), headers, GeminiReader(reply))
        await self.ask(post, request, reply)

    async def address(self, model_id: str, access: Access) -> tuple[httpx2.URL, dict[str, str]]:
        """Returns the URL of a model's stream, and the headers to send there."""
        options, arguments = await self.sdk_settings(access)
        made = await run_in_daemon_thread(lambda: _sdk_request(model_id, options, arguments))
        left_out = _TRANSPORT_HEADERS if access.api_key else (*_TRANSPORT_HEADERS, _KEY_HEADER)
        headers = {name: value for name, value in made.headers.items() if name not in left_out}
        return made.url, {**headers, **access.headers}

    async def sdk_settings(self, access: Access) -> tuple[types.HttpOptions, dict[str, Any]]:
        """Returns the SDK's settings. It would take any that is left out from the environment."""
        options = types.HttpOptions(base_url=access.base_url, api_version="")
        return options, {"vertexai": False, "api_key": access.api_key or NO_KEY}


class GeminiVertexClient(GeminiClient):
    """Asks Vertex AI, with an API key or else with Google's application default credentials."""

    def __init__(self) -> None:
        super().__init__()
        self._logins = GoogleLogins()

    async def sdk_settings(self, access: Access) -> tuple[types.HttpOptions, dict[str, Any]]:
        arguments: dict[str, Any] = {"vertexai": True, "api_key": access.api_key or NO_KEY}
        if not access.api_key:
            arguments["project"] = vertex_project("google-vertex", access.variables)
            arguments["location"] = vertex_location("google-vertex", access.variables)
            if not access.headers.keys() & {"authorization", _KEY_HEADER}:
                arguments["api_key"] = None
                arguments["credentials"] = await self._logins.credentials(access)
        return _vertex_options(httpx2.URL(access.base_url)), arguments

    def refusal(self, response: httpx2.Response) -> Failure:
        if response.status_code == 401:
            self._logins.forget()
        return super().refusal(response)


def _vertex_options(base: httpx2.URL) -> types.HttpOptions:
    """Returns the options for a base URL. As in pi, a gateway's gets no project or location."""
    has_version = _VERSION_IN_PATH.search(base.path) is not None
    if base.host.endswith(".googleapis.com") and "/projects/" not in base.path:
        return types.HttpOptions(base_url=str(base), api_version="" if has_version else "v1beta1")
    if not has_version:
        base = base.copy_with(path=base.path.rstrip("/") + "/v1")
    return types.HttpOptions(
        base_url=str(base), base_url_resource_scope=types.ResourceScope.COLLECTION
    )


def _sdk_request(
    model_id: str, options: types.HttpOptions, arguments: dict[str, Any]
) -> httpx2.Request:
    """Returns the request that the SDK makes to stream from a model. Nothing is sent."""
    made: list[httpx2.Request] = []

    def note(request: httpx2.Request) -> httpx2.Response:
        made.append(request)
        return httpx2.Response(200)

    transport = httpx2.MockTransport(note)
    clients = {
        "httpx_client": httpx2.Client(transport=transport, trust_env=False),
        "httpx_async_client": httpx2.AsyncClient(transport=transport, trust_env=False),
        "async_client_args": {"ssl": tls_context()},  # Or it would load the certificates again.
    }
    config = types.GenerateContentConfig(
        automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
        automatic_continuation=False,
    )
    try:
        with genai.Client(
            **arguments,
            http_options=options.model_copy(update=clients),
            debug_config=DebugConfig(client_mode=None),
        ) as sdk:
            list(sdk.models.generate_content_stream(model=model_id, contents=".", config=config))
    except UnicodeEncodeError:
        message = f"The header {_KEY_HEADER} holds a character that HTTP cannot carry."
        raise RequestFailedError(Failure("auth", f"{message} Check the key.")) from None
    except ValueError as error:
        message = f"Google's SDK refused the model {model_id} or its key: {error}"
        raise RequestFailedError(Failure("invalid_request", message)) from None
    return made[0]
