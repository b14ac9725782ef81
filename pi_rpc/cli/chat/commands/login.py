"""These commands store an API key or sign in, and undo that."""

from pi_rpc.cli.chat.chat import Chat, User
from pi_rpc.cli.chat.commands.command import Rows, SlashCommand, containing
from pi_rpc.cli.chat.screen import Screen
from pi_rpc.cli.login import OR_SIGN_IN, WRONG_ADDRESS, open_in_browser
from pi_rpc.client import Client
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.auth import SignInUrl
from pi_rpc.types.errors import InvalidParamsError, PiRpcError

_UNCHANGED = "Nothing was stored."


async def _login(chat: Chat, provider: str) -> None:
    """[PROVIDER] store an API key, or sign in"""
    if not provider:
        for each in [] if chat.pick("/login") else await chat.client.list_auth():
            chat.screen.say(f"{'✓' if each.authenticated else ' '} {each.provider}")
        return
    if not chat.user or len(provider.split()) != 1:
        problem = "asks for the key, and only in a terminal. `pi-rpc login` takes a pipe."
        raise InvalidParamsError("/login PROVIDER", problem)
    chat.screen.tell(await _key_or_sign_in(chat.client, chat.screen, chat.user, provider))
    if (await chat.refresh()).model_problem:
        usable = [each for each in await chat.client.list_models() if each.available]
        if usable and chat.pick("/model"):
            chat.screen.say("Now choose a model.", "bold")


async def _providers(client: Client, typed: str) -> Rows:
    statuses = await client.list_auth()
    rows = ((each.provider, each.name + " ✓" * each.authenticated) for each in statuses)
    return containing(typed, rows)


async def _logout(chat: Chat, provider: str) -> None:
    """PROVIDER remove its stored key or sign-in"""
    if not provider:
        raise InvalidParamsError("/logout", "needs a provider.")
    chat.screen.tell((await chat.client.logout(provider)).message)
    await chat.refresh()


async def _logged_in(client: Client, typed: str) -> Rows:
    stored = (each for each in await client.list_auth() if each.can_log_out)
    return containing(typed, ((each.provider, each.name) for each in stored))


async def _key_or_sign_in(client: Client, screen: Screen, user: User, provider: str) -> str:
    """Asks for a key or leads through a sign-in, and returns what to tell the user."""
    status = next((each for each in await client.list_auth() if each.provider == provider), None)
    if status and "apiKey" in status.methods:
        can_sign_in = "browser" in status.methods
        instead = OR_SIGN_IN if can_sign_in else ""
        typed = await user.ask_hidden(f"API key for {provider}{instead}")
        if typed is None or not (typed.strip() or can_sign_in):
            return _UNCHANGED
        if key := typed.strip():
            return (await client.login(provider, key)).message
    return await _sign_in(client, screen, user, provider)  # It explains an unknown name.


async def _sign_in(client: Client, screen: Screen, user: User, provider: str) -> str:
    async def take_pasted_addresses() -> None:
        waiting = "Waiting. Paste the address, or Ctrl+C"
        while (line := await user.ask_hidden(waiting)) is not None:
            try:
                await client.finish_sign_in(provider, line)
            except InvalidParamsError:
                screen.say(WRONG_ADDRESS)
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


COMMANDS = {
    "/login": SlashCommand(_login, _providers, switches=True),
    "/logout": SlashCommand(_logout, _logged_in),
}
