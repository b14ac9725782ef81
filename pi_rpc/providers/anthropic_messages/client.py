"""Addressing a request to the API. Importing this module is slow: see `apis.py`."""

import anthropic
import httpx2

from pi_rpc.providers.anthropic_messages.events import EventReader
from pi_rpc.providers.anthropic_messages.payload import Payload, build_payload
from pi_rpc.providers.claude_models import ANTHROPIC_URL
from pi_rpc.providers.credentials import Access
from pi_rpc.providers.reply import Reply
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.transport import Post, SdkClient


class MessagesClient(SdkClient):
    sdk = anthropic

    def connect(self, http_client: httpx2.AsyncClient) -> anthropic.AsyncAnthropic:
        return anthropic.AsyncAnthropic(
            api_key="unused",
            base_url=ANTHROPIC_URL,
            max_retries=0,
            open_telemetry=False,
            http_client=http_client,
        )

    def prepare(
        self, request: ModelRequest, memo: RequestMemo, access: Access, reply: Reply
    ) -> Post:
        payload = build_payload(request, memo)
        url = httpx2.URL(access.base_url)
        url = url.copy_with(path=url.path.rstrip("/").removesuffix("/v1") + "/v1/messages")
        return Post(url, payload.body, _headers(payload, access), EventReader(reply))


def _headers(payload: Payload, access: Access) -> dict[str, str]:
    # The SDK's own form, a Bearer key and a newer version, is not what compatible endpoints expect.
    key = {"x-api-key": access.api_key} if access.api_key else {}
    headers = {"anthropic-version": "2023-06-01", **key, **access.headers}
    if betas := [beta for beta in (headers.get("anthropic-beta"), payload.beta) if beta]:
        headers["anthropic-beta"] = ",".join(betas)
    return headers
