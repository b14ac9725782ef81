"""Spawns the chat's server, and reads the user's lines from a terminal or a pipe."""

import shlex
import signal
import sys

import anyio

from pi_rpc.cli.arguments import Arguments, server_argv
from pi_rpc.cli.chat.commands import Chat
from pi_rpc.cli.chat.screen import Screen
from pi_rpc.cli.session_setup import directory_for, open_session
from pi_rpc.cli.terminal import complain, plain, read_line
from pi_rpc.client import ServerExitedError, spawn
from pi_rpc.types.abort import background_tasks
from pi_rpc.workspace.threads import run_in_daemon_thread

_NOT_AGAIN = (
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
    async with spawn(*server_argv(arguments), on_stderr=_pass_on) as client:
        chat = Chat(client, screen)
        try:
            await (_interactive if interactive else _piped)(chat, arguments)
        except ServerExitedError:
            complain("The server has exited.")
            screen.failed = True
    if (
        (state := chat.state)
        and state.session_file
        and await anyio.Path(state.session_file).exists()
    ):
        complain(f"To go on later: {_resume_command(arguments, state.session_id)}")
    return 1 if screen.failed else 0


def _resume_command(arguments: Arguments, session_id: str) -> str:
    """Returns a command with this chat's flags, which may say where the session is stored."""
    flags = [flag for flag in server_argv(arguments) if flag.partition("=")[0] not in _NOT_AGAIN]
    return shlex.join(["pi-rpc", "chat", "--session", session_id, *flags])


async def _interactive(chat: Chat, arguments: Arguments) -> None:
    from pi_rpc.cli.chat.input_line import InputLine  # A pipe needs no prompt_toolkit.

    await InputLine(chat).run(arguments)
    chat.screen.failed = False  # The user has seen every failure, and went on.


async def _piped(chat: Chat, arguments: Arguments) -> None:
    """Each line is a turn, and waits for the one before."""
    async with background_tasks() as tasks:
        tasks.start_soon(_stop_turns_on_interrupt, chat, tasks.cancel_scope)
        chat.greet(await open_session(chat.client, arguments))
        while line := await run_in_daemon_thread(read_line):
            if not await chat.handle(line.decode("utf-8-sig", "replace"), unattended=True):
                return
            await chat.client.wait_for_idle()


async def _stop_turns_on_interrupt(chat: Chat, reading: anyio.CancelScope) -> None:
    with anyio.open_signal_receiver(signal.SIGINT) as signals:
        async for _ in signals:
            is_leaving = chat.screen.phase == "idle"
            if is_leaving:
                reading.cancel()
            chat.screen.hand_back(await chat.client.abort(keep_queue=is_leaving))


def _pass_on(text: str) -> None:
    print(plain(text), end="", file=sys.stderr)
