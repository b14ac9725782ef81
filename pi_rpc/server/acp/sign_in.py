"""Offers an ACP client a way to sign in, which is always the command `pi-rpc login`."""

from contextlib import aclosing
from pathlib import Path

from pi_rpc.launch import python_command
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.server.acp.acp_params import AcpCapabilities
from pi_rpc.types.errors import NoModelError
from pi_rpc.types.jsonio import JsonObject

METHOD_ID = "login"

_NAME = "Log in to a provider"
_NO_CREDENTIALS = (
    "No model has credentials. Run `pi-rpc login` in a terminal, or start the editor with "
    "ANTHROPIC_API_KEY or another provider's key set. Then try again."
)


def auth_methods(client: AcpCapabilities, agent_dir: Path) -> list[JsonObject]:
    """Returns the one method. ACP allows a `terminal` one only for a client that can run it."""
    if not client.auth.terminal:
        advice = "Run `pi-rpc login` in a terminal first"
        return [{"id": METHOD_ID, "name": _NAME, "description": advice}]
    # The schema appends `args` to the agent's command, and the registry puts them in place of its
    # flags. The older form in `_meta` is a whole command. Each must store the key where we look.
    args = [f"--agent-dir={agent_dir}", "login"]
    program, *options = python_command("pi_rpc")
    older = {"command": program, "args": [*options, *args], "label": "pi-rpc login"}
    return [
        {
            "type": "terminal",
            "id": METHOD_ID,
            "name": _NAME,
            "description": "Store an API key, or sign in with a browser",
            "args": args,
            "_meta": {"terminal-auth": older},
        }
    ]


async def require_credentials(factory: SessionFactory, cwd: Path) -> None:
    """Raises `NoModelError` if a session in this directory could use no model at all."""
    runtime = factory.get_model_runtime()
    runtime.credentials.refresh()
    if runtime.available():
        return
    # An extension may bring a provider, and only loading it tells.
    async with aclosing(await factory.create_services(cwd)) as services:
        if not services.model_runtime.available():
            raise NoModelError(_NO_CREDENTIALS)
