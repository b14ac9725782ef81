"""Session entries written out by hand, for the pure functions that read them."""

HEADER = {
    "type": "session",
    "version": 3,
    "id": "s-1",
    "timestamp": "2026-03-04T05:06:07.000Z",
    "cwd": "/srv/app",
}


def chain(*entries):
    """The entries as one branch, with the ids e0, e1 and so on."""
    return [
        {"id": f"e{n}", "parentId": f"e{n - 1}" if n else None, "timestamp": HEADER["timestamp"]}
        | entry
        for n, entry in enumerate(entries)
    ]


def usage(input=0, output=0, read=0, write=0):
    """At 4, 20, 0.2 and 5 dollars for a million."""
    tokens = {"input": input, "output": output, "cacheRead": read, "cacheWrite": write}
    cost = {
        kind: tokens[kind] * rate / 1e6 for kind, rate in zip(tokens, (4, 20, 0.2, 5), strict=True)
    }
    return tokens | {"cost": cost | {"total": sum(cost.values())}}


def message(role, **fields):
    return {"type": "message", "message": {"role": role, "timestamp": 0, **fields}}


def user(*content):
    return message("user", content=_blocks(content))


def reply(*content, **fields):
    defaults = {"provider": "p", "model": "m", "usage": usage(), "stopReason": "stop"}
    return message("assistant", content=_blocks(content), **defaults | fields)


def call(name, call_id="c", **arguments):
    return {"type": "toolCall", "id": call_id, "name": name, "arguments": arguments}


def result(*content, **fields):
    defaults = {"toolCallId": "c", "toolName": "tool", "isError": False}
    return message("toolResult", content=_blocks(content), **defaults | fields)


def shell(command, output, **fields):
    return message("bashExecution", command=command, output=output, **fields)


def thinking(text):
    return {"type": "thinking", "thinking": text}


def image(mime_type="image/png", data="aGk="):
    return {"type": "image", "mimeType": mime_type, "data": data}


def _blocks(content):
    return [{"type": "text", "text": item} if isinstance(item, str) else item for item in content]
