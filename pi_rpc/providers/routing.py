"""Makes a request's address, and the headers that lead a session back to its cache."""

from collections.abc import Iterable
from urllib.parse import quote

import httpx2

from pi_rpc.providers.model import Model
from pi_rpc.providers.request import ModelRequest


def address_of(base_url: str, path: str, *, without: str = "") -> httpx2.URL:
    """Returns the address of an escaped path under a base URL, whose escapes and query stay.

    `without` is an ending that people give a base URL, and that `path` has too.
    """
    url = httpx2.URL(base_url)
    root = url.raw_path.decode().partition("?")[0].rstrip("/")
    return url.copy_with(path=root.removesuffix(without) + path)


def is_openrouter(model: Model, base_url: str) -> bool:
    host = httpx2.URL(base_url).host
    return model.provider == "openrouter" or f".{host}".endswith(".openrouter.ai")


def affinity_headers(
    request: ModelRequest, base_url: str, names: Iterable[str] = ("x-session-affinity",)
) -> dict[str, str]:
    """Returns the session's id under these names, or under OpenRouter's own."""
    usual = "openrouter" if is_openrouter(request.model, base_url) else ""
    if request.model.compat.get("sessionAffinityFormat", usual) == "openrouter":
        names = ["x-session-id"]
    session = quote(request.session_id, errors="replace")
    return dict.fromkeys(names, session) if session else {}
