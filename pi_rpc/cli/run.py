"""`pi-rpc run TEXT`: one prompt, through a real server."""

import signal
import sys
from contextlib import suppress

import anyio

from pi_rpc.cli.arguments import Arguments, server_argv
from pi_rpc.cli.terminal import complain, one_line, plain, print_json
from pi_rpc.client import Client, Event, spawn
from pi_rpc.types.errors import AbortedError, MissingSessionCwdError
from pi_rpc.types.jsonio import without_surrogates
from pi_rpc.types.state import PromptResult
from pi_rpc.types.tasks import background_tasks
from pi_rpc.workspace.locations import absolute

_STATUS = {"completed": 0, None: 0, "error": 1, "aborted": 130, "cleared": 130}


def main(arguments: Arguments) -> int:
    words = (
        sys.stdin.buffer.read().decode("utf-8", "replace") if w == "-" else w
        for w in arguments.text
    )
    result = anyio.run(_run, arguments, " ".join(words))
    if result.text and not arguments.json and not sys.stdout.isatty():
        sys.stdout.buffer.write(without_surrogates(result.text).encode() + b"\n")
    if result.error:
        complain(result.error.message)
    return _STATUS[result.outcome]


async def _run(arguments: Arguments, text: str) -> PromptResult:
    async with spawn(*server_argv(arguments)) as client, background_tasks() as tasks:
        tasks.start_soon(_abort_on_interrupt, client)
        client.subscribe(_print_json if arguments.json else _narrate)
        try:
            state = await client.state()
        except MissingSessionCwdError as missing:
            if arguments.cwd is None:
                raise
            state = (await client.resume(missing.session_file, cwd=absolute(arguments.cwd))).state
        if state.model_fallback_message:
            complain(state.model_fallback_message)
        with suppress(AbortedError):
            return await client.prompt(text, wait=True)
        return PromptResult(disposition="started", outcome="aborted")


async def _abort_on_interrupt(client: Client) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async for _ in signals:
            await client.abort()


def _print_json(event: Event) -> None:
    with suppress(BrokenPipeError):
        print_json(event.raw)


def _narrate(envelope: Event) -> None:
    """A terminal gets the replies as they come; a pipe gets the last one, at the end."""
    event = envelope.event
    if event.type == "message_update" and sys.stdout.isatty():
        piece = event.assistant_message_event
        if piece["type"] == "text_delta":
            print(plain(piece["delta"]), end="", flush=True)
        elif piece["type"] == "text_end":
            print()
    elif event.type == "tool_execution_start":
        print(f"> {one_line(event.title)}", file=sys.stderr)
    elif event.type == "auto_retry_start":
        complain(f"{event.error_message} Trying again in {event.delay_ms / 1000:g} s.")
    elif event.type == "compaction_start":
        complain("Compacting the context.")
    elif event.type == "diagnostic" or event.type == "notice":
        complain(event.message)
    elif event.type == "extension_error":
        complain(f"{event.extension_path} failed in {event.event}: {event.error}")
