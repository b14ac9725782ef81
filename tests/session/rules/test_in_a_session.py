"""Rules and `outsideSandbox` in a session with a scripted model."""

import json

import pytest

from pi_rpc import InvalidParamsError, SessionManager
from pi_rpc.workspace.sandbox.sandbox import Sandbox
from tests.session.test_permissions import ALWAYS, watched, write
from tests.support.resource_files import put
from tests.support.sessions import call, calls, hook, said, scripted_session, write_settings

ALLOW, SAVE = {"decision": "allow"}, {"decision": "allowAndSave"}


def bash(command, **more):
    return call("bash", command=command, **more)


@pytest.fixture
def confined(monkeypatch):
    """Has the policy believe in a sandbox, whatever this machine offers."""
    monkeypatch.setattr(Sandbox, "confines", property(lambda _: True))


async def unattended(project, *tool_calls, **options):
    """Returns the calls that were refused, and what the model was told."""
    async with scripted_session(project, **options) as (session, model, _):
        model.add(calls(*tool_calls))
        model.add("Done.")
        result = await session.prompt("Go")
        return result.refused or [], said(session, "toolResult")


async def test_deny_wins_then_ask_in_auto_and_the_refused_calls_are_listed(project):
    put(project / ".env", "KEY=made-up")
    put(project / "a.txt", "KEY=public")
    rules = {"allow": ["*"], "ask": ["edit(*.md)", "read"], "deny": ["read(.env)", "edit(src/**)"]}
    made = [write("src/a"), bash("echo > src/a"), call("read", path=".env"), write("a.md")]
    refused, told = await unattended(project, *made, write("b.txt"), permission_rules=rules)
    assert [each.reason for each in refused] == [
        "The rule edit(src/**) denies it.",
        "The rule edit(src/**) denies it.",
        "The rule read(.env) denies it.",
        "It needs approval, and there is nobody to ask. The rule edit(*.md) asks about it.",
    ]
    assert "rule edit(src/**) denies it" in told[0]
    assert {each.name for each in project.iterdir()} == {".env", "a.txt", "b.txt"}


@pytest.mark.slow
async def test_a_search_leaves_out_the_files_that_may_not_be_read(project):
    put(project / "sub" / ".env", "KEY=made-up")
    put(project / "a.txt", "KEY=public")
    made = [call("grep", pattern="KEY"), call("find", pattern="*")]
    options = {"permission_rules": {"deny": ["read(.env)"]}, "tools": ["grep", "find"]}
    _, told = await unattended(project, *made, **options)
    assert all("a.txt" in each and ".env" not in each and "left out" in each for each in told)


async def test_a_link_that_an_earlier_call_makes_does_not_get_round_a_rule(project):
    (project / "src").mkdir()
    made = [bash("ln -s src to"), write("to/a")]
    refused, _ = await unattended(project, *made, permission_rules={"deny": ["edit(src/*)"]})
    assert [each.tool_name for each in refused] == ["write"]
    assert not (project / "src" / "a").exists()


async def test_a_denial_holds_after_an_amendment_a_hook_or_a_change_during_the_question(project):
    async with watched(project, permission_rules={"deny": ["edit(no)"]}) as user:
        amended = ALLOW | {"args": {"path": "no", "content": ""}}
        await user.questions_about(write("a"), answer=amended)

        def forbid():
            user.session.configure(permission_rules={"deny": ["edit(b)"]})
            return ALLOW

        await user.questions_about(write("b"), answer=forbid)
        hook(user.session, "tool_call", lambda event: event.input.update(path="no"))
        assert not await user.questions_about(write("a"), answer=ALLOW)
        assert ["denies it" in each for each in said(user.session, "toolResult")] == [True] * 3
    assert not any(project.iterdir())


async def test_allow_rules_cover_redirections_but_no_protected_file(project):
    rules = {"allow": ["bash(echo *)", "edit(out/**)", "edit(.envrc)"]}
    async with watched(project, permission_rules=rules) as user:
        made = [write("out/a"), bash("echo >out/b"), bash("echo >c"), bash("echo >.envrc")]
        asked = await user.questions_about(*made, write(".envrc"))
    assert [each.rules for each in asked] == [["edit(./c)"], None, None]
    assert (project / "out" / "b").exists()


async def test_a_saved_rule_holds_at_once_and_later_in_this_project_only(project, agent_dir):
    async with watched(project) as user:
        [asked] = await user.questions_about(write("src/a"), write("src/b"), answer=SAVE)
        assert asked.rules == ["edit(src/**)"]
        await user.questions_about(write("a.md"), answer=SAVE | {"rules": ["edit(*.md)"]})
    async with watched(project) as user:
        assert not await user.questions_about(write("src/c"), write("b.md"))
    (other := project.parent / "other").mkdir()
    async with watched(other) as user:
        assert await user.questions_about(write("src/c"))
    [file] = (agent_dir / "pi-rpc" / "rules").iterdir()
    assert json.loads(file.read_text())["allow"] == ["edit(src/**)", "edit(*.md)"]
    assert not (project / ".pi").exists()


async def test_after_a_denial_with_instructions_the_rest_of_the_reply_is_dropped(project):
    async with watched(project) as user:
        answer = {"decision": "deny", "reason": "Use c."}
        made = [write("a"), write("b"), call("read", path="a")]
        assert len(await user.questions_about(*made, answer=answer)) == 1
        first, *rest = said(user.session, "toolResult")
        assert first.endswith("Use c.")
        assert ["new instructions" in each for each in rest] == [True, True]
        results = [each for each in user.session.messages if each["role"] == "toolResult"]
        assert [each.get("denied") for each in results] == [True, True, True]
        assert len(await user.questions_about(*made)) == 2


@pytest.mark.parametrize("trusted", [True, False])
async def test_a_project_adds_rules_only_if_trusted_and_removes_none(project, agent_dir, trusted):
    write_settings(agent_dir, {"permissionRules": {"deny": ["edit(a)"]}})
    put(project / ".pi/settings.json", '{"permissionRules": {"allow": ["edit"], "deny": []}}')
    options = {"permissions": "ask", "trust_project": trusted}
    refused, _ = await unattended(project, write("a"), write("b"), **options)
    assert [each.args["path"] for each in refused] == (["a"] if trusted else ["a", "b"])


@pytest.mark.parametrize(
    ("text", "is_closed"),
    [
        ('{"permissionRules": {"deny": ["read(.env"]}}', True),
        ('{"permissionRules": {"deny": "read(.env)"}}', True),
        ('{"permissionRules": {"denny": ["read(.env)"]}}', True),
        ('{"permissionRules": ["read(.env)"]}', True),
        ('{"permissionRules": {"deny": ["read(.env)"', True),
        ('{"permissionRules": {"allow": ["read(.env"]}}', False),
    ],
)
async def test_a_deny_rule_that_cannot_be_read_fails_closed(project, agent_dir, text, is_closed):
    put(agent_dir / "settings.json", text)
    refused, _ = await unattended(project, call("read", path=".env"), permissions="auto")
    assert ["settings.json" in each.reason for each in refused] == [True] * is_closed


async def test_configured_rules_are_checked_and_those_that_restrict_survive_a_restart(project):
    async with watched(project) as user:
        with pytest.raises(InvalidParamsError, match="pattern is empty"):
            user.session.configure(permission_rules={"deny": ["bash()"]})
        user.session.configure(permission_rules={"allow": ["edit"], "deny": ["edit(a)"]})
        assert not await user.questions_about(write("a"), write("b"))
        file = user.session.session_file
    async with watched(project, session_manager=SessionManager.open(file)) as user:
        rules = user.session.state().permission_rules
        assert (rules.allow, rules.deny) == ([], ["edit(a)"])
        user.session.configure(permission_rules={})
        assert user.session.state().permission_rules is None


@pytest.mark.usefixtures("confined")
async def test_leaving_the_sandbox_needs_its_own_approval_in_every_mode(project):
    outside = [
        bash("true", outsideSandbox=True),
        call("write", path="a", content="", outsideSandbox=True),
    ]
    async with watched(project, sandbox="off") as user:
        await user.questions_about(bash("true"), write("b"), answer=ALWAYS)
        user.session.configure(permission_rules={"allow": ["*"]})
        for mode in ("ask", "acceptEdits", "auto", "auto"):
            user.session.configure(permissions=mode)
            asked = await user.questions_about(*outside, answer=ALWAYS)
            assert [(q.outside_sandbox, q.always, q.rules) for q in asked] == [
                (True, None, None)
            ] * 2
            assert all("outside the sandbox" in each.caution for each in asked)
        user.session.configure(permissions="readOnly")
        assert not await user.questions_about(*outside)
        assert "read-only" in said(user.session, "toolResult")[-1]
    refused, _ = await unattended(project, *outside, sandbox="off")
    assert ["outside the sandbox" in each.reason for each in refused] == [True, True]


async def test_without_a_sandbox_leaving_it_means_nothing_and_reading_needs_approval(project):
    refused, _ = await unattended(project, bash("touch a", outsideSandbox=True), sandbox="off")
    assert not refused
    assert (project / "a").exists()
    [refused], _ = await unattended(project, bash("ls"), sandbox="off", permissions="ask")
    assert refused.rules == ["bash(ls *)"]


@pytest.mark.usefixtures("confined")
async def test_a_command_that_only_reads_in_the_sandbox_needs_no_approval(project):
    async with watched(project, sandbox="off", permission_rules={"ask": ["bash(cat *)"]}) as user:
        asked = await user.questions_about(bash("ls | wc -l"), bash("ls && touch a"), bash("cat a"))
    assert [each.rules for each in asked] == [["bash(touch a)"], None]
