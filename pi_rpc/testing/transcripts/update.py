"""Fills in a transcript's expectations from what a server says.

The draft's own `expect` lines only say what to wait for, and what they spell out is kept.
"""

from dataclasses import dataclass, replace
from typing import Any

import anyio

from pi_rpc.testing.transcripts import format, ordering
from pi_rpc.testing.transcripts.format import (
    Step,
    Traffic,
    Transcript,
    TranscriptError,
    as_written,
    encode_lines,
    load_transcript,
)
from pi_rpc.testing.transcripts.generalize import Generalizer
from pi_rpc.testing.transcripts.patterns import PLACES, Variables, operator_of
from pi_rpc.testing.transcripts.runner import Inbox, Runner, for_any_order
from pi_rpc.testing.transcripts.server_process import Launcher, ServerProcess
from pi_rpc.types.jsonio import JsonObject, encode_json
from pi_rpc.workspace.atomic import replace_file

# Only for the looks: what arrives later is listed after the next line, and passes there too.
_QUIET_SECONDS = 0.1


@dataclass
class _Heard:
    message: Traffic
    drafted: format.Expect | None = None


async def update(draft: Transcript, launcher: Launcher, timeout: float) -> None:
    """Rewrite the draft with every message that the server sent, and check that it then passes."""
    updater = _Updater(replace(draft, steps=_with_waits(draft)), launcher, timeout)
    await updater.run()
    generalizer = Generalizer()
    bound = dict(updater.variables.values)
    del bound["$"]
    for name in PLACES:
        generalizer.add_place(bound.pop(name), f"${{{name}}}")
    generalizer.adopt(bound)
    for name, content in (draft.header.files | draft.header.sessions).items():
        generalizer.keep_stored(name, encode_json(content).decode())
    preamble = "".join(f"{text}\n" for text in draft.preamble).encode()
    steps = encode_lines(_line(item, generalizer) for item in updater.log)
    try:
        replace_file(draft.path, preamble + steps)
    except OSError as error:
        raise TranscriptError(draft.path, None, f"{error.strerror}.") from None
    await Runner(load_transcript(draft.path), launcher, timeout).run()


class _Updater(Runner):
    def __init__(self, draft: Transcript, launcher: Launcher, timeout: float) -> None:
        super().__init__(draft, launcher, timeout)
        self.log: list[Step | _Heard] = []
        self._has_waited = False

    def make_inbox(self, server: ServerProcess) -> Inbox:
        self._listener = _Listener(server, self.variables, self.log)
        return self._listener

    async def take(self, step: Step) -> None:
        is_wait = isinstance(step, format.Expect | format.Reached)
        while self._has_waited and not is_wait:
            heard = len(self.log)
            await anyio.sleep(_QUIET_SECONDS)
            self._has_waited = len(self.log) > heard
        self._has_waited = is_wait
        await super().take(step)
        if not isinstance(step, format.Expect):
            self.log.append(step)
        if isinstance(step, format.Restart):  # From here on, a run hears only the new server.
            self._listener.is_replaced = True


class _Listener(Inbox):
    def __init__(
        self, server: ServerProcess, variables: Variables, log: list[Step | _Heard]
    ) -> None:
        super().__init__(server, variables, ())
        self.is_replaced = False
        self._log = log
        self._unclaimed: list[_Heard] = []

    def add(self, message: Traffic) -> None:
        if self.is_replaced:
            return
        last = self._log[-1] if self._log else None
        source = ordering.delta_source(message)
        if isinstance(last, _Heard) and source and source == ordering.delta_source(last.message):
            deltas = (ordering.delta_holder(each)["delta"] for each in (last.message, message))
            last.message = ordering.with_delta(message, "".join(deltas))
        else:
            self._unclaimed.append(_Heard(message))
            self._log.append(self._unclaimed[-1])

    async def expect(self, step: format.Expect) -> None:
        while True:
            for index, heard in enumerate(self._unclaimed):
                pattern = for_any_order(step.expect, heard.message)
                if not self._variables.match(pattern, heard.message):
                    self._unclaimed.pop(index).drafted = step
                    return
            await self._server.more()

    def leftovers(self) -> list[Traffic]:
        return [heard.message for heard in reversed(self._unclaimed)]


def _with_waits(draft: Transcript) -> list[tuple[int, Step]]:
    """Wait at once for each answer that no line waits for, and end with the server's exit."""
    awaited = [step.expect for _, step in draft.steps if isinstance(step, format.Expect)]
    awaited_ids = [ordering.dig(each, "id") for each in awaited if not ordering.dig(each, "method")]
    steps: list[tuple[int, Step]] = []
    for line, step in draft.steps:
        steps.append((line, step))
        request = step.send if isinstance(step, format.Send) else None
        id = ordering.dig(request, "id") if ordering.dig(request, "method") else None
        if id is not None and id not in awaited_ids:
            steps.append((line, format.Expect(expect={"id": id})))
    last_line = steps[-1][0]
    ends = [
        step for _, step in steps if isinstance(step, format.Close | format.Exit | format.Restart)
    ]
    if not ends or isinstance(ends[-1], format.Restart):
        steps.append((last_line, format.Close(close=True)))
    if not ends or not isinstance(ends[-1], format.Exit):
        steps.append((last_line, format.Exit(exit=0)))
    return steps


def _line(item: Step | _Heard, generalizer: Generalizer) -> JsonObject:
    if not isinstance(item, _Heard):
        line = as_written(item)
    elif item.drafted:
        line = as_written(item.drafted)
        line["expect"] = _overlaid(generalizer.expected(item.message), line["expect"])
    else:
        line = {"expect": generalizer.expected(item.message)}
    return dict(sorted(line.items(), key=lambda field: field[0] == "note"))


def _overlaid(heard: Any, drafted: Any) -> Any:
    if operator_of(heard) or operator_of(drafted):
        return drafted
    if isinstance(heard, dict) and isinstance(drafted, dict):
        return heard | {key: _overlaid(heard.get(key), item) for key, item in drafted.items()}
    if isinstance(heard, list) and isinstance(drafted, list) and len(heard) == len(drafted):
        return list(map(_overlaid, heard, drafted))
    return drafted
