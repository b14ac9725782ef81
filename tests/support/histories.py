"""Short ways to write messages, and to look at the request that they make."""

import base64
import io
import json
from functools import cache
from types import SimpleNamespace

from PIL import Image

from pi_rpc.providers.catalogue import built_in_models
from pi_rpc.providers.claude.messages_body import build_payload
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.testing.messages_api.rules import check_request
from pi_rpc.types.usage import no_usage
from tests.support.models import guess_model

CLAUDE = built_in_models("anthropic")
PLAIN = guess_model("plain")


def text(value):
    return {"type": "text", "text": value}


def call(id, name="read", **arguments):
    return {"type": "toolCall", "id": id, "name": name, "arguments": arguments}


def thinking(value, signature=None):
    signed = {"thinkingSignature": signature} if signature else {}
    return {"type": "thinking", "thinking": value, **signed}


def redacted(data="opaque"):
    return {**thinking("", data), "redacted": True}


@cache
def image(width=1, kind="PNG", mime_type="image/png", padding=0):
    encoded = io.BytesIO()
    Image.new("RGB", (width, 1)).save(encoded, kind)
    data = base64.b64encode(encoded.getvalue() + bytes(padding)).decode()
    return {"type": "image", "data": data, "mimeType": mime_type}


def user(*content):
    return {"role": "user", "content": _blocks(content), "timestamp": 0}


def assistant(*content, by=PLAIN, stop="stop"):
    author = {"api": by.api, "provider": by.provider, "model": by.id}
    rest = {"usage": no_usage(), "stopReason": stop, "timestamp": 0}
    return {"role": "assistant", "content": _blocks(content), **author, **rest}


def result(id, *content, error=False):
    rest = {"content": _blocks(content), "isError": error, "timestamp": 0}
    return {"role": "toolResult", "toolCallId": id, "toolName": "read", **rest}


def encode(messages, model=PLAIN, memo=None, system_prompt="Be brief.", **fields):
    request = ModelRequest(model=model, system_prompt=system_prompt, messages=messages, **fields)
    payload = build_payload(request, memo or RequestMemo())
    body = payload.body({"model": model.id, "stream": True})
    return SimpleNamespace(body=body, beta=",".join(payload.betas) or None)


def accepted(messages, model=PLAIN, **fields):
    """The body of the request, once it has passed the rules of the API."""
    payload = encode(messages, model, **fields)
    headers = {"x-api-key": "k", "anthropic-version": "v", "anthropic-beta": payload.beta or ""}
    check_request(payload.body, headers)
    return json.loads(payload.body)


def _blocks(content):
    return [text(block) if isinstance(block, str) else block for block in content]
