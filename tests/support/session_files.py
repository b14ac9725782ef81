"""Building session files by hand, and reading what a store made of them."""

import json

from pi_rpc.types.messages import text_block, text_of
from pi_rpc.types.usage import no_usage

TIME = "2026-01-02T03:04:05.678Z"
TIME_MS = 1767323045678


def user(text, **fields):
    return {"role": "user", "content": [text_block(text)], "timestamp": TIME_MS, **fields}


def reply(text, **fields):
    source = {"api": "anthropic-messages", "provider": "acme", "model": "one"}
    outcome = {"usage": no_usage(), "stopReason": "stop"}
    return user(text) | {"role": "assistant"} | source | outcome | fields


def header(**fields):
    return {"type": "session", "version": 3, "id": "s1", "timestamp": TIME, "cwd": "/p"} | fields


def entry(kind, entry_id, parent_id, **fields):
    return {"type": kind, "id": entry_id, "parentId": parent_id, "timestamp": TIME, **fields}


def said(entry_id, parent_id, text=None):
    return entry("message", entry_id, parent_id, message=user(text or entry_id))


def chain(ids):
    """One prompt for each id, saying that id."""
    return [said(*pair) for pair in zip(ids, [None, *ids], strict=False)]


def compaction(boundary):
    return {"type": "compaction", "summary": "sum", "firstKeptEntryId": boundary, "tokensBefore": 9}


def jsonl(*records):
    """Bytes stand for themselves."""
    return b"".join(
        (item if isinstance(item, bytes) else json.dumps(item, separators=(",", ":")).encode())
        + b"\n"
        for item in records
    )


def records_in(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def talk(manager, *texts):
    """Append prompts and replies in turn, and give their ids."""
    speakers = (user, reply)
    return [manager.append_message(speakers[n % 2](text))["id"] for n, text in enumerate(texts)]


def transcript(manager):
    return [
        message["summary"] if "summary" in message else text_of(message["content"])
        for message in manager.context.messages
    ]


def warnings_of(manager):
    return "\n".join(diagnostic.message for diagnostic in manager.diagnostics)


def stored(path, cwd, ids="abc", **fields):
    path.write_bytes(jsonl(header(cwd=str(cwd), **fields), *chain(ids)))
    return str(path)
