"""`pi-rpc doctor` shows what a session here would use. It asks no model and prints no key."""

import os
import platform
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import anyio

from pi_rpc import __version__
from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.session_setup import directory_for, factory_for, startup_for
from pi_rpc.cli.terminal import plain
from pi_rpc.runtime.create import create_agent_session_runtime
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.targets import Targets
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.runs.limit_choice import choose_limits
from pi_rpc.session.starting_model import Choice, starting_model
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.errors import AuthRequiredError, InvalidParamsError, NoModelError
from pi_rpc.types.limits import checked_limits

_FILES = ("settings.json", "models.json", "auth.json", "mcp.json", "trust.json")
_VARIABLES = ("ANTHROPIC_BASE_URL", "MODEL_ID")


def main(arguments: Arguments) -> int:
    cwd, resumed = directory_for(arguments), startup_for(arguments).session
    with factory_for(arguments) as factory:
        return anyio.run(_examine, factory, cwd, resumed)


async def _examine(factory: SessionFactory, cwd: Path, resumed: str | None) -> int:
    if resumed:
        await Targets(factory, cwd).find(resumed)
    manager = SessionManager.in_memory(cwd)
    async with create_agent_session_runtime(factory, session_manager=manager) as runtime:
        session = runtime.session
        await session.services.mcp.wait_for_tools()
        for heading, finding in _findings(session, factory).items():
            print(plain(f"{heading + ':':<18}{finding or 'none'}"))
        obstacle = _obstacle(session, factory)
        problems = [(each.severity, each.message) for each in session.state().diagnostics]
    model = session.model
    if model and not session.services.model_runtime.find(model.provider, model.id):
        guess = f"`pi-rpc models` does not list {model.key}, so its limits are guessed."
        problems.append(("warning", guess))
    print()
    for severity, message in problems:
        print(plain(f"{severity}: {message}"))
    print(plain(f"Not ready. {obstacle}" if obstacle else "Ready. The key itself was not tried."))
    return 1 if obstacle else 0


def _findings(session: AgentSession, factory: SessionFactory) -> dict[str, object]:
    home, model, resources = factory.home, session.model, session.services.resources
    runtime = session.services.model_runtime
    variables = [*sorted(runtime.secret_variables), *_VARIABLES]
    source = model and runtime.credentials.source(
        model.provider, runtime.providers.get(model.provider)
    )
    sandbox = session.workspace.sandbox.state
    return {
        "version": f"pi-rpc {__version__}, Python {platform.python_version()}",
        "directory": session.cwd,
        "agent directory": home,
        "files there": ", ".join(name for name in _FILES if (home / name).exists()),
        "variables set": ", ".join(name for name in variables if os.environ.get(name)),
        "sessions": factory.session_folder(session.cwd),
        "model": model and f"{model.key}, thinking {session.thinking_level}",
        "limits": model and f"window {model.context_window:,}, output {model.max_tokens:,} tokens",
        "endpoint": model and _host(runtime.address_of(model)),
        "credentials": source and source.origin,
        "tools": ", ".join(session.active_tools),
        "sandbox": " ".join(
            [f"{sandbox.mode}, mechanism {sandbox.mechanism}.", *(sandbox.gaps or ())]
        ),
        "context files": ", ".join(str(file.path) for file in resources.context_files),
        "skills": ", ".join(skill.name for skill in resources.skills),
        "extensions": ", ".join(session.services.extensions.sources),
        "templates": ", ".join(template.name for template in resources.templates),
    }


def _obstacle(session: AgentSession, factory: SessionFactory) -> str | None:
    """Returns the message of the error that a prompt would get, if there is one."""
    runtime, settings = session.services.model_runtime, session.services.settings_manager
    choice = starting_model(runtime, settings, factory)
    if choice.model != session.model:  # An extension has chosen.
        choice = Choice(session.model)
    try:
        model = choice.require_usable(runtime)
        choose_limits(session.services, model, checked_limits(factory.limits))
    except (AuthRequiredError, InvalidParamsError, NoModelError) as error:
        return error.message
    return None


def _host(url: str) -> str:
    """Returns only the scheme and the host, since the other parts can hold a password or key."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme and parts.netloc:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    return "not an address"
