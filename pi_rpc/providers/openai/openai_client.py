"""Makes the openai SDK's client, for both of its APIs."""

import httpx2
import openai

from pi_rpc.providers.sdk_client import Sdk, SdkClient


class OpenAIClient(SdkClient):
    package = openai

    def connect(self, base_url: str, api_key: str, pool: httpx2.AsyncClient) -> Sdk:
        return openai.AsyncOpenAI(
            base_url=base_url,
            api_key=api_key,
            admin_api_key="",  # Otherwise it would read OPENAI_ADMIN_KEY.
            http_client=pool,
            max_retries=0,
        )
