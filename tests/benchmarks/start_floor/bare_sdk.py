"""Imports Anthropic's SDK, and sends each line of its input to the model. It does nothing else.

It imports in the server's way, with no garbage collection and lazily where Python can, and it
leaves the reply unparsed. An agent that uses the SDK has all this to do, and more.
"""

import asyncio
import gc
import json
import sys
from importlib import import_module

from pi_rpc.launch import make_sdk_imports_lazy
from pi_rpc.types.stack import call_with_roomy_stack


async def main(base_url):
    anthropic, httpx2 = import_module("anthropic"), import_module("httpx2")
    client = anthropic.AsyncAnthropic(base_url=base_url, api_key="no-secret", open_telemetry=False)
    for line in sys.stdin:
        messages = [{"role": "user", "content": line}]
        body = {"model": "scripted", "max_tokens": 100, "stream": True, "messages": messages}
        response = await client.post(
            "/v1/messages", cast_to=httpx2.Response, content=json.dumps(body).encode(), stream=True
        )
        assert b"message_stop" in await response.aread()
        print('{"type":"agent_settled"}', flush=True)


if __name__ == "__main__":
    gc.disable()
    make_sdk_imports_lazy()
    call_with_roomy_stack(lambda: asyncio.run(main(sys.argv[1])))
