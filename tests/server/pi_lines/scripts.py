"""What a front end does, to be played to pi and to us, each with the model's replies."""

import base64
import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field

from PIL import Image

from tests.support.sessions import call, words

USAGE = {"input_tokens": 100, "cache_read_input_tokens": 20, "output_tokens": 10}


@dataclass(frozen=True)
class Script:
    play: Callable
    replies: list
    flags: tuple = ()
    settings: dict = field(default_factory=dict)
    extension: dict = field(default_factory=dict)
    """Its source in each language, by suffix."""


SCRIPTS = {}


def script(*replies, **options):
    def register(play):
        SCRIPTS[play.__name__] = Script(play, list(replies), **options)

    return register


def says(text=None, **more):
    """Left to itself the model would count the system prompts, which differ."""
    return {"text": text, "usage": USAGE, **more}


def waits(text, gate):
    return says(text, gateAfterText=gate)


def fails(status, **more):
    return {"error": {"status": status, **more}}


def picture():
    Image.new("RGB", (2, 2), "red").save(png := io.BytesIO(), "PNG")
    data = base64.b64encode(png.getvalue()).decode()
    return {"type": "image", "data": data, "mimeType": "image/png"}


async def look_around(front):
    for query in ("get_state", "get_messages", "get_entries", "get_tree", "get_session_stats"):
        await front.call(query)


@script(
    says("Looking.", thinking="Let me see.", toolCalls=[call("read", path="a.txt")]),
    says(toolCalls=[call("bash", command="echo out")]),
    says(toolCalls=[call("write", path="b.txt", content="one\n")]),
    says(toolCalls=[call("edit", path="b.txt", edits=[{"oldText": "one", "newText": "two"}])]),
    says(toolCalls=[call("read", path="missing.txt")]),
    says("It says é😀\u2028, and more than one delta holds."),
    says("Red."),
    says("Fixed.", expect={"lastMessageContains": "Fix the bug now"}),
    flags=("--model", "test/thinker:low", "--no-themes"),
)
async def conversation(front, model, project):
    await front.run("Read a.txt")
    await front.run("And this?", images=[picture()])
    await front.call("get_commands")
    await front.run("/fix 'the bug'")
    await front.call("get_last_assistant_text")
    await front.call("export_html", outputPath=str(project / "out.html"))
    await look_around(front)


@script(flags=("--no-session", "--provider", "test", "--model", "thinker"))
async def choices(front, model, project):
    await front.call("get_available_models")
    await front.call("get_available_thinking_levels")
    await front.call("set_thinking_level", level="high")
    await front.call("cycle_thinking_level")
    await front.call("set_thinking_level", level="max")
    await front.call("cycle_model")
    await front.call("get_available_thinking_levels")
    await front.call("cycle_thinking_level")
    await front.call("set_model", provider="test", modelId="plain")
    await front.refusal("set_model", provider="test", modelId="unlisted")
    await front.call("set_steering_mode", mode="all")
    await front.call("set_follow_up_mode", mode="all")
    await front.call("set_auto_compaction", enabled=False)
    await front.call("set_session_name", name="Named")
    await front.refusal("set_session_name", name=" ")
    await front.refusal("no_such_command")
    front.send(b"{not json")
    await look_around(front)
    await front.call("new_session")
    await front.call("get_state")


@script(
    waits("Working", "first"),
    says("Steered."),
    says("Followed."),
    says("Followed again."),
    waits("Half", "never"),
    says("Again."),
)
async def queues_and_abort(front, model, project):
    await front.start_held_run()
    await front.refusal("prompt", message="Too soon")
    await front.call("follow_up", message="Later")
    await front.call("prompt", message="Later still", streamingBehavior="followUp")
    await front.call("steer", message="Sooner")
    await front.call("get_state")
    model.open("first")
    await front.event("agent_settled")
    await front.start_held_run()
    await front.call("steer", message="Never sent")
    await front.call("follow_up", message="Nor this")
    await front.call("clear_queue")
    await front.call("abort")
    await front.run("Once more")
    await front.call("abort")
    await look_around(front)


@script(
    *(fails(529), says("Recovered.")),
    *(fails(529), fails(529)),
    fails(400),
    fails(529),
    settings={"retry": {"baseDelayMs": 1, "maxRetries": 1}},
)
async def failures(front, model, project):
    for prompt in ("Retried", "Retried in vain", "Refused"):
        await front.run(prompt)
    await front.call("set_auto_retry", enabled=False)
    await front.run("Not retried")
    await front.call("get_last_assistant_text")
    await look_around(front)


@script(fails(529), says("Seen."), settings={"retry": {"baseDelayMs": 60_000}})
async def abort_retry_and_bash(front, model, project):
    await front.call("abort_retry")
    await front.call("prompt", message="Go")
    await front.event("entry_appended")
    await front.call("abort_retry")
    await front.event("agent_settled")
    await front.call("bash", command="echo shown; exit 3")
    await front.call("bash", command="echo hidden", excludeFromContext=True)
    endless = front.post("bash", command="echo begun; sleep 600")
    await front.event("bash_execution_update", 3)
    await front.call("abort_bash")
    await front.result(endless)
    await front.run("What ran?")
    await look_around(front)


@script(says(toolCalls=[call("bash", command="echo begun; sleep 600")]), says("Again."))
async def abort_during_a_tool(front, model, project):
    await front.call("get_last_assistant_text")
    await front.refusal("compact")
    await front.call("prompt", message="Go")
    await front.until(lambda: "begun\\n" in json.dumps(front.events("tool_execution_update")))
    await front.call("abort")
    await front.call("get_last_assistant_text")
    await front.run("Once more")
    await look_around(front)


@script(says("One."), says("Two."), says("Other."), waits("Half", "never"))
async def sessions(front, model, project):
    await front.run("First")
    await front.run("Second")
    original = (await front.call("get_state"))["sessionFile"]
    _, second = (await front.call("get_fork_messages"))["messages"]
    await front.call("get_entries", since=second["entryId"])
    await front.refusal("get_entries", since="unknown")
    await front.refusal("fork", entryId="unknown")
    await front.call("fork", entryId=second["entryId"])
    await front.run("Instead")
    await front.call("clone")
    await look_around(front)
    await front.start_held_run()
    await front.call("new_session", parentSession=original)
    await look_around(front)
    await front.call("switch_session", sessionPath=original)
    await look_around(front)


@script(
    *(says("One."), says("Two."), fails(529), says("The manual summary.")),
    says("Three.", usage={"input_tokens": 120_000, "output_tokens": 10}),
    says("The summary at the threshold."),
    says("Four."),
    fails(400, message="prompt is too long: 130000 tokens > 128000 maximum"),
    *(says("The summary after an overflow."), says("Five.")),
    settings={"compaction": {"keepRecentTokens": 100}, "retry": {"baseDelayMs": 1}},
)
async def compaction(front, model, project):
    await front.run(words(200, "First"))
    await front.run(words(200, "Second"))
    await front.call("compact", customInstructions="Be brief")
    await front.call("get_session_stats")
    for prompt in (words(200, "Third"), words(200, "Fourth"), "Fifth"):
        await front.run(prompt)
    await look_around(front)


ASKING = {
    ".ts": """
        export default function (pi) {
          pi.registerCommand("ask", { description: "Asks", handler: async (args, ctx) => {
            const answers = [
              await ctx.ui.select("Which?", ["a", "b"]),
              await ctx.ui.confirm("Sure?", "It is final."),
              await ctx.ui.input("Name?", "a hint"),
              await ctx.ui.editor("Text?", "a start"),
            ];
            ctx.ui.notify(JSON.stringify(answers), "warning");
            pi.appendEntry("asked", { times: 1 });
          }});
          pi.on("session_before_switch", async (event, ctx) => (
            { cancel: !(await ctx.ui.confirm("Leave?", "Really?")) }
          ));
          pi.on("turn_end", () => { throw new Error("broken"); });
        }
        """,
    ".py": """
        import json

        def setup(pi):
            async def ask(args, ctx):
                answers = [
                    await ctx.ui.select("Which?", ["a", "b"]),
                    await ctx.ui.confirm("Sure?", "It is final."),
                    await ctx.ui.input("Name?", "a hint"),
                    await ctx.ui.editor("Text?", "a start"),
                ]
                ctx.ui.notify(json.dumps(answers, separators=(",", ":")), "warning")
                pi.append_entry("asked", {"times": 1})

            async def confirm_switch(event, ctx):
                return {"cancel": not await ctx.ui.confirm("Leave?", "Really?")}

            pi.register_command("ask", ask, description="Asks")
            pi.on("session_before_switch", confirm_switch)
            pi.on("turn_end", lambda event, ctx: 1 / 0)
        """,
}


@script(says("One."), extension=ASKING)
async def extensions(front, model, project):
    for answers in (
        [{"value": "b"}, {"confirmed": True}, {"value": "typed"}, {"value": "edited\n"}],
        [{"cancelled": True}] * 4,
    ):
        asking = front.post("prompt", message="/ask")
        for answer in answers:
            await front.answer_dialog(**answer)
        await front.result(asking)
    await front.run("Go")
    switching = front.post("new_session")
    await front.answer_dialog(confirmed=False)
    await front.result(switching)
    await front.call("get_entries")
