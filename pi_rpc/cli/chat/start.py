"""Spawns the chat's server, and reads the user's lines from a terminal or a pipe."""

import shlex
import signal
import sys
from contextlib import closing, suppress

import anyio

from pi_rpc.cli.arguments import Arguments, server_argv
from pi_rpc.cli.chat.activity import ActivityView
from pi_rpc.cli.chat.chat import Chat, User
from pi_rpc.cli.chat.commands import handle
from pi_rpc.cli.chat.questions import Questions
from pi_rpc.cli.chat.screen import Screen
from pi_rpc.cli.session_setup import directory_for, open_session
from pi_rpc.cli.terminal import STOPPED_BY, complain, print_stderr, read_line
from pi_rpc.client import Client, Event, ServerExitedError, spawn
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.collector import freeze_for_good
from pi_rpc.types.state import QueueItem
from pi_rpc.workspace.threads import run_in_daemon_thread

_LEFT_OUT_OF_A_RESUME = (
    "--session",
    "--session-id",
    "--fork",
    "--api-key",
    "--continue",
    "--name",
    "--record",
    "--model",
    "--provider",
    "--thinking",
)


def main(arguments: Arguments) -> int:
    directory_for(arguments)  # Or the server would complain of a bad one as well.
    return anyio.run(_chat, arguments)


async def _chat(arguments: Arguments) -> int:
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    screen = Screen(interactive=interactive)
    activity = ActivityView(screen)
    async with spawn(*server_argv(arguments), on_stderr=print_stderr) as client:
        try:
            converse = _interactive if interactive else _piped
            status = await converse(client, screen, activity, arguments)
        except ServerExitedError:
            complain("The server has exited.")
            status = 1
    if (
        (state := activity.state)
        and state.session_file
        and await anyio.Path(state.session_file).exists()
    ):
        with suppress(OSError):  # The terminal may be gone.
            complain(f"To go on later: {_resume_command(arguments, state.session_id)}")
    return status


def _resume_command(arguments: Arguments, session_id: str) -> str:
    """Returns a command with this chat's flags, which may say where the session is stored."""
    flags = [
        flag
        for flag in server_argv(arguments)
        if flag.partition("=")[0] not in _LEFT_OUT_OF_A_RESUME
    ]
    return shlex.join(["pi-rpc", "chat", "--session", session_id, *flags])


async def _interactive(
    client: Client, screen: Screen, activity: ActivityView, arguments: Arguments
) -> int:
    # A pipe needs no prompt_toolkit.
    from pi_rpc.cli.chat.completion import Completer
    from pi_rpc.cli.chat.draft import InputDraft
    from pi_rpc.cli.chat.input_history import history_for
    from pi_rpc.cli.chat.input_line import InputLine

    freeze_for_good()  # Each full collection would search the imports, and hold up the keys.
    with closing(history_for(arguments)) as history:
        if history.recover_unsent():
            screen.tell(
                "A chat was killed with text unsent. The up arrow brings it back.", "yellow"
            )
        questions = Questions(screen, activity)
        user = User(InputDraft(screen, questions, history, Completer(client)), questions)
        chat = Chat(client, screen, activity, user, saves=not arguments.scripted_model)
        async with background_tasks() as tasks:
            line = InputLine(chat, user, tasks)
            await line.run(arguments)
    # A failed line leaves the status at 0, since the user saw it and went on.
    return STOPPED_BY + line.ended_by if line.ended_by else 0


async def _piped(
    client: Client, screen: Screen, activity: ActivityView, arguments: Arguments
) -> int:
    """Sends each line of a pipe as a turn, once the turn before it has ended."""
    chat, said = Chat(client, screen, activity, None, saves=False), set[str]()

    def say_undelivered(items: list[QueueItem] | None) -> None:
        for item in (item for item in items or () if item.id not in said):
            said.add(item.id)  # An abort's answer and the end of its run name the same items.
            screen.say(f"Not sent: {item.text}")

    def on_event(envelope: Event) -> None:
        event = envelope.event
        if event.type == "agent_settled" or event.type == "session_shutdown":
            say_undelivered(event.cleared if chat.transcript.is_shown(envelope) else None)

    async def stop_turns_on_interrupt() -> None:
        with anyio.open_signal_receiver(signal.SIGINT) as signals:
            async for _ in signals:
                is_leaving = activity.phase == "idle"
                if is_leaving:
                    tasks.cancel_scope.cancel()
                say_undelivered(await client.abort(keep_queue=is_leaving))

    client.subscribe(on_event)
    async with background_tasks() as tasks:
        tasks.start_soon(stop_turns_on_interrupt)
        await chat.enter(await open_session(client, arguments))
        while line := await run_in_daemon_thread(read_line):
            if not await handle(chat, line.decode("utf-8-sig", "replace")):
                break
            await client.wait_for_idle()
    return 1 if screen.failed else 0
