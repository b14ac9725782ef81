"""Follows one prompt through a real server for `pi-rpc run`, and prints what came of it."""

import json
import os
import shlex
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio

from pi_rpc.cli import piped_input
from pi_rpc.cli.arguments import Arguments, server_argv
from pi_rpc.cli.session_setup import open_session
from pi_rpc.cli.terminal import (
    COMPLAINT,
    STOPPED_BY,
    complain,
    one_line,
    plain,
    print_json,
    print_stderr,
)
from pi_rpc.client import Client, Event, ServerExitedError, spawn
from pi_rpc.types.abort import AbortSignal, background_tasks
from pi_rpc.types.errors import InvalidParamsError, PiRpcError, failure_kind
from pi_rpc.types.jsonio import JsonObject, JsonSchema
from pi_rpc.types.messages import ANSWER_CUT_OFF, AssistantMessageEvent, text_of
from pi_rpc.types.permission_rules import RefusedCall
from pi_rpc.types.plan import describe_plan


class PromptRun:
    """Sends one prompt. A terminal gets each reply as it comes, and a pipe only the last."""

    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._streams = sys.stdout.isatty() and not (arguments.json or arguments.output_schema)
        self._input = piped_input.PipedInput()
        self._result: JsonObject = {}
        """This is the result of the prompt, brought up to date by each run that follows from it."""
        self._refused: list[RefusedCall] = []
        self._last_event: Event | None = None
        self._beside: set[str] = set()
        """These are the ids of the child agents and attempts, whose runs are not the prompt's."""
        self._was_cut_off = False
        self._is_running = False
        self._server_complained = False
        self._failure_was_said = False
        self._in_mid_line = False
        self._stopping = AbortSignal()
        self.stopped_by: signal.Signals | None = None

    async def send(self, text: str, schema: JsonSchema | None) -> None:
        """Returns once the run has ended. After a signal, the server first stores its work."""
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            server = spawn(*server_argv(self._arguments), on_stderr=self._pass_on)
            async with background_tasks() as tasks, server as client:
                tasks.start_soon(self._stop_on, signals, client)
                client.subscribe(self._show)
                with self._stopping.scope():
                    await open_session(client, self._arguments)
                    await self._ask(client, text, schema)

    def note_failure(self, error: PiRpcError) -> None:
        if not self.stopped_by:
            has_exited = isinstance(error, ServerExitedError)
            self._fail("internal" if has_exited else failure_kind(error), error.message)
            self._failure_was_said = has_exited and self._server_complained

    def conclude(self) -> int:
        """Prints the answer or the result, and what went wrong. Returns the exit status."""
        if self.stopped_by == signal.SIGPIPE:
            raise BrokenPipeError
        result, status = self._result, self._settle()
        if self._arguments.json:
            self._print_result(status)
        else:
            self._print_answer()
        self._input.report_unread()
        for call in self._refused:
            flags = " ".join(f"--allow {shlex.quote(rule)}" for rule in call.rules or ())
            advice = f" To allow it, pass {flags}" if flags else ""
            complain(one_line(f"Refused: {call.title}. {call.reason}{advice}"))
        if "error" in result and not self._failure_was_said:
            complain(result["error"]["message"])
        return status

    async def _ask(self, client: Client, text: str, schema: JsonSchema | None) -> None:
        if self._arguments.retry:
            result = await client.retry(wait=True)
        else:
            text = await self._with_piped_input(text)
            result = await client.prompt(text, output_schema=schema, wait=True)
        self._result = {"disposition": result.disposition} | self._result
        await client.wait_for_idle()  # An extension's command may have started a run.

    async def _with_piped_input(self, text: str) -> str:
        if "-" not in self._arguments.text:
            with anyio.move_on_after(self._arguments.max_time) as waiting:
                piped = await self._input.read()
            if waiting.cancelled_caught:
                raise InvalidParamsError("--max-time", "passed before standard input had ended.")
            text = "\n\n".join(filter(str.strip, (text, piped)))
        if not text.strip():
            raise InvalidParamsError("TEXT", "the prompt is empty.")
        return text

    def _settle(self) -> int:
        """Gives the result its last outcome, and returns the exit status."""
        result = self._result
        if self.stopped_by:
            result |= {"outcome": "aborted", "aborted": True}
        elif self._was_cut_off and result.get("outcome") == "completed":
            self._fail("cut_off", ANSWER_CUT_OFF)
        return {"error": 1, "aborted": STOPPED_BY + (self.stopped_by or signal.SIGINT)}.get(
            result.get("outcome", ""), 0
        )

    def _fail(self, kind: str, message: str) -> None:
        self._result |= {"outcome": "error", "error": {"kind": kind, "message": message}}

    def _print_answer(self) -> None:
        result = self._result
        if self.stopped_by:
            return
        if "output" in result and sys.stdout.isatty():
            print(plain(json.dumps(result["output"], ensure_ascii=False, indent=2)))
        elif "output" in result:
            print_json(result["output"])
        elif result.get("text") and not (self._streams or self._arguments.output_schema):
            print(plain(result["text"]))

    def _print_result(self, status: int) -> None:
        """Prints the last line. It has an event's keys too, so that one reader serves all lines."""
        last = self._last_event
        place = {"sessionId": last.session_id, "seq": last.seq + 1} if last else {"seq": 1}
        line = {"type": "result", "exitStatus": status, "outcome": "completed", **self._result}
        print_json(line | place | {"event": {"type": "result"}})

    def _pass_on(self, text: str) -> None:
        self._server_complained |= text.startswith(COMPLAINT)
        print_stderr(text)

    async def _stop_on(self, signals: AsyncIterator[signal.Signals], client: Client) -> None:
        async for cause in signals:
            if cause == signal.SIGTERM and self._is_running and not self.stopped_by:
                # To cancel would be the user's abort. This leaves the run for `--retry`.
                self.stopped_by = cause
                with suppress(ProcessLookupError):
                    os.kill(client.pid, cause)
            else:
                self._stop(cause)

    def _stop(self, cause: signal.Signals) -> None:
        self.stopped_by = cause
        self._stopping.abort()

    def _show(self, event: Event) -> None:
        if event.event.type == "session_open":
            self._beside.add(event.session_id)
        if not (is_beside := event.session_id in self._beside):
            self._keep_track(event)
        try:
            if self._arguments.json:
                print_json(event.raw)
            elif is_beside:
                self._narrate_beside(event)
            else:
                self._narrate(event)
        except BrokenPipeError:
            self._stop(signal.SIGPIPE)  # The agent must not go on with nobody watching.

    def _keep_track(self, envelope: Event) -> None:
        self._last_event, event = envelope, envelope.event
        self._is_running |= envelope.run_id is not None
        if event.type == "message_end" and event.message["role"] == "assistant":
            self._was_cut_off = event.message["stopReason"] == "length"
            self._result["text"] = text_of(event.message["content"])
        elif event.type == "agent_settled":
            self._refused += event.refused or ()
            self._result.pop("error", None)
            self._result |= {key: value for key, value in event.to_json().items() if key != "type"}

    def _narrate(self, envelope: Event) -> None:
        event = envelope.event
        if event.type == "message_update" and self._streams:
            self._stream(event.assistant_message_event)
        elif event.type == "message_end":
            self._end_line()  # A reply that is cut short has no `text_end`.
        elif event.type == "tool_execution_start":
            print(f"> {one_line(event.title)}", file=sys.stderr)
        elif event.type == "tool_execution_end" and event.is_error:
            last_line = text_of(event.result.content).strip().rpartition("\n")[2]
            how = "refused" if event.result.denied else "failed"
            print(f"  {event.tool_name} {how}: {one_line(last_line)[:200]}", file=sys.stderr)
        elif event.type == "plan_update":
            print(plain(describe_plan(event.plan)), file=sys.stderr)
        elif event.type == "auto_retry_start":
            complain(event.summary())
        elif event.type == "agent_settled":
            for item in (each for each in event.cleared or () if each.queue != "prompt"):
                complain(f"Not sent: {item.text}")
        elif event.type == "compaction_start":
            complain("Compacting the context.")
        elif event.type == "diagnostic" or event.type == "notice":
            complain(event.message)
        elif event.type == "extension_error":
            complain(event.summary())

    def _narrate_beside(self, envelope: Event) -> None:
        if (event := envelope.event).type == "tool_execution_start":
            print(f"  > {one_line(event.title)}", file=sys.stderr)

    def _stream(self, piece: AssistantMessageEvent) -> None:
        if piece["type"] == "text_delta":
            print(plain(piece["delta"]), end="", flush=True)
            self._in_mid_line = not piece["delta"].endswith("\n")
        elif piece["type"] == "text_end":
            self._end_line()

    def _end_line(self) -> None:
        if self._in_mid_line:
            self._in_mid_line = False
            print(flush=True)
