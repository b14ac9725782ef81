"""`pi-rpc conformance`, against servers that are shell scripts."""

from xml.etree import ElementTree

import anyio
import pytest

from pi_rpc.cli import conformance
from pi_rpc.cli.arguments import parse_arguments
from pi_rpc.types.errors import InvalidParamsError
from tests.support.commands import Lifeline
from tests.support.transcripts import result, send

ANSWER = """echo '{"jsonrpc":"2.0","id":1,"result":{}}'; cat"""


@pytest.fixture
def run(write_transcript, capsys, tmp_path, monkeypatch):
    """Each transcript gives the server, as a flag, the shell commands that it is to be."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "server.sh").write_text('eval "$1"')

    def run(servers, *flags):
        for name, commands in servers.items():
            lines = (send(1, "session/state"), result(1))
            write_transcript(*lines, name=f"{name}.jsonl", flags=[commands])
        status = conformance.main(
            parse_arguments(["conformance", ".", "--server", "sh server.sh", *flags])
        )
        return status, capsys.readouterr().out

    return run


def test_success_is_status_0(run):
    status, output = run({"only": f"read line; {ANSWER}"})
    assert status == 0
    assert output.startswith("[1/1] ok   only")
    assert "1 passed, 0 failed" in output


def test_each_failure_is_explained_and_the_rest_still_run(run, tmp_path):
    (tmp_path / "broken.jsonl").write_text('{"transcript": 1}\n{oops\n')
    servers = {
        "crashes": r"printf 'out of \033[31mcheese' >&2; exit 7",
        "floods": "yes",
        "half": """echo '{"jsonrpc":"2.0","id":1}'; cat""",
        "lists": "echo '[]'; cat",
        "skips": """echo '{"jsonrpc":"2.0","method":"session/event","params":{"seq":2}}'; cat""",
        "works": f"read line; {ANSWER}",
    }
    status, output = run(servers, "--junit", "reports/junit.xml", "--jobs", "1")

    suite = ElementTree.parse(tmp_path / "reports/junit.xml").find("testsuite")
    failures = {case.get("name"): case.findtext("failure") for case in suite}
    assert (status, suite.get("tests"), suite.get("failures")) == (1, "7", "6")
    assert failures.pop("works") is None
    assert {name: text.split(": ", 1)[0] for name, text in failures.items()} == {
        name: f"{name}.jsonl:{2 if name == 'broken' else 3}" for name in failures
    }
    assert "status 7.\nIts standard error ends:\nout of \\x1b[31mcheese" in failures["crashes"]
    assert "no JSON: 'y'" in failures["floods"]
    assert "no JSON-RPC 2.0" in failures["half"]
    assert "no JSON-RPC 2.0" in failures["lists"]
    assert "seq should be 1" in failures["skips"]
    assert "1 passed, 6 failed" in output
    assert "\x1b" not in output


async def test_a_server_that_hangs_fails_at_the_deadline_and_is_ended(run, tmp_path):
    lifeline = Lifeline(tmp_path / "lifeline")
    servers = {"hangs": f"{lifeline.hold} trap '' TERM; sleep 600 & sleep 600"}
    status, output = await anyio.to_thread.run_sync(run, servers, "--timeout", "1")
    assert status == 1
    assert 'hangs.jsonl:3: Waited 1 s in vain for {"expect":{"id":1' in output
    await lifeline.released()
    lifeline.close()


@pytest.mark.parametrize(
    ("flags", "field"),
    [
        (["--server", "no-such-program"], "--server"),
        (["--server", "sh 'open"], "--server"),
        (["--server", ""], "--server"),
        (["--update"], "--update"),
    ],
)
def test_a_bad_flag_is_named(flags, field):
    with pytest.raises(InvalidParamsError, match=field):
        conformance.main(parse_arguments(["conformance", *flags]))
