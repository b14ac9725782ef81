"""Asks Claude on Amazon Bedrock. Importing this module needs the extra `aws`.

The API has pi's name, `bedrock-converse-stream`, so that pi's settings and sessions work. The call
is InvokeModelWithResponseStream, which takes the same model ids and carries the Messages API.
"""

import re
import struct
from base64 import b64decode
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import boto3  # noqa: F401  # The SDK signs with it, and would miss it only then.
import httpx2
from anthropic import AsyncAnthropicBedrock
from botocore.eventstream import EventStreamBuffer, ParserError
from botocore.exceptions import BotoCoreError

from pi_rpc.providers.auth.aws_credentials import AwsLogins, credentials_failure
from pi_rpc.providers.auth.cloud_accounts import aws_profile, aws_region, skips_aws_auth
from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.claude.clouds import EAGER_INPUT, TOOL_CHANGES, CloudClient
from pi_rpc.providers.claude.messages_body import Payload
from pi_rpc.providers.event_stream import Reader
from pi_rpc.providers.failures import classify, network_failure
from pi_rpc.providers.model import Model
from pi_rpc.providers.reply import Failure, Reply, RequestFailedError, text_at
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.routing import address_of
from pi_rpc.providers.sdk_client import NO_KEY, Sdk
from pi_rpc.types.jsonio import JsonObject, decode_json

# The SDK's own default is newer, and Opus 4.6 and earlier refuse it.
_VERSION = "bedrock-2023-05-31"
_UNNAMED_MODEL = re.compile(r"arn:.*:(application-inference-profile|provisioned-model)/")
# An exception within a stream has no status, and some statuses say less than the name does.
_STATUSES = {
    "validationexception": 400,
    "accessdeniedexception": 403,
    "resourcenotfoundexception": 404,
    "modeltimeoutexception": 408,
    "throttlingexception": 429,
    "servicequotaexceededexception": 429,
    "internalserverexception": 500,
    "modelerrorexception": 502,
    "modelstreamerrorexception": 502,
    "modelnotreadyexception": 503,
    "serviceunavailableexception": 503,
}
_ADVICE = (
    (
        "on-demand throughput",
        "Put global. or your geography, such as us. or eu., before the model's id.",
    ),
    (
        "model identifier is invalid|inference profile .*not found",
        "The request went to the region {region}. Set AWS_REGION to one that serves this model.",
    ),
    (
        "access to the model|model access|use case|marketplace|not available for this account",
        "Enable the model for your account in Bedrock's console, in the region {region}.",
    ),
    (
        "not authorized to perform",
        "Your role needs the permission bedrock:InvokeModelWithResponseStream.",
    ),
    ("signature (expired|not yet current)", "Set this machine's clock."),
    ("expired", "Renew the credentials. If variables hold them, start pi-rpc again."),
)


class BedrockClient(CloudClient):
    lacks = (EAGER_INPUT, TOOL_CHANGES)

    def __init__(self) -> None:
        super().__init__()
        self._logins = AwsLogins()

    async def stream(
        self, request: ModelRequest, access: Access, memo: RequestMemo, reply: Reply
    ) -> None:
        _require_claude(request.model)
        try:
            await super().stream(request, access, memo, reply)
        except BotoCoreError as error:  # The SDK reads AWS's files too, when it signs.
            raise credentials_failure(error, aws_profile(access.variables)) from None

    async def sign_in(self, model: Model, access: Access) -> Sdk:
        if "authorization" in access.headers or skips_aws_auth(access.variables):
            return self.unsigned(access)
        region = _region(model, access)
        sdk = AsyncAnthropicBedrock(
            api_key=access.api_key or NO_KEY, aws_region=region, **self.sdk_options(access)
        )
        if not access.api_key:
            # Given keys, the constructor raises if AWS_BEARER_TOKEN_BEDROCK exists, even empty.
            keys = await self._logins.keys(access, region)
            sdk.api_key = None
            sdk.aws_access_key, sdk.aws_secret_key, sdk.aws_session_token = keys
        return sdk

    def forget_credentials(self) -> None:
        self._logins.forget()

    def compat(self, model: Model, access: Access) -> Mapping[str, object]:
        lacking = {"supportsMidConvoEffort": False} if _is_gov_cloud(model, access) else {}
        return {**super().compat(model, access), **lacking}

    def prepare(
        self, model: Model, access: Access, payload: Payload, headers: dict[str, str]
    ) -> tuple[httpx2.URL, bytes, dict[str, str]]:
        head: JsonObject = {"anthropic_version": _VERSION}
        if betas := headers.pop("anthropic-beta", ""):
            head["anthropic_beta"] = betas.split(",")
        if _is_gov_cloud(model, access):
            payload.settings.get("thinking", {}).pop("display", None)
        path = f"/model/{quote(model.id, safe=':')}/invoke-with-response-stream"
        return address_of(access.base_url, path), payload.body(head), headers

    def refusal(self, response: httpx2.Response) -> Failure:
        if name := response.headers.get("x-amzn-errortype", "").partition(":")[0]:
            return _failure(name, response.content, response.status_code, response.headers)
        return super().refusal(response)

    async def read(self, response: httpx2.Response, reader: Reader, reply: Reply) -> None:
        # A gateway may send server-sent events, and anything else is explained there too.
        if "amazon.eventstream" not in response.headers.get("content-type", ""):
            return await super().read(response, reader, reply)
        async with aclosing(_as_server_sent(response)) as events:
            translated = httpx2.Response(200, content=events, request=response.request)
            return await super().read(translated, reader, reply)

    def advice(self, failure: Failure, model: Model, access: Access) -> str:
        said = (text for words, text in _ADVICE if re.search(words, failure.message, re.IGNORECASE))
        return next(said, "").format(region=_region(model, access))


def _region(model: Model, access: Access) -> str:
    return aws_region(model.id, access.base_url, access.variables)


def _is_gov_cloud(model: Model, access: Access) -> bool:
    return _region(model, access).startswith("us-gov-")


def _require_claude(model: Model) -> None:
    if "claude" not in f"{model.id} {model.name}".lower() and not _UNNAMED_MODEL.match(model.id):
        message = (
            f"On Bedrock, pi-rpc speaks only to Claude, and {model.id} is another model. "
            "If it is Claude, say so in its name in models.json."
        )
        raise RequestFailedError(Failure("invalid_request", message))


async def _as_server_sent(response: httpx2.Response) -> AsyncGenerator[bytes, None]:
    """Yields the events in Bedrock's binary frames as server-sent events."""
    frames = EventStreamBuffer()
    async for chunk in response.aiter_bytes():
        frames.add_data(chunk)
        try:
            for frame in frames:
                if event := _event_in(frame):
                    yield b"data: %s\n\n" % event.translate(None, b"\r\n")
        except (ParserError, struct.error, ValueError, KeyError, TypeError):
            raise network_failure("Bedrock's stream held a frame that is damaged.") from None


def _event_in(frame: Any) -> bytes:
    headers = frame.headers
    if name := headers.get(":exception-type") or headers.get(":error-code"):
        content = frame.payload or headers.get(":error-message", "").encode()
        raise RequestFailedError(_failure(name, content, 200, {}))
    chunk = decode_json(frame.payload) if headers.get(":event-type") == "chunk" else None
    return b64decode(chunk["bytes"]) if isinstance(chunk, dict) else b""


def _failure(name: str, content: bytes, status: int, headers: Mapping[str, str]) -> Failure:
    text = content.decode(errors="replace")
    with suppress(ValueError):
        if isinstance(body := decode_json(content), dict):
            text = text_at(body, "message") or text_at(body, "Message") or text
    error = {"error": {"type": name, "message": text}}
    meant = classify(_STATUSES.get(name.lower(), status), error, headers)
    if _STATUSES.get(name.lower()) == 429:  # Bedrock's quotas are rates, and not money.
        meant = replace(meant, kind="rate_limit", retryable=True)
    return replace(classify(status, error, headers), kind=meant.kind, retryable=meant.retryable)
