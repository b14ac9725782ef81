"""The demo's steps, each made through the protocol and checked."""

import json
import os
import site
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.demo import scenario
from pi_rpc.cli.demo.narrator import Narrator
from pi_rpc.client import Client, spawn
from pi_rpc.testing import ScriptedModel
from pi_rpc.types.errors import InternalError
from pi_rpc.types.state import PromptResult
from pi_rpc.types.tasks import background_tasks

_INTRODUCTION = (
    "The model in this demo is scripted: its replies were written beforehand, so no key is needed. "
    "The server, its tools, the files and the JSON-RPC between them are real."
)
_FAREWELL = """\
To use a real model:

  export ANTHROPIC_API_KEY=...
  pi-rpc run "Explain what this project does"

For a compatible endpoint, also set ANTHROPIC_BASE_URL and MODEL_ID.
"""


def main(arguments: Arguments) -> int:
    narrator = Narrator()
    narrator.say("pi-rpc demo", "bold")
    narrator.say(_INTRODUCTION)
    with (
        TemporaryDirectory(prefix="pi-rpc-demo-") as scratch,
        ScriptedModel(scenario.replies()) as model,
    ):
        anyio.run(_Tour(Path(scratch).resolve(), model, narrator).run)
    narrator.say()
    narrator.say("The demo passed, with a scripted model.", "bold green")
    for line in _FAREWELL.splitlines():
        narrator.say(line)
    return 0


class _Tour:
    def __init__(self, scratch: Path, model: ScriptedModel, narrator: Narrator) -> None:
        self._project = scratch / "project"
        self._model = model
        self._narrator = narrator
        scenario.create_project(self._project)
        agent_dir = scratch / "agent"
        agent_dir.mkdir()
        # The session is tiny, so next to nothing may be kept if there is to be a compaction.
        settings = {"compaction": {"keepRecentTokens": 20}}
        (agent_dir / "settings.json").write_text(json.dumps(settings))
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ANTHROPIC_", "PI_"))}
        self._environment = (
            inherited
            | model.environment
            | {
                "HOME": str(scratch),
                "PI_CODING_AGENT_DIR": str(agent_dir),
                "PYTHONUSERBASE": site.getuserbase(),  # Which would otherwise move with HOME.
                "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
                "no_proxy": "127.0.0.1",
            }
        )

    async def run(self) -> None:
        await self._expect_tests(passing=False)
        async with spawn(cwd=self._project, env=self._environment) as client:
            client.subscribe(self._narrator.on_event)
            session_id = (await client.initialize()).session.session_id
            await self._fix(client)
            await self._extend(client)
            await self._branch(client)
            await self._compact(client)
            context = (await client.messages()).messages
        async with spawn(cwd=self._project, env=self._environment) as client:
            client.subscribe(self._narrator.on_event)
            self._narrator.step("Resume in a new process", "session/resume")
            await client.resume(session_id)
            _check((await client.messages()).messages == context, "the resumed context differs")
            self._narrator.note(
                f"the same {len(context)} messages, read back from the session file"
            )
            _completed(await client.prompt(scenario.RESUME_PROMPT, wait=True))

    async def _fix(self, client: Client) -> None:
        async def steer() -> None:
            await self._model.reached(scenario.STEER_GATE)
            await client.steer(scenario.STEER)
            self._model.open(scenario.STEER_GATE)

        self._narrator.step("Fix a fault, steered in mid-run", "session/prompt, session/steer")
        async with background_tasks() as tasks:
            tasks.start_soon(steer)
            _completed(await client.prompt(scenario.FIX_PROMPT, wait=True))
        await self._expect_tests(passing=True)

    async def _extend(self, client: Client) -> None:
        self._narrator.step("Go on in a second turn", "session/prompt")
        _completed(await client.prompt(scenario.DIVIDE_PROMPT, wait=True))
        await self._expect_tests(passing=True)
        source = await anyio.Path(self._project, "calc.py").read_bytes()
        _check(source.count(b"\n") == source.count(b"\r\n"), "calc.py lost its CRLF line ends")

    async def _branch(self, client: Client) -> None:
        self._narrator.step("Go back, and ask something else", "session/branch, session/tree")
        second_prompt = [node for node in (await client.tree()).nodes if node.role == "user"][-1]
        moved = await client.branch(second_prompt.id, position="before", summarize=True)
        _check(moved.editor_text == scenario.DIVIDE_PROMPT, "the branch is in the wrong place")
        _completed(await client.prompt(scenario.BRANCH_PROMPT, wait=True))
        tree = await client.tree()
        self._narrator.note("\nboth branches stay in the session:")
        self._narrator.draw_tree(tree.nodes, tree.leaf_id)

    async def _compact(self, client: Client) -> None:
        self._narrator.step("Compact the context", "session/compact")
        before = (await client.state()).message_count
        result = await client.compact()
        after = (await client.state()).message_count
        _check(after < before, "the compaction removed nothing")
        self._narrator.note(f"{before} messages became {after}; this stands in for the older ones:")
        self._narrator.note((result.summary or "").split("\n\n<")[0], "")

    async def _expect_tests(self, *, passing: bool) -> None:
        tests = await anyio.run_process(scenario.TEST_COMMAND, cwd=self._project, check=False)
        verdict = "fail" if passing else "pass before the fix"
        _check((tests.returncode == 0) == passing, f"the project's tests {verdict}")


def _completed(result: PromptResult) -> None:
    _check(result.outcome == "completed", result.error.message if result.error else "a run stopped")


def _check(holds: bool, problem: str) -> None:
    if not holds:
        raise InternalError(f"The demo failed: {problem}")
