"""Speaks OpenAI's Responses API, as OpenAI, Azure, xAI, gateways and local servers offer it."""

import httpx2

from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.openai.azure import deployment_of, responses_url
from pi_rpc.providers.openai.openai_client import OpenAIClient
from pi_rpc.providers.openai.responses_body import build_body, build_settings
from pi_rpc.providers.openai.responses_reader import ResponsesReader
from pi_rpc.providers.reply import Reply
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.routing import address_of, affinity_headers
from pi_rpc.providers.sdk_client import Post, Sdk, sdk_headers

_PATH = "/responses"
_SESSION_HEADERS = {
    "openai": ("session-id", "x-client-request-id"),
    "openai-nosession": ("x-client-request-id",),
}
"""The keys are values of the flag `sessionAffinityFormat`."""


class ResponsesClient(OpenAIClient):
    def prepare(
        self, sdk: Sdk, access: Access, request: ModelRequest, memo: RequestMemo, reply: Reply
    ) -> Post:
        settings = build_settings(request, is_sign_in=access.is_sign_in)
        name = deployment_of(request.model, access.variables)
        body = build_body(request, memo, settings, model_name=name, is_sign_in=access.is_sign_in)
        headers = {**self.headers(sdk, access, request), **access.headers}
        reader = ResponsesReader(reply, output_limit=settings.get("max_output_tokens"))
        return Post(self.url(access), body, headers, reader)

    def url(self, access: Access) -> httpx2.URL:
        return address_of(access.base_url, _PATH, without=_PATH)

    def headers(self, sdk: Sdk, access: Access, request: ModelRequest) -> dict[str, str]:
        headers = sdk_headers(sdk, access)
        if request.cache:
            style = str(request.model.compat.get("sessionAffinityFormat", "openai"))
            headers |= affinity_headers(request, access.base_url, _SESSION_HEADERS.get(style, ()))
        return headers


class AzureResponsesClient(ResponsesClient):
    """Asks Azure, which wants the key in a header of its own and a version in the address.

    We cannot use the SDK's class for Azure: it sends a key even where there is none, or where a
    hook has put a token in its place.
    """

    def url(self, access: Access) -> httpx2.URL:
        return httpx2.URL(responses_url(access.base_url, access.variables))

    def headers(self, sdk: Sdk, access: Access, request: ModelRequest) -> dict[str, str]:
        headers = sdk_headers(sdk, access)
        headers.pop("authorization", None)
        return headers | ({"api-key": access.api_key} if access.api_key else {})
