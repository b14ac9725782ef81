"""Speaks Anthropic's Messages API, as Claude and compatible endpoints serve it."""

import anthropic
import httpx2

from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.catalogue import ANTHROPIC, ANTHROPIC_URL
from pi_rpc.providers.claude.messages_body import build_payload
from pi_rpc.providers.claude.messages_reader import MessagesReader
from pi_rpc.providers.reply import Reply
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.routing import address_of, affinity_headers, is_openrouter
from pi_rpc.providers.sdk_client import Post, Sdk, SdkClient, sdk_headers

_COMPATIBLE_VERSION = "2023-06-01"


class MessagesClient(SdkClient):
    package = anthropic

    def connect(self, base_url: str, api_key: str, pool: httpx2.AsyncClient) -> Sdk:
        return anthropic.AsyncAnthropic(
            base_url=base_url,
            api_key=api_key,
            http_client=pool,
            max_retries=0,
            open_telemetry=False,
        )

    def prepare(
        self, sdk: Sdk, access: Access, request: ModelRequest, memo: RequestMemo, reply: Reply
    ) -> Post:
        payload = build_payload(request, memo)
        headers = payload.with_betas(_routing_headers(request, access) | _headers(sdk, access))
        url = address_of(access.base_url, "/v1/messages", without="/v1")
        body = payload.body({"model": request.model.id, "stream": True})
        return Post(url, body, headers, MessagesReader(reply))


def _routing_headers(request: ModelRequest, access: Access) -> dict[str, str]:
    """Returns the headers that choose a workspace, and that lead a session back to its cache."""
    model, headers = request.model, {}
    workspace = access.variables.get("ANTHROPIC_WORKSPACE_ID", "").strip()
    if workspace and model.provider == ANTHROPIC:
        headers["anthropic-workspace-id"] = workspace
    if model.compat.get("sendSessionAffinityHeaders", is_openrouter(model, access.base_url)):
        headers |= affinity_headers(request, access.base_url)
    return headers


def _headers(sdk: Sdk, access: Access) -> dict[str, str]:
    """Returns the SDK's headers for Anthropic itself, and the older form for other endpoints."""
    headers = sdk_headers(sdk, access)
    is_anthropic = httpx2.URL(access.base_url).netloc == httpx2.URL(ANTHROPIC_URL).netloc
    # A configured x-api-key must replace the key, and not go beside it.
    if is_anthropic and "x-api-key" not in access.headers:
        headers["anthropic-version"] = str(sdk.default_headers["anthropic-version"])
    else:  # Compatible endpoints may know neither the SDK's Bearer key nor its newer version.
        headers["anthropic-version"] = _COMPATIBLE_VERSION
        if access.api_key:
            del headers["authorization"]
            headers["x-api-key"] = access.api_key
    return {**headers, **access.headers}
