"""Addressing a request to the API. Importing this module is slow: see `apis.py`."""

import httpx2
import openai

from pi_rpc.providers.credentials import Access
from pi_rpc.providers.hosted import HOSTED
from pi_rpc.providers.openai_completions.chunks import ChunkReader
from pi_rpc.providers.openai_completions.compat import compat_of
from pi_rpc.providers.openai_completions.payload import build_body
from pi_rpc.providers.reply import Reply
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.transport import Post, SdkClient

_PATH = "/chat/completions"


class CompletionsClient(SdkClient):
    sdk = openai

    def connect(self, http_client: httpx2.AsyncClient) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(
            api_key="unused",
            admin_api_key="unused",
            base_url=HOSTED["openai"].base_url,
            max_retries=0,
            http_client=http_client,
        )

    def prepare(
        self, request: ModelRequest, memo: RequestMemo, access: Access, reply: Reply
    ) -> Post:
        url = httpx2.URL(access.base_url)
        url = url.copy_with(path=url.path.rstrip("/").removesuffix(_PATH) + _PATH)
        key = {"authorization": f"Bearer {access.api_key}"} if access.api_key else {}
        gives_reason = compat_of(request.model)["supportsFinishReason"]
        reader = ChunkReader(reply, needs_finish_reason=gives_reason)
        return Post(url, build_body(request, memo), {**key, **access.headers}, reader)
