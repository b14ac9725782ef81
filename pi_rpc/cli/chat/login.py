"""Asks for an API key, or leads through a sign-in, for the chat's /login."""

from collections.abc import Awaitable, Callable

from pi_rpc.cli.chat.screen import Screen
from pi_rpc.cli.login import open_in_browser
from pi_rpc.client import Client
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.auth import SignInUrl
from pi_rpc.types.errors import InvalidParamsError, PiRpcError

_Ask = Callable[[str], Awaitable[str | None]]
_UNCHANGED = "Nothing was stored."


def holds_key(line: str) -> bool:
    """Tells whether a line may hold a key, and so must be neither shown nor kept."""
    words = line.split()
    return words[:1] == ["/login"] and len(words) > 1


async def log_in(client: Client, screen: Screen, provider: str, ask_hidden: _Ask) -> str:
    """Returns what to tell the user."""
    status = next((each for each in await client.list_auth() if each.provider == provider), None)
    if status and "apiKey" in status.methods:
        can_sign_in = "browser" in status.methods
        instead = ", or Enter to continue with ChatGPT" if can_sign_in else ""
        typed = await ask_hidden(f"API key for {provider}{instead}")
        if typed is None or not (typed.strip() or can_sign_in):
            return _UNCHANGED
        if key := typed.strip():
            return (await client.login(provider, key)).message
    return await _sign_in(client, screen, provider, ask_hidden)  # It explains an unknown name.


async def _sign_in(client: Client, screen: Screen, provider: str, ask_hidden: _Ask) -> str:
    async def take_pasted_addresses() -> None:
        while (line := await ask_hidden("Waiting. Paste the address, or Ctrl+C")) is not None:
            try:
                await client.finish_sign_in(provider, line)
            except InvalidParamsError:
                screen.say("That is not where this sign-in ended. Copy the whole address.")
                continue
            except PiRpcError:
                pass  # The sign-in itself reports how it ended.
            return
        tasks.cancel_scope.cancel()

    def show(page: SignInUrl) -> None:
        screen.say(f"{page.message}\n\n{page.url}\n")
        open_in_browser(page.url)
        tasks.start_soon(take_pasted_addresses)

    async with background_tasks() as tasks:
        return (await client.sign_in(provider, show)).message
    return _UNCHANGED
