import os
import shlex
import subprocess
import sys

import pytest

from pi_rpc.cli.arguments import parse_arguments
from pi_rpc.cli.pi_arguments import parse_pi_arguments
from tests.support.real_server import with_stand_ins


def parsed(flags):
    return vars(parse_pi_arguments(["--mode", "rpc", *shlex.split(flags)], as_pi=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pis", "ours"),
    [
        ("-c -a -ne -nt", "--continue --approve --no-extensions --no-mcp --no-tools"),
        ("-ne -e builtin:mcp", "--no-extensions"),
        (
            "-ns -np -nc -nbt",
            "--no-skills --no-prompt-templates --no-context-files --no-builtin-tools",
        ),
        ("--skill a --skill -b --prompt-template c", "--skill a --skill=-b --prompt-template c"),
        ("-xt bash -xt edit", "--exclude-tools bash,edit"),
        ("-t -bash", "--tools=-bash"),
        ("-a -na", "--no-approve"),
        ("-c --session a --no-session", "--no-session"),
        ("-c --session a", "--session a"),
        ("--thinking hard", ""),
        ("--system-prompt -p", "--system-prompt=-p"),
        ("-na -n -c -e a.py", "--no-approve --name=-c --extension a.py"),
        ("-t read,bash -xt bash", "--tools read,bash --exclude-tools bash"),
        ("--offline --no-themes --theme dark.json --no-session", "--no-session"),
        ("--model a/b:high", "--model=a/b --thinking high"),
        ("--thinking low --model b:high", "--model=b --thinking low"),
        ("--model qwen:7b", "--model=qwen:7b"),
        ("--model max", "--model=max"),
        ("--system-prompt prompt.md", "'--system-prompt=From a file'"),
        ("--system-prompt '- Be brief'", "'--system-prompt=- Be brief'"),
        (
            "--append-system-prompt First --append-system-prompt prompt.md",
            "'--append-system-prompt=First\n\nFrom a file'",
        ),
    ],
)
def test_pis_spelling_means_what_ours_does(pis, ours, project, monkeypatch):
    monkeypatch.chdir(project)
    (project / "prompt.md").write_text("From a file")
    assert parsed(pis) == vars(parse_arguments(shlex.split(ours))) | {"mode": "rpc", "as_pi": True}


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("-r", "--resume needs pi's terminal interface"),
        ("--plan=secret", "unknown option --plan"),
        ("--no-tools=false", "--no-tools takes no value"),
        ("--mode acp", "--mode takes text, json, rpc"),
        ("@a.txt", "--mode rpc takes no @FILE"),
        ("--fork a -c", "--fork needs a session, and excludes"),
        ("--session-id a --session b", "--session-id excludes"),
        ("--model", "--model needs a value"),
    ],
)
def test_a_mistake_is_refused_by_name_with_pis_status(flags, complaint, capsys):
    with pytest.raises(SystemExit, match="1"):
        parsed(flags)
    said = capsys.readouterr().err
    assert complaint in said
    assert "secret" not in said


@pytest.mark.slow
def test_the_server_starts_without_lsps_types(project, tmp_path):
    ran = subprocess.run(
        [sys.executable, "-m", "pi_rpc", "--mode=rpc", "--no-session"],
        input=b'{"type": "get_state"}\n',
        capture_output=True,
        cwd=project,
        env=os.environ | with_stand_ins(tmp_path, lsprotocol="raise ImportError"),
    )
    assert ran.returncode == 0, ran.stderr
    assert b'"command":"get_state"' in ran.stdout
