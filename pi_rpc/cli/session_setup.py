"""Turns the flags into a directory, a session factory, a first session and a log."""

import logging
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pi_rpc.cli.arguments import Arguments
from pi_rpc.providers.auth.secrets import ALL_SECRETS
from pi_rpc.providers.catalogue import ANTHROPIC
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.resources.loader import ResourceLoader
from pi_rpc.runtime.factory import SessionFactory, existing_directory
from pi_rpc.runtime.first_session import FirstSession, start_at, unwritten_file
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.store.layout import is_safe_id
from pi_rpc.tools.builtin import OPTIONAL_TOOL_NAMES
from pi_rpc.types.errors import (
    InvalidParamsError,
    MissingSessionCwdError,
    NotFoundError,
    SessionLockedError,
    StorageFailedError,
)
from pi_rpc.types.limits import Limits
from pi_rpc.types.models import ThinkingLevel
from pi_rpc.types.questions import Approve, AskUser
from pi_rpc.types.state import Diagnostic, Permissions, SandboxMode, SessionState
from pi_rpc.workspace.locations import absolute, make_private_dirs
from pi_rpc.workspace.redaction import redact

if TYPE_CHECKING:
    from pi_rpc.client import Client


def directory_for(arguments: Arguments) -> Path:
    try:
        return existing_directory(arguments.cwd or ".")
    except NotFoundError as error:
        if arguments.cwd:
            raise InvalidParamsError("--cwd", f"{error.data['id']} is not a directory.") from None
        raise InvalidParamsError("--cwd", "is needed, since this directory is gone.") from None


def startup_for(arguments: Arguments) -> Startup:
    cwd = directory_for(arguments)
    session = _as_meant(arguments.session)
    if arguments.session_id is not None and not is_safe_id(arguments.session_id):
        problem = "takes up to 128 letters, digits and '._-', with a letter or digit at each end."
        raise InvalidParamsError("--session-id", problem)
    first_target = None
    if arguments.session_id or arguments.fork:
        first_target = FirstSession(
            session_id=arguments.session_id,
            fork=_as_meant(arguments.fork),
            in_memory=arguments.no_session,
        ).target
    # pi's front ends hand back the path of a session that they left before it was written.
    elif arguments.mode == "rpc" and session and (path := unwritten_file(session, absolute("."))):
        first_target = partial(start_at, path)
    return Startup(
        first_target=first_target,
        cwd=cwd if arguments.cwd else None,
        session=session,
        continue_latest=arguments.continue_latest,
        in_memory=arguments.no_session,
        name=arguments.name,
    )


def _as_meant(session: str | None) -> str | None:
    """Returns a session's path as the user's shell meant it, or else the id that was given."""
    is_file = session and os.path.isfile(session)  # noqa: PTH113 - an id need not be a path.
    return str(absolute(session)) if session and is_file else session


def limits_for(arguments: Arguments) -> Limits | None:
    given = arguments.max_turns, arguments.max_cost, arguments.max_time
    return (
        Limits(max_turns=given[0], max_cost=given[1], max_seconds=given[2]) if any(given) else None
    )


@contextmanager
def factory_for(arguments: Arguments) -> Iterator[SessionFactory]:
    lists = {"allow": arguments.allow, "ask": arguments.ask, "deny": arguments.deny}
    factory = SessionFactory(
        agent_dir=arguments.agent_dir,
        session_dir=arguments.session_dir,
        provider=arguments.provider,
        model=arguments.model,
        refuses_unknown_model=arguments.as_pi,
        scoped_models=arguments.models,
        thinking_level=cast("ThinkingLevel | None", arguments.thinking),
        tools=arguments.tools,
        exclude_tools=arguments.exclude_tools,
        no_tools=arguments.no_tools,
        no_builtin_tools=arguments.no_builtin_tools,
        permissions=cast("Permissions | None", arguments.permissions),
        permission_rules={name: rules for name, rules in lists.items() if rules} or None,
        sandbox=cast("SandboxMode | None", arguments.sandbox),
        limits=limits_for(arguments),
        trust_project=arguments.approve if arguments.approve or arguments.no_approve else None,
        resource_loader=ResourceLoader(
            system_prompt=arguments.system_prompt,
            append_system_prompt=arguments.append_system_prompt,
            extensions=arguments.extensions or (),
            discover_extensions=not arguments.no_extensions,
            skills=arguments.skills or (),
            discover_skills=not arguments.no_skills,
            prompt_templates=arguments.prompt_templates or (),
            discover_prompt_templates=not arguments.no_prompt_templates,
            use_context_files=not arguments.no_context_files,
            use_mcp=not arguments.no_mcp,
        ),
    )
    if arguments.api_key:
        factory = _with_key(factory, arguments.api_key)
    if arguments.scripted_model:
        with _scripted(factory, arguments.scripted_model) as scripted:
            yield scripted
    else:
        yield factory


def _with_key(factory: SessionFactory, key: str) -> SessionFactory:
    """Ties the key to one provider now, so that no later choice of model can take it elsewhere."""
    name = factory.model or next(iter(factory.scoped_models), None)
    if factory.provider:
        return replace(factory, api_keys={factory.provider: key})
    if not isinstance(name, str):
        raise InvalidParamsError(
            "--api-key", "needs --model or --provider, to say whose key it is."
        )
    runtime = ModelRuntime(factory.home)
    prefix, slash, _ = name.partition("/")
    pattern = runtime.split_level(name, None)[0]
    if slash and (prefix in runtime.providers or not runtime.is_redirected):
        providers = {prefix}  # An extension may yet register it.
    else:  # Many providers in the catalogue sell a model under the same name.
        providers = {it.provider for it in runtime.match([pattern]) if runtime.is_own(it)}
    if not providers and runtime.is_redirected:
        providers = {ANTHROPIC}
    if len(providers) != 1:
        problem = f"the provider of '{name}' is not certain. Name the model as provider/id."
        raise InvalidParamsError("--api-key", problem)
    return replace(factory, api_keys={providers.pop(): key})


def start_logging(log_file: str | None) -> None:
    """Starts the log. Only warnings go to standard error, since editors show it as errors."""
    handler = logging.StreamHandler()
    if log_file:
        path = absolute(log_file)
        try:
            make_private_dirs(path.parent)
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError as error:
            raise StorageFailedError(path, error) from error
        handler.setStream(os.fdopen(descriptor, "w", encoding="utf-8", errors="backslashreplace"))
        logging.getLogger("pi_rpc").setLevel(logging.INFO)
    handler.setFormatter(_RedactingFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.getLogger().addHandler(handler)


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record), list(ALL_SECRETS))


@contextmanager
def _scripted(factory: SessionFactory, script: str) -> Iterator[SessionFactory]:
    from pi_rpc.testing import ScriptedModel, ScriptError

    try:
        model = ScriptedModel.from_file(script)
    except ScriptError as error:
        raise InvalidParamsError("--scripted-model", str(error)) from error
    label = Diagnostic(
        severity="info",
        message="The model is scripted: its replies come from a file.",
        path=str(absolute(script)),
    )
    unrelated = {k: v for k, v in os.environ.items() if not k.startswith("ANTHROPIC_")}
    with model:
        yield replace(
            factory,
            # Named outright, so that a resumed session does not go back to a real model.
            model=factory.model or model.model,
            provider="anthropic",
            environ=unrelated | model.environment,
            notes=[label],
        )


async def open_session(
    client: "Client",
    arguments: Arguments,
    approve: Approve | None = None,
    ask_user: AskUser | None = None,
    *,
    for_a_person: bool = False,
    if_locked: Callable[[SessionLockedError], Awaitable[SessionState]] | None = None,
) -> SessionState:
    """Opens the first session of a spawned server, and says so if it may surprise the user.

    A person gets their unsent input back, and the optional tools. `if_locked` opens a session in
    place of one that another process has.
    """
    from pi_rpc.cli.terminal import complain  # The server itself need not wait for rich.

    directory = directory_for(arguments)
    try:
        opened = await client.initialize(
            approve=approve,
            ask_user=ask_user,
            hand_back=for_a_person,
            optional_tools=OPTIONAL_TOOL_NAMES if for_a_person else (),
        )
        state = opened.session
    except MissingSessionCwdError as missing:
        if arguments.cwd is None:
            advice = f"is needed, since the session's directory {missing.session_cwd} is gone."
            raise InvalidParamsError("--cwd", advice) from None
        state = (await client.resume(missing.session_file, cwd=directory)).state
    except SessionLockedError as locked:
        if not if_locked:
            raise
        state = await if_locked(locked)
    if state.cwd != str(directory):
        complain(f"The session works in its own directory, {state.cwd}.")
    if state.permissions == "readOnly" and not arguments.permissions:
        complain("The session was left read-only. Pass --permissions to overrule that.")
    if state.model_fallback_message:
        complain(state.model_fallback_message)
    return state
