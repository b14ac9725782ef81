"""The exchange that protocol/README.md shows is what a server does."""

import json
import re

from pi_rpc.testing.transcripts.patterns import Variables
from tests.support.memory_server import served
from tests.support.schema import PROTOCOL
from tests.support.sessions import call, calls

STAND_IN = re.compile(r'"(SESSION|RUN|QUESTION\d|PATH|TIME)"')
CALLS = calls(
    call("write", path="notes.txt", content="Tidy.\n") | {"id": "call_1"},
    call("bash", command="rm old.txt") | {"id": "call_2"},
)


async def test_each_line_of_the_walkthrough_is_sent_or_received_in_its_order(project):
    lines = re.findall(r"^(-->|<--) (.+)$", (PROTOCOL / "README.md").read_text(), re.MULTILINE)
    variables, seen = Variables({}), 0
    async with served(project, CALLS, "Kept.") as peer:
        for arrow, text in lines:
            message = json.loads(STAND_IN.sub(lambda found: f'"${{{found[1].lower()}}}"', text))
            if arrow == "-->":
                peer.send(variables.fill(message))
                continue
            differences = [None]
            while differences:
                if seen == len(peer.received):
                    assert await peer.next_message(), text
                got, seen = peer.received[seen], seen + 1
                differences = variables.match(message, got)
                assert not (differences and "id" in got), (text, differences)
    assert {"client/approve", "session/list", "session/resume"} <= {
        json.loads(text).get("method") for _, text in lines
    }
    assert (project / "notes.txt").read_text() == "Tidy.\n"
