"""Session files of a given size, in the format that both programs read."""

from functools import cache

from tests.support.session_files import TIME_MS, entry, header, jsonl, reply, user

_SOURCE_LINE = '    total = compute("value", index) + offset  # a line of a source file\n'
_COMPACT_EVERY, _KEPT = 400, 40


def source_text(size):
    return (_SOURCE_LINE * (size // len(_SOURCE_LINE) + 1))[:size]


def write_history(path, cwd, messages, *, result_size, compacted):
    """Rounds of a prompt, a `read` call, its result and an answer."""
    path.write_bytes(jsonl(header(cwd=str(cwd))) + _lines(messages, result_size, compacted))
    return path


@cache
def _lines(messages, result_size, compacted):
    entries = []

    def add(kind, **fields):
        parent = entries[-1]["id"] if entries else None
        entries.append(entry(kind, f"{len(entries):08x}", parent, **fields))

    add("model_change", provider="loopback", modelId="scripted")
    add("thinking_level_change", thinkingLevel="off")
    for number in range(0, messages, 4):
        if compacted and number % _COMPACT_EVERY == _COMPACT_EVERY // 2:
            kept = entries[-_KEPT]["id"]
            add("compaction", summary="So far. " * 300, firstKeptEntryId=kept, tokensBefore=9)
        for message in _round(number, result_size):
            add("message", message=message)
    return jsonl(*entries)


def _round(number, result_size):
    source = {"provider": "loopback", "model": "scripted"}
    call = {"type": "toolCall", "id": f"read_{number}", "name": "read", "arguments": {"path": "a"}}
    yield user(f"Look at file {number}, and say what it does.")
    yield reply("", content=[call], stopReason="toolUse", **source)
    yield {
        "role": "toolResult",
        "toolCallId": call["id"],
        "toolName": "read",
        "content": [{"type": "text", "text": source_text(result_size)}],
        "isError": False,
        "timestamp": TIME_MS,
    }
    yield reply("It adds up the values, each with its offset. " * 4, **source)
