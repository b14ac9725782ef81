"""Any file opens as a session that works, or is refused untouched.

python -m tests.reliability.fuzz_sessions -max_total_time=600
"""

import json
import random
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pi_rpc"], exclude=["pi_rpc.testing"]):
    from pi_rpc.providers.request import RequestMemo
    from pi_rpc.session.export.html import render_html
    from pi_rpc.session.export.markdown import render_markdown
    from pi_rpc.session.stats import session_stats
    from pi_rpc.store.listing import list_sessions
    from pi_rpc.store.manager import SessionManager
    from pi_rpc.testing.messages_api.requests import RefusalError
    from pi_rpc.types.errors import InvalidSessionError
    from pi_rpc.types.jsonio import encode_json
    from tests.support.histories import CLAUDE, PLAIN, accepted, image

from tests.reliability.fuzzing import fuzz
from tests.support import sample_entries as sample
from tests.support.session_files import compaction, header, jsonl, user

THINKER = CLAUDE["claude-sonnet-4-6"]
BY_THINKER = {"api": THINKER.api, "provider": THINKER.provider, "model": THINKER.id}
ENTRIES = [
    {"type": "model_change", "provider": "p", "modelId": "m"},
    {"type": "thinking_level_change", "thinkingLevel": "high"},
    sample.user("Look", image()),
    sample.reply(
        sample.thinking("Hm") | {"thinkingSignature": "s"},
        "# So",
        sample.call("edit", path="a"),
        usage=sample.usage(3000, 5, 2000, 10),
        stopReason="toolUse",
        **BY_THINKER,
    ),
    sample.result("Done", details={"diff": "+1 a"}),
    sample.reply("Half", stopReason="error", errorMessage="Overloaded"),
    {"type": "context_edit", "targetId": "e5", "replacement": None},
    {"type": "context_edit", "targetId": "e4", "replacement": {"content": "Less"}},
    compaction("e2") | {"usage": sample.usage(9), "details": {"readFiles": ["a"]}},
    sample.shell("ls", "a", exitCode=1, truncated=True),
    {"type": "custom", "customType": "pi-rpc.leaf"},
    {"type": "branch_summary", "summary": "Tried", "fromId": "e3"},
    {"type": "custom_message", "customType": "x", "content": "Note", "display": True},
    {"type": "label", "targetId": "e2", "label": "Start"},
    {"type": "session_info", "name": "Name"},
    {"type": "usage", "kind": "k", "provider": "p", "model": "m", "usage": sample.usage(1)},
    sample.message("system", content="Be brief."),
]
SEEDS = [
    jsonl(header(), *sample.chain(*ENTRIES)),
    jsonl(header(), *sample.chain(*ENTRIES[:5])),
    jsonl(header(version=2), *sample.chain(sample.message("hookMessage", content="Old"))),
    jsonl(header(version=None), *ENTRIES[2:5], compaction(None) | {"firstKeptEntryIndex": 2}),
]
DEEP = json.loads('{"a":' * 300 + "0" + "}" * 300)
ODD_VALUES = [None, True, -1, 0.5, 10**30, 10**400, 1e999, "", " ", "\ud83d", "\0", [], {}, DEEP]


def mutate(data, max_size, seed):
    """Changed bytes seldom leave JSON whole, so most changes are to lines and values."""
    rng, lines = random.Random(seed), data.split(b"\n")
    at, other = rng.randrange(len(lines)), rng.choice(lines + SEEDS[0].splitlines())
    match rng.randrange(8):
        case 0:
            return atheris.Mutate(data, max_size)
        case 1:
            lines[at : at + rng.randrange(2)] = rng.choice([[], [other]])
        case _:
            lines[at] = with_another_value(lines[at], other, rng)
    return b"\n".join(lines)[:max_size]


def with_another_value(line, donor, rng):
    try:
        record, given = [json.loads(line)], [json.loads(donor)]
    except (ValueError, RecursionError):
        return donor
    holder, key = rng.choice(places_in(record))
    if rng.random() < 0.15 and holder is not record:
        del holder[key]
    else:
        values = [(name, owner[name]) for owner, name in places_in(given)]
        namesakes = [value for name, value in values if name == key]
        holder[key] = rng.choice(rng.choice([ODD_VALUES, namesakes or [v for _, v in values]]))
    return json.dumps(record[0], separators=(",", ":")).replace("Infinity", "1e999").encode()


def places_in(holder, depth=6):
    if not depth or not isinstance(holder, dict | list):
        return []
    keys = holder if isinstance(holder, dict) else range(len(holder))
    return [each for key in keys for each in [(holder, key), *places_in(holder[key], depth - 1)]]


def check(data):
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        path = home / "session.jsonl"
        path.write_bytes(data)
        for summary in list_sessions(agent_dir=home, session_dir=home, cwd=home, query=""):
            encode_json(summary.to_json())
        try:
            manager = SessionManager.open(path, agent_dir=home)
        except InvalidSessionError:
            assert path.read_bytes() == data
            return
        with manager:
            manager.append_message(user("Go on"))
        originals = [each.read_bytes() for each in (path, *home.glob("*.bak"))]
        assert any(each.startswith(data) for each in originals)
        with SessionManager.open(path, agent_dir=home) as reopened:
            assert encode_json(reopened.context.messages) == encode_json(manager.context.messages)
            with reopened.fork(reopened.leaf_id) as fork:
                assert fork.context.messages == reopened.context.messages
            check_requests(reopened.context.messages)
            check_views(reopened)


def check_requests(messages):
    accepted(messages, PLAIN)
    try:
        accepted(messages, THINKER, thinking_level="high")
    except RefusalError as error:
        if "signature" not in str(error):
            raise
        memo = RequestMemo()  # The client asks again without the thinking that was refused.
        memo.refused_thinking.add(THINKER.key)
        accepted(messages, THINKER, memo=memo, thinking_level="high")


def check_views(manager):
    encode_json([node.to_json() for node in manager.tree_nodes()])
    stats = session_stats(
        manager.get_entries(),
        session_id=manager.session_id,
        session_file=None,
        context_usage=None,
        cache_read_price=lambda provider, model: 0.2,
    )
    encode_json(stats.to_json())
    manager.to_jsonl()
    for render in (render_html, render_markdown):
        list(render(manager.header, manager.get_branch(), name=manager.name, labels=manager.labels))


if __name__ == "__main__":
    fuzz(check, SEEDS, max_length=16_000, mutator=mutate)
