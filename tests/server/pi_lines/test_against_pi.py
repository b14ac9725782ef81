"""Real pi and we are given the same scripts, and each other's session files."""

import json
import os
import re
import shlex
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from pi_rpc import Attachment
from pi_rpc.testing import ScriptedModel
from tests.server.pi_lines.front_end import spawned
from tests.server.pi_lines.masks import MASKS, differences, masked
from tests.server.pi_lines.scripts import SCRIPTS, says
from tests.support.extensions import write_extension
from tests.support.real_server import SERVER
from tests.support.sessions import call, calls, scripted_session, words

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[3] / "docs/pi-compatibility.md"
LIMITS = {
    "input": ["text", "image"],
    "contextWindow": 128_000,
    "maxTokens": 16_384,
    "cost": {"input": 1, "output": 2, "cacheRead": 0.5, "cacheWrite": 4},
}
MODELS = [{"id": id, "reasoning": id == "thinker", **LIMITS} for id in ("plain", "thinker", "last")]
KEEP_LITTLE = {"compaction": {"keepRecentTokens": 100}}


@pytest.fixture
def pi():
    if not (command := os.environ.get("REAL_PI")):
        pytest.skip("REAL_PI is not set to the command that starts pi 1.10.0")
    return shlex.split(command)


@contextmanager
def started(command, root, replies, *flags, settings=None):
    """Gives the front end and the model, with the same files under each `root`."""
    project, agent_dir = root / "project", root / "agent"
    project.mkdir(parents=True)
    (project / "a.txt").write_text("inside\n")
    (agent_dir / "prompts").mkdir(parents=True)
    (agent_dir / "prompts/fix.md").write_text("Fix $1 now")
    (agent_dir / "settings.json").write_text(json.dumps(settings or {}))
    with ScriptedModel(replies) as model:
        provider = {"baseUrl": model.base_url, "api": "anthropic-messages", "apiKey": "no-secret"}
        providers = {"test": {**provider, "models": MODELS}}
        (agent_dir / "models.json").write_text(json.dumps({"providers": providers}))
        with spawned(command, project, agent_dir, "--no-extensions", *flags) as front:
            yield front, model
        assert model.unused == 0


async def play(script, command, root, suffix):
    flags = script.flags
    if script.extension:
        flags += ("-e", write_extension(root / f"extension{suffix}", script.extension[suffix]))
    with started(command, root, script.replies, *flags, settings=script.settings) as (front, model):
        await script.play(front, model, root / "project")
        front.input.close()
        await front.until_the_end()
        assert front.exit_status() == 0
    return masked(front.received, root)


@pytest.mark.parametrize("name", SCRIPTS)
async def test_a_script_gets_the_same_records_from_pi_and_from_us(name, pi, tmp_path):
    theirs = await play(SCRIPTS[name], pi, tmp_path.resolve() / "pi", ".ts")
    ours = await play(SCRIPTS[name], SERVER, tmp_path.resolve() / "ours", ".py")
    assert differences(ours, theirs) == []


def test_the_page_lists_exactly_the_masks():
    table = PAGE.read_text().partition("| Mask |")[2]
    assert re.findall(r"^\| `(\w+)` \|", table, re.M) == MASKS


RECORDS = """
{"type":"message_end","message":{"role":"assistant","stopReason":"stop","timestamp":1,\
"content":[{"type":"text","text":"Hello"}],"usage":{"input":100,"cost":{"total":0.25}}}}
{"type":"tool_execution_end","toolName":"read","isError":false,\
"result":{"content":[{"type":"text","text":"inside"}]}}
{"type":"agent_settled","aborted":false}
{"id":"req-1","type":"response","command":"get_entries","success":true,"data":{"leafId":"b",\
"entries":[{"id":"a","parentId":null},{"id":"b","parentId":"a"}]}}
"""


@pytest.mark.parametrize(
    ("old", "new", "is_noticed"),
    [
        ('"Hello"', '"Hullo"', True),
        ('"inside"', '"outside"', True),
        ('"stop"', '"length"', True),
        ("0.25", "0.26", True),
        ('"timestamp":1,', "", True),
        ('"aborted":false', '"aborted":false,"more":1', True),
        ('{"type":"agent_settled","aborted":false}', "", True),
        ('"req-1"', '"req-2"', True),
        ('"leafId":"b"', '"leafId":"a"', True),
        ('"parentId":"a"', '"parentId":null', True),
        ('"timestamp":1', '"timestamp":2', False),
        ('"a"', '"c"', False),
    ],
)
def test_the_comparison_notices_all_but_what_is_masked(old, new, is_noticed):
    def seen(lines):
        return masked([json.loads(line) for line in lines.split()], "/scratch")

    assert old in RECORDS
    assert bool(differences(seen(RECORDS.replace(old, new)), seen(RECORDS))) == is_noticed


TURNS = [words(200, word) for word in ("First", "Second", "Third")]
# The prompts above, a compaction, a branch left with a summary, and one more prompt.
HISTORY = [
    *(calls(call("read", path="a.txt")), "One.", "Two.", "Three."),
    *("The compaction.", "Left behind.", "The branch.", "Last."),
]
CONTEXT = ["compactionSummary", "user", "assistant", "branchSummary", "user", "assistant"]
MOVING = """
    export default function (pi) {
      pi.registerCommand("move", { handler: async (id, ctx) => {
        await ctx.navigateTree(id, { summarize: true, label: "tried" });
      }});
    }
    """


async def opened_by(command, root, file):
    """What a program makes of its own copy of a session file, which it then goes on with."""
    root.mkdir()
    copy = shutil.copy(file, root / file.name)
    expected = {"contains": ["The compaction.", "The branch."], "lacks": ["Second", "Left behind"]}
    reply = says("Seen.", expect=expected)
    with started(command, root, [reply], "--session", copy, "--model", "test/plain") as (front, _):
        seen = {
            **await front.call("get_messages"),
            "tree": (await front.call("get_tree"))["tree"],
            "name": (await front.call("get_state"))["sessionName"],
        }
        await front.run("Go on")
    # pi may add entries on opening, below the leaf.
    nodes, seen["nodes"] = seen.pop("tree"), {}
    for node in nodes:
        nodes += node.pop("children")
        if node["entry"]["id"].encode() in file.read_bytes():
            seen["nodes"][node["entry"]["id"]] = node
    seen["messages"] = [each for each in seen["messages"] if each["role"] != "system"]
    return seen


async def assert_both_read_alike(pi, root, file, roles):
    theirs = await opened_by(pi, root / "pi", file)
    assert differences(await opened_by(SERVER, root / "ours", file), theirs) == []
    assert [message["role"] for message in theirs["messages"]] == roles
    assert [node["label"] for node in theirs["nodes"].values() if "label" in node] == ["tried"]
    assert len(theirs["nodes"]) == len(file.read_bytes().splitlines()) - 1
    assert theirs["name"] == "Named"


async def test_we_read_a_session_of_pis_as_pi_does(pi, tmp_path):
    flags = ("-e", write_extension(tmp_path / "move.ts", MOVING), "--name", "Named")
    with started(pi, tmp_path / "writer", HISTORY, *flags, settings=KEEP_LITTLE) as (front, _):
        for prompt in TURNS:
            await front.run(prompt)
        await front.call("compact")
        fork_point = (await front.call("get_entries"))["leafId"]
        await front.run("A wrong turn")
        await front.call("prompt", message=f"/move {fork_point}")
        await front.run("The right one")
        file = Path((await front.call("get_state"))["sessionFile"])
    await assert_both_read_alike(pi, tmp_path, file, CONTEXT)


async def test_pi_reads_a_session_of_ours_as_we_do(pi, tmp_path, project):
    (attached := project / "a.txt").write_text("inside\n")
    async with scripted_session(project, *HISTORY, "Undone.", settings=KEEP_LITTLE) as opened:
        session, manager = opened[0], opened[0].session_manager
        session.rename("Named")
        for prompt in TURNS:
            await session.prompt(prompt)
        await session.compact()
        fork_point = manager.leaf_id
        await session.prompt("A wrong turn")
        await session.branch(fork_point, summarize=True, label="tried")
        await session.prompt("The right one", attachments=[Attachment(uri=attached.as_uri())])
        await session.bash("echo shown")
        kept = manager.leaf_id
        await session.prompt("Another wrong turn")
        await session.branch(kept)  # With nothing after it, only our marker records this move.
    await assert_both_read_alike(pi, tmp_path, session.session_file, [*CONTEXT, "bashExecution"])
