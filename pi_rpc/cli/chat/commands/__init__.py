"""Handles a line of the chat: a prompt, a shell command, or one of the chat's own commands."""

from pi_rpc.cli.chat.chat import Chat
from pi_rpc.cli.chat.commands import attempts, branches, login, running, sessions, settings, showing
from pi_rpc.cli.chat.commands.command import SlashCommand
from pi_rpc.cli.chat.screen import as_drawn
from pi_rpc.cli.terminal import complain
from pi_rpc.client import Client, ServerExitedError
from pi_rpc.types.errors import InvalidParamsError, PiRpcError

_KEYS = [
    ("@PATH", "attach a file or an image; @PATH:3-7 attaches those lines"),
    ("!COMMAND", "run a command, and show the model its output; !!COMMAND does not show it"),
    ("Enter", "send; during a run, steer it"),
    ("Alt+Enter", "start a new line, as Ctrl+J does"),
    ("Ctrl+C", "stop the run; when idle, clear the line"),
    ("Ctrl+O", "unfold the last folded thing, and then the one before"),
    ("Ctrl+S", "set the line aside, or bring it back"),
    ("Ctrl+R", "search earlier input"),
]


async def _help(chat: Chat, _: str) -> None:
    """show this"""
    chat.screen.table([*(await described_commands(chat.client)).items(), *_KEYS])


async def _exit(chat: Chat, _: str) -> None:
    """leave, as exit, quit and Ctrl+D do"""
    raise EOFError


COMMANDS = {
    **settings.COMMANDS,
    **login.COMMANDS,
    **running.COMMANDS,
    **attempts.COMMANDS,
    **showing.COMMANDS,
    **branches.COMMANDS,
    **sessions.COMMANDS,
    "/help": SlashCommand(_help),
    "/exit": SlashCommand(_exit),
}


async def handle(chat: Chat, line: str) -> bool:
    """Acts on one line, and returns whether the chat goes on.

    A piped chat ends at a failed switch, since its next lines are meant for elsewhere.
    """
    line = "/exit" if line.strip() in ("exit", "quit", "/quit") else line.strip()
    if not line:
        return True
    name = line.split()[0]
    command = COMMANDS.get(name)
    try:
        if command:
            await command.run(chat, line.removeprefix(name).strip())
        elif line.startswith("!"):
            await _shell(chat, line)
        else:
            await _prompt(chat, line)
    except EOFError:
        return False
    except ServerExitedError:
        raise
    except PiRpcError as error:
        chat.screen.fail(error.message)
        if command and command.switches and not chat.user:
            complain(f"{name} failed, so the lines after it were not sent.")
            return False
    return True


async def described_commands(client: Client) -> dict[str, str]:
    own = {name: command.help for name, command in COMMANDS.items()}
    theirs = {f"/{each.name}": each.description for each in await client.list_commands()}
    return own | {name: about for name, about in theirs.items() if name not in own}


async def _prompt(chat: Chat, text: str) -> None:
    word = text.split()[0]
    is_command = word.startswith("/") and word[1:].replace("-", "").replace(":", "").isalnum()
    if is_command and word not in await described_commands(chat.client):
        raise InvalidParamsError(word, "there is no such command. /help lists them.")
    await chat.send(
        text,
        lambda attachments, images: chat.client.prompt(
            text, attachments=attachments, images=images, streaming_behavior="steer"
        ),
    )


async def _shell(chat: Chat, line: str) -> None:
    say = chat.screen.say
    say(line, "bold cyan")
    result = await chat.client.bash(line.lstrip("!"), exclude_from_context=line.startswith("!!"))
    if result.output:
        say(as_drawn(result.output).removesuffix("\n"))
    if result.cancelled or result.exit_code:
        say("Stopped." if result.cancelled else f"Exit code {result.exit_code}.", "red")
