"""Finds the API version and the deployment of a model on Azure OpenAI, from pi's variables."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode, urlsplit

from pi_rpc.providers.model import Model

_VERSION_VARIABLE = "AZURE_OPENAI_API_VERSION"
_DEPLOYMENTS_VARIABLE = "AZURE_OPENAI_DEPLOYMENT_NAME_MAP"
_DATED_VERSION = re.compile(r"\d{4}-")
_FIRST_WITH_RESPONSES = "2025-03-01"


def responses_url(base_url: str, variables: Mapping[str, str]) -> str:
    parts = urlsplit(base_url)
    version = variables.get(_VERSION_VARIABLE, "").strip()
    # Other programs read this variable too, and may need a version that has no Responses.
    if version < _FIRST_WITH_RESPONSES:
        version = "v1"
    query = {"api-version": version, **dict(parse_qsl(parts.query))}
    root = parts.path.rstrip("/").removesuffix("/responses")
    if _DATED_VERSION.match(query["api-version"]) and root.endswith("/openai/v1"):
        root = root.removesuffix("/v1")  # That path refuses the dated versions.
    return f"{parts.scheme}://{parts.netloc}{root}/responses?{urlencode(query)}"


def deployment_of(model: Model, variables: Mapping[str, str]) -> str:
    """Returns the name by which the host knows the model, which is its id except on Azure."""
    if model.provider != "azure" and model.api != "azure-openai-responses":
        return model.id
    pairs = (entry.partition("=") for entry in variables.get(_DEPLOYMENTS_VARIABLE, "").split(","))
    return {id.strip(): name.strip() for id, _, name in pairs}.get(model.id) or model.id
