"""Answering the server's requests, as a `Peer`."""

ERROR = object()


async def asked(peer, method, count=1):
    """The `count`th request of a method."""
    return (await peer.until(lambda: peer.sent_by_server(method)[count - 1 :]))[0]


def answer(peer, request, result):
    outcome = (
        {"error": {"code": 0, "message": "broken", "data": None}}
        if result is ERROR
        else {"result": result}
    )
    peer.send({"jsonrpc": "2.0", "id": request["id"], **outcome})


def withdrawn(peer):
    return [each["params"]["id"] for each in peer.sent_by_server("$/cancelRequest")]


def tool_results(peer):
    """(is it an error, its text) for each tool call that has ended."""
    return [
        (event["isError"], "\n".join(block.get("text", "") for block in event["result"]["content"]))
        for event in peer.events("tool_execution_end")
    ]
