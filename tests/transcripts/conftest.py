import json

import pytest

from pi_rpc.testing.forker import Forker


@pytest.fixture(scope="session")
def forker():
    with Forker() as forker:
        yield forker


@pytest.fixture
def write_transcript(tmp_path):
    """Lines are objects, or text to write as it is. Keyword arguments go in the header."""

    def write(*lines, name="example.jsonl", **header):
        path = tmp_path / name
        every = [{"transcript": 1, **header}, *lines]
        texts = (line if isinstance(line, str) else json.dumps(line) for line in every)
        path.write_text("".join(f"{text}\n" for text in texts))
        return path

    return write
