"""What is measured. Each workload gives figures by name, and checks that the work was done."""

import json
import os
import time
from itertools import pairwise
from statistics import median

from tests.benchmarks.against_pi.agents import Ours
from tests.benchmarks.against_pi.histories import source_text, write_history
from tests.benchmarks.against_pi.model import calling, flooding, paced, saying
from tests.benchmarks.against_pi.repositories import (
    command_turn,
    huge_repository,
    large_repository,
    repository,
)


def ms_since(start):
    return (time.perf_counter() - start) * 1000


def timed_run(trial, agent, *replies):
    trial.model.replies += replies
    start = time.perf_counter()
    agent.run("Go on.")
    took = ms_since(start)
    assert not trial.model.replies
    return took


def warm_agent(trial):
    """One that has answered a prompt, and has had a moment to finish what that set off."""
    agent = trial.spawn()
    timed_run(trial, agent, saying("Ready."))
    time.sleep(0.3)
    return agent


def start(trial):
    agent = trial.spawn()
    agent.ask(agent.STATE)
    return {"spawn to the first state, ms": ms_since(agent.spawned_at)}


def first_reply(trial):
    agent = trial.spawn()
    timed_run(trial, agent, saying("Yes."))
    return {
        "spawn to a one-word reply, ms": ms_since(agent.spawned_at),
        "peak memory after that reply, MB": agent.memory(),
        "its request to the model, KB": len(trial.model.bodies[0]) / 1000,
    }


def first_prompt(trial):
    agent = trial.spawn()
    time.sleep(3)
    return {"first prompt, 3 s after spawn, ms": timed_run(trial, agent, saying("Yes."))}


def warmed_up(trial):
    """Repeats the two first turns after a wait that outlasts the warm-up on a slow machine."""
    agent = trial.spawn()
    time.sleep(6)
    figures = {"first prompt, 6 s after spawn, ms": timed_run(trial, agent, saying("Yes."))}
    trial.project = repository(20_000)
    agent = trial.spawn()
    time.sleep(6)
    return figures | {
        "the first command turn there, 6 s after spawn, ms": command_turn(trial, agent)
    }


def deltas(trial, scale=1):
    agent, words = warm_agent(trial), [f"w{n % 1000:03} " for n in range(20_000 * scale)]
    before = agent.bytes_read
    took = timed_run(trial, agent, saying(*words))
    figures = {
        "20,000 deltas, ms": took,
        "20,000 deltas, MB to the client": (agent.bytes_read - before) / 1e6,
        "20,000 deltas, peak MB": agent.memory(),
    }
    timed_run(trial, agent, saying("Yes."))
    assert "".join(words).strip().encode() in trial.model.bodies[-1]
    return figures


def write(trial, scale=1):
    agent, content = warm_agent(trial), source_text(108_000 * scale)
    call = calling("write", {"path": "new.py", "content": content})
    took = timed_run(trial, agent, call, saying("Done."))
    assert (trial.project / "new.py").read_text() == content
    return {"a write of 108 KB, ms": took, "a write of 108 KB, peak MB": agent.memory()}


def read(trial, scale=1):
    agent, path = warm_agent(trial), trial.root / "session.jsonl"
    (trial.project / "a.py").write_text(source_text(2000) + "the_last_line")
    agent.resume(
        write_history(path, trial.project, 1000 * scale, result_size=1250, compacted=False)
    )
    timed_run(trial, agent, saying("Ready."))
    times = [
        timed_run(trial, agent, calling("read", {"path": "a.py"}), saying("Done."))
        for _ in range(9)
    ]
    last = trial.model.bodies[-1]
    assert (last.count(b'"tool_result"'), last.count(b"the_last_line")) == (250 * scale + 9, 9)
    return {
        "a read turn on 1,000 messages, ms": median(times),
        "a read turn on 1,000 messages, peak MB": agent.memory(),
    }


def resume(trial, scale=1):
    agent, path = warm_agent(trial), trial.root / "session.jsonl"
    write_history(path, trial.project, 20_000 * scale, result_size=7950, compacted=True)
    os.sync()  # An old session is on the disk already, and must not be flushed on our time.
    start = time.perf_counter()
    agent.resume(path)
    timed_run(trial, agent, saying("Yes."))
    took = ms_since(start)
    assert trial.model.bodies[-1].count(b'"tool_result"') == 60
    return {
        "resume 20,000 messages and answer, ms": took,
        "resume 20,000 messages, peak MB": agent.memory(),
    }


def state(trial):
    agent, times = warm_agent(trial), []
    for _ in range(2000):
        start = time.perf_counter()
        agent.line_with(agent.send(agent.STATE))
        times.append(ms_since(start) * 1000)
    return {"state round trip, µs": median(times)}


def many_sessions(trial):
    words = ["word "] * 500
    if trial.kind is Ours:
        agents = [warm_agent(trial)]
        opened = [agents[0].ask("session/new", keepOpen=True) for _ in range(20)]
        runs = [(agents[0], {"sessionId": new["result"]["state"]["sessionId"]}) for new in opened]
    else:
        agents = [warm_agent(trial) for _ in range(20)]
        runs = [(agent, {}) for agent in agents]
    trial.model.replies += [paced(words, 0.004, []) for _ in runs]
    for agent, address in runs:
        agent.start_run("Go on.", **address)
    for agent, _ in runs:
        agent.wait_until_settled()
    return {"20 sessions streaming, peak MB": sum(agent.memory() for agent in agents)}


def abort(trial):
    agent, times = warm_agent(trial), []
    for _ in range(5):
        trial.model.replies.append(flooding())
        agent.start_run("Go on.")
        agent.line_with(b'"text_delta"')
        start = time.perf_counter()
        while ms_since(start) < 100:
            agent.line_with(b'"text_delta"')
        start = time.perf_counter()
        agent.line_with(agent.send(agent.ABORT))
        times.append(ms_since(start))
    return {"abort in a flood, slowest of 5, ms": max(times)}


def delay(trial):
    agent, figures = warm_agent(trial), {}
    for gap in (50, 5):
        words, sent_at, delays = [f"<{gap}:{n}>" for n in range(2000 // gap)], [], []
        trial.model.replies.append(paced(words, gap / 1000, sent_at))
        agent.start_run("Go on.")
        for index, word in enumerate(words):
            agent.line_with(word.encode())
            delays.append(ms_since(sent_at[index]))
        agent.wait_until_settled()
        figures[f"delay of deltas {gap} ms apart, ms"] = median(delays)
    return figures


def prefix(trial):
    agent = trial.spawn()
    for number in range(10):
        written = {"path": f"{number}.py", "content": "pass\n"}
        calls = calling("write", written), calling("read", {"path": written["path"]})
        timed_run(trial, agent, *calls, saying("Done."))
    prompts = list(map(cached_part, trial.model.bodies))
    kept = [later.startswith(earlier) for earlier, later in pairwise(prompts)]
    return {"requests that extend the last one, %": 100 * sum(kept) / len(kept)}


def cached_part(body):
    """The tools, system prompt and messages as they were sent, less the cache marks, which move."""
    text = body.decode().replace(',"cache_control":{"type":"ephemeral"}', "")
    decoder, spans, position = json.JSONDecoder(), {}, 0
    while text[position] != "}":
        key, colon = decoder.raw_decode(text, position + 1)
        position = decoder.raw_decode(text, colon + 1)[1]
        spans[key] = text[colon + 1 : position]
    return spans["tools"] + spans["system"] + spans["messages"].removesuffix("]")


SCALABLE = [deltas, write, read, resume]
ALL = [start, first_reply, first_prompt, *SCALABLE, state, many_sessions, abort, delay, prefix]
ALL += [large_repository, warmed_up, huge_repository]
