"""Learns the real context window of a local server, and notices when it cuts a request short.

Ollama answers a request that is too long after dropping its oldest messages, and says nothing.
Its count of the input gives that away.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import anyio

from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.reply import Failure, Reply, count_at, object_at, objects_at
from pi_rpc.providers.request import ModelRequest
from pi_rpc.types.jsonio import JsonObject, decode_json
from pi_rpc.types.messages import is_unfinished, text_of, tool_calls_of
from pi_rpc.types.model_input import CHARS_PER_TOKEN, convert_to_llm
from pi_rpc.types.usage import prompt_tokens
from pi_rpc.workspace.hosts import is_nearby

_ASKING_SECONDS = 1
_MAX_ANSWER_BYTES = 4_000_000
_SMALLEST_WINDOW = 1024
_ROOMY_WINDOW = 32_768
# No tokenizer joins much more than each of these into one token.
_LONGEST_TOKEN = re.compile(r"[A-Za-z]{1,10}|\d{1,3}|[^\W\x00-\x7f]{1,4}|[^\w\s]+")


class _ServerKind(NamedTuple):
    """Says where one kind of server tells its window, and how a user raises it."""

    path: str
    read: Callable[[JsonObject, str], int]
    advice: str
    may_cut: bool = False


def _in_list(key: str, field: str) -> Callable[[JsonObject, str], int]:
    def read(answer: JsonObject, id: str) -> int:
        for model in objects_at(answer, key):
            if any(model.get(name) in (id, f"{id}:latest") for name in ("id", "name", "model")):
                return count_at(model, field)
        return 0

    return read


_SERVERS = (
    _ServerKind(
        "/api/ps",
        _in_list("models", "context_length"),
        "Start Ollama with OLLAMA_CONTEXT_LENGTH=64000, or raise Context length in its settings.",
        may_cut=True,
    ),
    _ServerKind(
        "/props",
        lambda answer, _: count_at(object_at(answer, "default_generation_settings"), "n_ctx"),
        "Start llama-server with a larger --ctx-size.",
    ),
    _ServerKind(
        "/api/v0/models",
        _in_list("data", "loaded_context_length"),
        "Load the model in LM Studio with a larger context length.",
        may_cut=True,
    ),
    _ServerKind(
        "/v1/models",
        _in_list("data", "max_model_len"),
        "Start the server with a larger --max-model-len.",
    ),
)
WINDOW_PATHS = tuple(server.path for server in _SERVERS)
_ANY_ADVICE = "Raise the server's context length: in Ollama, set OLLAMA_CONTEXT_LENGTH=64000."


class _Window(NamedTuple):
    tokens: int
    advice: str
    may_cut: bool


class LocalWindows:
    def __init__(self) -> None:
        self._servers: dict[tuple[str, str], _ServerKind | None] = {}
        """The server that told a model's window is asked again, since it may be restarted."""
        self._largest: dict[tuple[str, str], int] = {}

    async def check(
        self, request: ModelRequest, access: Access, reply: Reply, *, overflowed: bool = False
    ) -> None:
        """Notes the window in the reply, and fails a reply to a request that was cut."""
        counted = prompt_tokens(reply.usage)
        is_local = is_nearby(urlsplit(access.base_url).hostname or "")
        seems_cut = (
            _SMALLEST_WINDOW <= counted < request.context_tokens // 2
            and counted < _least_tokens(request) // 2
        )
        place = (access.base_url, request.model.id)
        # On other APIs a local address is mostly a gateway, which has no window to tell.
        is_usual = request.model.api.startswith("openai-") and place not in self._servers
        is_due = is_local and request.session_id and (is_usual or overflowed)
        window = None
        if seems_cut or is_due or self._servers.get(place):
            window = await self._ask_server(place, access)
        self._largest[place] = max(counted, self._largest.get(place, 0))
        if window is None and seems_cut and is_local:
            tokens = 1 << (counted - 1).bit_length()
            # A server that has taken more leaves what it had cached out of its count.
            if tokens >= max(self._largest[place], _largest_count(request)):
                window = _Window(tokens, _ANY_ADVICE, may_cut=True)
        if window:
            _note(window, request, reply)

    async def _ask_server(self, place: tuple[str, str], access: Access) -> _Window | None:
        told: dict[_ServerKind, int] = {}

        async def ask(server: _ServerKind) -> None:
            told[server] = server.read(await _get(access, server.path), place[1])

        known = self._servers.get(place)
        with anyio.move_on_after(_ASKING_SECONDS):
            async with anyio.create_task_group() as tasks:
                for each in [known] if known else _SERVERS:
                    tasks.start_soon(ask, each)
        server = next((each for each in _SERVERS if told.get(each, 0) >= _SMALLEST_WINDOW), None)
        self._servers[place] = server or known
        return _Window(told[server], server.advice, server.may_cut) if server else None


async def _get(access: Access, path: str) -> JsonObject:
    """Returns what the model's server has at a path, which is nothing if it does not know it."""
    import httpx2  # Start-up does not need it, and the model's client has loaded it by now.

    from pi_rpc.providers.pools import Pools

    base, body = httpx2.URL(access.base_url), bytearray()
    url = base.copy_with(path=re.sub(r"(/v1(/chat/completions)?)?/*$", "", base.path) + path)
    key = {"authorization": f"Bearer {access.api_key}"} if access.api_key else {}
    with suppress(httpx2.HTTPError, ValueError):
        async with (
            Pools().for_url(access.base_url) as client,
            client.stream("GET", url, headers=key | dict(access.headers)) as response,
        ):
            async for chunk in response.raise_for_status().aiter_bytes():
                body += chunk
                if len(body) > _MAX_ANSWER_BYTES:
                    return {}
        if isinstance(answer := decode_json(bytes(body)), dict):
            return answer
    return {}


def _note(window: _Window, request: ModelRequest, reply: Reply) -> None:
    reply.window, model = window.tokens, request.model
    told = f"The server gives {model.key} a window of {window.tokens:,} tokens."
    was_cut = window.may_cut and _was_cut(request, prompt_tokens(reply.usage), window.tokens)
    if was_cut:
        cut = "It dropped part of the conversation, so its reply was not used."
        reply.overrule(Failure("overflow", f"{told} {cut} {window.advice}"))
    if window.tokens < model.context_window and (was_cut or window.tokens < _ROOMY_WINDOW):
        reply.notices.append(f"{told} The session is compacted to fit it. {window.advice}")


def _was_cut(request: ModelRequest, counted: int, window: int) -> bool:
    if window - 1 <= counted <= window:  # A cut inside a message fills the window exactly.
        return True
    size = max(request.context_tokens, sum(map(len, _texts_of(request))) // CHARS_PER_TOKEN)
    return size > window and 0 < counted < _least_tokens(request) * 3 // 4


def _largest_count(request: ModelRequest) -> int:
    """Returns the largest input that the model has counted in this conversation."""
    replies = (each for each in request.messages if each["role"] == "assistant")
    own = (each for each in replies if each.get("model") == request.model.id)
    return max((prompt_tokens(each["usage"]) for each in own), default=0)


def _least_tokens(request: ModelRequest) -> int:
    """Returns a number of tokens that the request has at least, whatever the tokenizer."""
    return sum(_LONGEST_TOKEN.subn("", text)[1] for text in _texts_of(request))


def _texts_of(request: ModelRequest) -> Iterator[str]:
    yield request.system_prompt
    for message in convert_to_llm(request.messages):
        if not is_unfinished(message):
            yield text_of(message["content"])
            if message["role"] == "assistant":
                yield from (str(call["arguments"]) for call in tool_calls_of(message))
