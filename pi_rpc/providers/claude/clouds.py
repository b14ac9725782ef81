"""Asks Claude on a cloud, through the client that Anthropic's SDK has for that cloud.

The body and the events are those of the Messages API. A cloud has its own address, its own way of
signing in and a few fields of its own, and takes only some of the features. Foundry is here;
Bedrock and Vertex have their own modules, since each needs an optional extra.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import ClassVar

import anthropic
import anyio
import httpx2
from anthropic import AsyncAnthropic, AsyncAnthropicFoundry

from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.claude.messages_body import Payload, build_payload
from pi_rpc.providers.claude.messages_reader import MessagesReader
from pi_rpc.providers.failures import network_failure
from pi_rpc.providers.model import Model
from pi_rpc.providers.reply import Failure, Reply, RequestFailedError
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.routing import address_of
from pi_rpc.providers.sdk_client import NO_KEY, HttpClient, Post, Sdk, sdk_headers, send_through
from pi_rpc.types.jsonio import JsonObject

EAGER_INPUT = "supportsEagerToolInputStreaming"
SYSTEM_MESSAGES = "supportsMidConvoSystemMessages"
TOOL_CHANGES = "supportsMidConvoToolChanges"


class CloudClient(HttpClient, ABC):
    lacks: ClassVar[tuple[str, ...]]
    """These are the `compat` flags of the features that the cloud does not take."""

    def __init__(self) -> None:
        super().__init__(anthropic.APIConnectionError)

    @abstractmethod
    async def sign_in(self, model: Model, access: Access) -> Sdk:
        """Returns the SDK's client, with credentials that are valid now."""

    @abstractmethod
    def prepare(
        self, model: Model, access: Access, payload: Payload, headers: dict[str, str]
    ) -> tuple[httpx2.URL, bytes, dict[str, str]]:
        """Returns the address, the body and the headers in the form that the cloud takes."""

    @abstractmethod
    def advice(self, failure: Failure, model: Model, access: Access) -> str:
        """Returns what to do about a refusal that is particular to the cloud, or nothing."""

    def forget_credentials(self) -> None:
        """Makes the next request load the credentials again, since they were refused."""

    def compat(self, model: Model, access: Access) -> Mapping[str, object]:
        return {**model.compat, **dict.fromkeys(self.lacks, False)}

    def sdk_options(self, access: Access) -> JsonObject:
        return {
            "base_url": access.base_url,
            "http_client": self.pools.for_url(access.base_url),
            "max_retries": 0,
            "open_telemetry": False,
        }

    def unsigned(self, access: Access) -> Sdk:
        """Returns a client that sends the headers that it is given, and adds no credentials."""
        return AsyncAnthropic(api_key=NO_KEY, **self.sdk_options(access))

    async def stream(
        self, request: ModelRequest, access: Access, memo: RequestMemo, reply: Reply
    ) -> None:
        model = replace(request.model, compat=self.compat(request.model, access))
        sdk = await self._sign_in_within(request.options.idle_timeout_ms / 1000, model, access)
        request = replace(request, model=model)
        payload = build_payload(request, memo)
        headers = sdk_headers(sdk, replace(access, api_key=None)) | dict(access.headers)
        prepared = self.prepare(model, access, payload, payload.with_betas(headers))
        post = Post(*prepared, MessagesReader(reply))
        try:
            await self.ask(post, request, reply, partial(send_through, anthropic, sdk))
        except RequestFailedError as error:
            failure = error.failure
            if failure.kind == "auth":
                self.forget_credentials()
            if failure.status and (advice := self.advice(failure, model, access)):
                failure = replace(failure, message=f"{failure.message.removesuffix('.')}. {advice}")
            raise RequestFailedError(failure) from None

    async def _sign_in_within(self, seconds: float, model: Model, access: Access) -> Sdk:
        with anyio.move_on_after(seconds or None):
            return await self.sign_in(model, access)
        raise network_failure(f"Loading {access.key_origin} took more than {seconds:g} seconds.")


class FoundryClient(CloudClient):
    lacks = (SYSTEM_MESSAGES, TOOL_CHANGES)

    async def sign_in(self, model: Model, access: Access) -> Sdk:
        # A token of Microsoft Entra comes as a header, and must not go as a key too.
        if not access.api_key or access.headers.keys() & {"authorization", "api-key", "x-api-key"}:
            return self.unsigned(access)
        return AsyncAnthropicFoundry(api_key=access.api_key, **self.sdk_options(access))

    def prepare(
        self, model: Model, access: Access, payload: Payload, headers: dict[str, str]
    ) -> tuple[httpx2.URL, bytes, dict[str, str]]:
        url = address_of(access.base_url, "/v1/messages", without="/v1")
        body = payload.body({"model": model.id, "stream": True})
        return url, body, {"anthropic-version": "2023-06-01", **headers}

    def advice(self, failure: Failure, model: Model, access: Access) -> str:
        if failure.status == 404:
            return "On Foundry, a model's id is the name of your deployment of it."
        return ""
