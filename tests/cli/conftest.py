import io
import json
import sys
from typing import NamedTuple

import pytest

from pi_rpc.cli.main import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def pi_rpc(project, monkeypatch, capsys):
    """Runs a command in this process, in the project."""
    monkeypatch.chdir(project)

    def run(*argv, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["pi-rpc", *map(str, argv)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as exited:
            main()
        return Ran(exited.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def scripted(project):
    """Gives the flag for a model with these replies."""

    def flag(*replies):
        (project / "script.json").write_text(json.dumps(replies))
        return "--scripted-model=script.json"

    return flag
