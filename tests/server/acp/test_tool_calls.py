"""Tool calls, permission requests and extensions' dialogs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_rpc.server.acp.tool_calls import diffs_in
from pi_rpc.tools.diffs import diff_of
from pi_rpc.tools.edit_matching import TextReplacement
from tests.support.acp_client import acp_served, selected
from tests.support.questions import answer, asked
from tests.support.sessions import call, calls

PERMISSION = "session/request_permission"
FORMS = {"elicitation": {"form": {}}}
ASKS = """
    def setup(pi):
        async def ask(args, ctx):
            questions = {
                "confirm": lambda: ctx.ui.confirm("Sure?", "It is final."),
                "select": lambda: ctx.ui.select("Which?", ["red", "blue"]),
                "input": lambda: ctx.ui.input("Name?"),
                "editor": lambda: ctx.ui.editor("Text?", "draft"),
            }
            ctx.ui.notify(repr(await questions[args]()))

        pi.register_command("ask", ask)
    """


def edit(old, new):
    return call("edit", path="a.txt", edits=[{"oldText": old, "newText": new}])


def texts(tool_call):
    return [each["content"]["text"] for each in tool_call["content"]]


@given(*[st.lists(st.sampled_from(["a", "\n", "\r\n", "@@ -1", "\\", "-", "+"]), max_size=4)] * 2)
def test_a_patch_gives_back_both_of_its_texts(old, new):
    old, new = "".join(old), "".join(new) + "z"
    (diff,) = diffs_in(diff_of("a", old, [TextReplacement(0, len(old), new)]).patch, "/a")
    assert (diff["oldText"], diff["newText"]) == (old, new)


async def test_edits_and_writes_show_diffs_and_locations(project):
    path = str(project / "a.txt")
    first, second = (call("write", path="a.txt", content=each) for each in ("a\nb\n", "c"))
    replies = calls(first), calls(edit("b", "B")), calls(second), "Done."
    async with acp_served(project, *replies, permissions="auto") as peer:
        await peer.prompt("Go")
        shown = peer.tool_calls()
    assert [each["content"] for each in shown] == [
        [{"type": "diff", "path": path, "newText": "a\nb\n"}],
        [{"type": "diff", "path": path, "oldText": "a\nb\n", "newText": "a\nB\n"}],
        [{"type": "diff", "path": path, "oldText": "a\nB\n", "newText": "c"}],
    ]
    assert (shown[1]["kind"], shown[1]["status"]) == ("edit", "completed")
    assert shown[1]["locations"] == [{"path": path, "line": 2}]


async def test_a_key_in_a_replaced_file_is_not_shown(project):
    write = calls(call("write", path=".env", content=""))
    async with acp_served(project, write, "Done.", permissions="auto") as peer:
        key = peer.model.environment["ANTHROPIC_API_KEY"]
        for name in (".env", ".env.local"):  # The only copy could not be overwritten.
            (project / name).write_text(f"KEY={key}")
        await peer.prompt("Go")
        old = peer.tool_calls()[0]["content"][0]["oldText"]
        assert old.startswith("KEY=")
        assert key not in old


async def test_output_stays_text_and_a_running_call_shows_only_its_end(project):
    bash = calls(call("bash", command="seq 35000; echo '```<b>'; exit 3"))
    async with acp_served(project, bash, "Done.", permissions="auto") as peer:
        await peer.prompt("Go")
        *running, ended = peer.updates("tool_call_update")
    assert max(len(texts(each)[0]) for each in running) < 2100
    assert ended["status"] == "failed"
    assert texts(ended)[0].startswith("````\n")
    assert "35000\n```<b>" in texts(ended)[0]


@pytest.mark.parametrize(
    ("reply", "statuses", "content"),
    [
        (selected("allow"), ["pending", "in_progress", "completed"], "two\n"),
        (selected("deny"), ["pending", "failed"], "one\n"),
        (selected("banana"), ["pending", "failed"], "one\n"),
        (None, ["pending", "failed"], "one\n"),
    ],
)
async def test_an_edit_waits_for_permission_with_its_diff(project, reply, statuses, content):
    (file := project / "a.txt").write_text("one\n")
    async with acp_served(project, calls(edit("one", "two")), "Done.") as peer:
        turn = peer.post_prompt("Go")
        question = await asked(peer, PERMISSION)
        assert question["params"]["toolCall"]["content"] == [
            {"type": "diff", "path": str(file), "oldText": "one\n", "newText": "two\n"}
        ]
        answer(peer, question, reply)
        await peer.result(turn)
        shown = peer.updates("tool_call", "tool_call_update")
        assert ([each["status"] for each in shown], file.read_text()) == (statuses, content)


async def test_a_command_is_shown_whole_and_can_be_allowed_for_the_session(project):
    bash = calls(call("bash", command="echo one\necho two"))
    async with acp_served(project, bash, bash, "Done.") as peer:
        peer.handlers[PERMISSION] = lambda params: selected("allowAlways")
        await peer.prompt("Go")
        (question,) = peer.sent_by_server(PERMISSION)
        assert texts(question["params"]["toolCall"]) == ["```\necho one\necho two\n```"]
        assert [each["status"] for each in peer.tool_calls()] == ["completed", "completed"]


@pytest.mark.parametrize("by_answer", [False, True])
async def test_cancelling_at_a_permission_request_runs_nothing(project, by_answer):
    async with acp_served(project, calls(call("bash", command="touch ran"))) as peer:
        turn = peer.post_prompt("Go")
        question = await asked(peer, PERMISSION)
        if by_answer:
            answer(peer, question, {"outcome": {"outcome": "cancelled"}})
        else:
            peer.cancel_turn()
        assert await peer.result(turn) == {"stopReason": "cancelled"}
        withdrawn = [each["params"] for each in peer.sent_by_server("$/cancel_request")]
        assert withdrawn == ([] if by_answer else [{"requestId": question["id"]}])
        assert not (project / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("can", "kind", "reply", "value"),
    [
        ({}, "confirm", selected("0"), True),
        ({}, "confirm", selected("1"), False),
        ({}, "select", selected("1"), "blue"),
        ({}, "select", selected("2"), None),
        ({}, "input", None, None),
        (FORMS, "confirm", {"action": "accept", "content": {"value": True}}, True),
        (FORMS, "select", {"action": "decline"}, None),
        (FORMS, "editor", {"action": "accept", "content": {"value": "final"}}, "final"),
    ],
)
async def test_a_dialog_is_a_form_or_else_a_permission_request(project, can, kind, reply, value):
    async with acp_served(project, can=can, extension=ASKS) as peer:
        peer.handlers["elicitation/create" if can else PERMISSION] = lambda params: reply
        assert await peer.prompt(f"/ask {kind}") == "end_turn"
        assert peer.said().strip() == f"[{value!r}]"
        assert all(each["status"] == "completed" for each in peer.tool_calls())


async def as_codecompanion(peer):
    await peer.call("initialize", protocolVersion=1, clientInfo={"name": "CodeCompanion.nvim"})


@pytest.mark.parametrize(("answers", "value"), [("0", "red"), ("10", "blue"), ("11", None)])
async def test_a_client_that_hides_names_is_offered_one_choice_at_a_time(project, answers, value):
    async with acp_served(project, extension=ASKS) as peer:
        await as_codecompanion(peer)
        left = iter(answers)
        peer.handlers[PERMISSION] = lambda params: selected(next(left))
        await peer.prompt("/ask select")
        titles = ["Which? Choice 1 of 2: red", "Which? Choice 2 of 2: blue"]
        assert [each["title"] for each in peer.tool_calls()] == titles[: len(answers)]
        assert peer.said().strip() == f"[{value!r}]"


async def test_a_client_that_hides_names_cannot_save_a_rule(project):
    async with acp_served(project, calls(call("write", path="src/a", content="")), "No.") as peer:
        await as_codecompanion(peer)
        peer.handlers[PERMISSION] = lambda params: selected("deny")
        await peer.prompt("Go")
        (question,) = peer.sent_by_server(PERMISSION)
    offered = [each["optionId"] for each in question["params"]["options"]]
    assert offered == ["allow", "allowAlways", "deny"]


async def test_a_client_that_shows_only_titles_sees_the_whole_command(project):
    async with acp_served(project, calls(call("bash", command="touch a\ntouch b")), "No.") as peer:
        await as_codecompanion(peer)
        peer.handlers[PERMISSION] = lambda params: selected("deny")
        await peer.prompt("Go")
        (question,) = peer.sent_by_server(PERMISSION)
    assert "touch a\ntouch b" in question["params"]["toolCall"]["title"]


async def test_an_edit_in_several_places_is_approved_as_one_diff(project):
    (file := project / "a.txt").write_text(old := "top\n" + "-\n" * 20 + "end\n")
    edits = [{"oldText": each, "newText": each.upper()} for each in ("top", "end")]
    async with acp_served(project, calls(call("edit", path="a.txt", edits=edits)), "No.") as peer:
        peer.handlers[PERMISSION] = lambda params: selected("deny")
        await peer.prompt("Go")
        (question,) = peer.sent_by_server(PERMISSION)
    assert question["params"]["toolCall"]["content"] == [
        {"type": "diff", "path": str(file), "oldText": old, "newText": old.upper()}
    ]


async def test_cancelling_a_command_at_its_dialog_gives_cancelled(project):
    async with acp_served(project, extension=ASKS) as peer:
        turn = peer.post_prompt("/ask confirm")
        await asked(peer, PERMISSION)
        peer.cancel_turn()
        assert await peer.result(turn) == {"stopReason": "cancelled"}


async def test_a_dialog_while_the_session_opens_is_not_answered_and_holds_up_nothing(project):
    extension = """
        def setup(pi):
            async def greet(event, ctx):
                ctx.ui.notify(repr(await ctx.ui.confirm("Sure?", "")))

            pi.on("session_start", greet)
        """
    async with acp_served(project, can={"session": {"notices": {}}}, extension=extension) as peer:
        (notice,) = await peer.until(lambda: peer.updates("notice"))
        assert notice["title"] == "False"


async def test_always_says_what_it_covers_and_is_not_offered_for_a_protected_file(project):
    writes = [call("write", path=name, content="x") for name in ("a.py", "b.py", ".envrc")]
    answers = ["deny", "allowAlways"]
    async with acp_served(project, calls(*writes), "Done.") as peer:
        peer.handlers[PERMISSION] = lambda params: selected(answers.pop())
        await peer.prompt("Go")
        first, last = (each["params"] for each in peer.sent_by_server(PERMISSION))
    assert first["options"][1]["name"] == (
        "Always allow every write in the project, except to protected files"
    )
    assert [each["kind"] for each in last["options"]] == ["allow_once", "reject_once"]
    assert "is protected" in last["toolCall"]["title"]
    assert sorted(path.name for path in project.iterdir()) == ["a.py", "b.py"]
