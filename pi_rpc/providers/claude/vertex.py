"""Asks Claude on Google's Vertex AI. Importing this module needs the extra `google`."""

import re
from urllib.parse import quote

import httpx2
from anthropic import AsyncAnthropicVertex

from pi_rpc.providers.auth.cloud_accounts import vertex_location, vertex_project
from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.auth.google_credentials import GoogleLogins
from pi_rpc.providers.claude.clouds import EAGER_INPUT, TOOL_CHANGES, CloudClient
from pi_rpc.providers.claude.messages_body import Payload
from pi_rpc.providers.model import Model
from pi_rpc.providers.reply import Failure
from pi_rpc.providers.routing import address_of
from pi_rpc.providers.sdk_client import Sdk

_VERSION = "vertex-2023-10-16"
_NOT_SERVED = re.compile("not servable|not supported in|not available in", re.IGNORECASE)


class ClaudeVertexClient(CloudClient):
    lacks = (EAGER_INPUT, TOOL_CHANGES)

    def __init__(self) -> None:
        super().__init__()
        self._logins = GoogleLogins()

    async def sign_in(self, model: Model, access: Access) -> Sdk:
        if "authorization" in access.headers:
            return self.unsigned(access)
        return AsyncAnthropicVertex(
            access_token=access.api_key or (await self._logins.credentials(access)).token,
            project_id=vertex_project(model.api, access.variables),
            region=vertex_location(model.api, access.variables),
            **self.sdk_options(access),
        )

    def forget_credentials(self) -> None:
        self._logins.forget()

    def prepare(
        self, model: Model, access: Access, payload: Payload, headers: dict[str, str]
    ) -> tuple[httpx2.URL, bytes, dict[str, str]]:
        project = quote(vertex_project(model.api, access.variables), safe=":")
        place = f"projects/{project}/locations/{vertex_location(model.api, access.variables)}"
        action = f"publishers/anthropic/models/{quote(model.id, safe='@')}:streamRawPredict"
        url = address_of(access.base_url, f"/v1/{place}/{action}", without="/v1")
        return url, payload.body({"anthropic_version": _VERSION, "stream": True}), headers

    def advice(self, failure: Failure, model: Model, access: Access) -> str:
        project = vertex_project(model.api, access.variables)
        if failure.status == 403:
            return f"Enable the Vertex AI API in {project}, and get its role Vertex AI User."
        if failure.status == 404 or _NOT_SERVED.search(failure.message):
            location = vertex_location(model.api, access.variables)
            return (
                f"Enable the model in the Model Garden of the project {project}. If it is not "
                f"served in the location {location}, set CLOUD_ML_REGION to another."
            )
        return ""
