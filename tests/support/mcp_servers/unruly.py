"""A server that starts in milliseconds and misbehaves on request.

Its argument is a JSON object: `before` is code to run first, and `pages` are its lists of tools.
The tool `run` evaluates the expression `code`; a dictionary is the result, and the rest is text.
"""

import json
import os
import signal
import sys

script = json.loads(sys.argv[1])
RUN = {
    "name": "run",
    "inputSchema": {"type": "object", "properties": {"code": {"type": "string"}}},
    "annotations": {"readOnlyHint": True},
}
pages = script.get("pages", [[RUN]])
heard = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def say(text, descriptor=2):
    with open(descriptor, "wb", closefd=False) as stream:
        stream.write(text if isinstance(text, bytes) else text.encode())


def hang():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.pause()


def initialize(params):
    return {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {"listChanged": True}},
        "serverInfo": {"name": "unruly", "version": "1"},
    }


def list_tools(params):
    number = int(params.get("cursor", 0))
    more = {"nextCursor": str(number + 1)} if number + 1 < len(pages) else {}
    return {"tools": pages[number], **more}


def call_tool(params):
    value = eval(params["arguments"].get("code", "params['name']"), globals() | {"params": params})
    return value if isinstance(value, dict) else {"content": [{"type": "text", "text": str(value)}]}


handlers = {"initialize": initialize, "tools/list": list_tools, "tools/call": call_tool}
pid = os.getpid()
exec(script.get("before", ""))
for line in sys.stdin:
    request = json.loads(line)
    heard.append(request.get("method"))
    if "id" in request and "method" in request:
        try:
            send(id=request["id"], result=handlers[request["method"]](request.get("params", {})))
        except Exception as error:
            send(id=request["id"], error={"code": -32601, "message": repr(error)})
