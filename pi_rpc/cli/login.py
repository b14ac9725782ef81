"""`pi-rpc login` and `pi-rpc logout`. A key is never an argument, which others could see."""

import getpass
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.session_setup import directory_for, factory_for
from pi_rpc.cli.terminal import complain, plain, print_json, print_table, read_line
from pi_rpc.providers.auth.logins import Logins
from pi_rpc.providers.auth.oauth_redirect import Redirect
from pi_rpc.session.mcp_logins import LoginsWithServers
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.auth import AuthResult, AuthStatus, SignInUrl
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.workspace.threads import run_in_daemon_thread

OR_SIGN_IN = ", or Enter to continue with ChatGPT"
WRONG_ADDRESS = "That is not where this sign-in ended. Copy the whole address."
_MAX_PIPED_BYTES = 64 * 1024
_METHODS = {"apiKey": "API key", "browser": "browser"}
_SOURCES = {
    None: "",
    "signIn": "signed in",
    "storedKey": "stored key",
    "configuration": "models.json or an extension",
    "environment": "environment",
    "cloud": "cloud account",
}


def log_in(arguments: Arguments) -> int:
    logins, usual = _load(arguments)
    if arguments.list_logins or arguments.json:
        _print_statuses(logins.statuses(), as_json=arguments.json)
        return 0
    status = logins.status(arguments.login_provider or _choose(logins.statuses(), usual))
    if arguments.browser and "browser" not in status.methods:
        raise InvalidParamsError("--browser", f"{status.provider} takes only an API key.")
    wants_key = "apiKey" in status.methods and not arguments.browser
    if wants_key and (key := _read_key(status)) is not None:
        return _report(lambda: logins.save_key(status.provider, key))
    return _report(lambda: _sign_in(logins, status.provider))


def log_out(arguments: Arguments) -> int:
    logins, _ = _load(arguments)
    if provider := arguments.login_provider:
        return _report(lambda: logins.log_out(provider))
    stored = [each.provider for each in logins.statuses() if each.can_log_out]
    raise InvalidParamsError("PROVIDER", f"is needed. Logged in: {', '.join(stored) or 'none'}.")


def open_in_browser(url: str) -> None:
    """Opens the address if there is a desktop. A browser in the terminal would take its input."""
    import threading
    import webbrowser

    if sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        threading.Thread(target=webbrowser.open, args=[url], name="browser", daemon=True).start()


def _load(arguments: Arguments) -> tuple[Logins, str | None]:
    """Returns the logins, with extensions' providers and MCP servers, and the default provider."""
    with factory_for(arguments) as factory:
        services = anyio.run(factory.create_services, directory_for(arguments))
    logins = LoginsWithServers(services.model_runtime, services.mcp.configured)
    return logins, factory.provider or services.settings.default_provider


def _report(work: Callable[[], Awaitable[AuthResult]]) -> int:
    print(plain(anyio.run(work).message))
    return 0


def _print_statuses(statuses: list[AuthStatus], *, as_json: bool) -> None:
    if as_json:
        print_json({"providers": [each.to_json() for each in statuses]})
        return
    rows = [
        [
            each.provider,
            each.name,
            " or ".join(map(_METHODS.__getitem__, each.methods)),
            " as ".join(filter(None, [_SOURCES[each.source], each.source and each.account])),
        ]
        for each in statuses
    ]
    print_table(["provider", "name", "login", "credentials"], rows)


def _choose(statuses: list[AuthStatus], usual: str | None) -> str:
    if not sys.stdin.isatty():
        raise InvalidParamsError("PROVIDER", "is needed. `pi-rpc login --list` lists them.")
    _print_statuses(statuses, as_json=False)
    usual = usual if any(each.provider == usual for each in statuses) else None
    with suppress(EOFError):
        if chosen := input(plain(f"\nProvider [{usual}]: " if usual else "\nProvider: ")).strip():
            return chosen
        if usual:
            return usual
    raise InvalidParamsError("PROVIDER", "none was chosen.")


def _read_key(status: AuthStatus) -> str | None:
    """Returns the key, or `None` if the user would rather sign in."""
    if not sys.stdin.isatty():
        return sys.stdin.buffer.read(_MAX_PIPED_BYTES).decode("utf-8-sig", "replace")
    can_sign_in = "browser" in status.methods
    instead = OR_SIGN_IN if can_sign_in else ""
    try:
        key = getpass.getpass(plain(f"API key for {status.name} (not shown){instead}: "))
    except EOFError:
        return ""
    return None if can_sign_in and not key.strip() else key


async def _sign_in(logins: Logins, provider: str) -> AuthResult:
    redirect = Redirect()
    async with background_tasks() as tasks:

        def show(page: SignInUrl) -> None:
            print(f"{page.message}\n\n{page.url}\n", flush=True)
            if sys.stdin.isatty():
                open_in_browser(page.url)
            tasks.start_soon(_take_pasted_addresses, redirect)

        return await logins.sign_in(provider, redirect, show)


async def _take_pasted_addresses(redirect: Redirect) -> None:
    with suppress(OSError):  # With no input, the browser can still come back.
        while line := await run_in_daemon_thread(read_line):
            try:
                if line.strip():
                    redirect.paste(line.decode(errors="replace"))
                    return
            except InvalidParamsError:
                complain(WRONG_ADDRESS)
