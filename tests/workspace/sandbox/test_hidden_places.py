"""The quick look that spares a read the whole policy. All credentials here are made up."""

import os

import pytest

from pi_rpc.workspace.sandbox.options import SandboxOptions
from pi_rpc.workspace.sandbox.policy import may_be_hidden, policy_for


@pytest.mark.parametrize("mode", ["workspace", "readOnly"])
def test_it_passes_nothing_that_the_policy_refuses(project, home, tmp_path, mode):
    agent_dir = tmp_path / "other-agent"
    ordinary = [project / "a.py", project / ".git/config", home / ".npmrc", home / ".sshd"]
    hidden = [home / ".ssh/id", home / ".netrc", home / ".pi/agent/auth.json"]
    hidden += [agent_dir / "auth.json", project / "key", project / "models"]
    for path in (*ordinary, *hidden):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("made-up")
    (home / ".ssh/linked").symlink_to(project / "key")
    (agent_dir / "models.json").symlink_to(project / "models")
    (project / "way-in").symlink_to(home / ".ssh")
    (project / "own").symlink_to(f"/proc/{os.getpid()}/environ")
    hidden += [project / "way-in/id", project / "way-in/missing", project / "own"]
    options = SandboxOptions(mode=mode, agent_dir=agent_dir)
    policy, paths = policy_for(project, options), [*ordinary, *hidden]
    assert [each for each in paths if policy.refusal(each, write=False)] == hidden
    assert [each for each in paths if may_be_hidden(each, options)] == hidden
