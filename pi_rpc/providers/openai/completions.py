"""Speaks OpenAI's chat completions, as local servers and most hosted services offer them."""

from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.openai.azure import deployment_of
from pi_rpc.providers.openai.compat import compat_of
from pi_rpc.providers.openai.completions_body import build_body
from pi_rpc.providers.openai.completions_reader import CompletionsReader
from pi_rpc.providers.openai.openai_client import OpenAIClient
from pi_rpc.providers.reply import Reply
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.routing import address_of, affinity_headers
from pi_rpc.providers.sdk_client import Post, Sdk, sdk_headers

_PATH = "/chat/completions"


class CompletionsClient(OpenAIClient):
    def prepare(
        self, sdk: Sdk, access: Access, request: ModelRequest, memo: RequestMemo, reply: Reply
    ) -> Post:
        url = address_of(access.base_url, _PATH, without=_PATH)
        compat = compat_of(request.model)
        headers = sdk_headers(sdk, access)
        if compat.get("sendSessionAffinityHeaders"):
            headers |= affinity_headers(request, access.base_url)
        reader = CompletionsReader(
            reply,
            needs_finish_reason=compat["supportsFinishReason"],
            caches_long=request.caches_long and "cacheControlFormat" in compat,
        )
        body = build_body(request, memo, deployment_of(request.model, access.variables))
        return Post(url, body, {**headers, **access.headers}, reader)
