"""The ACP dialect and its methods, which call the same sessions as our own methods do."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, cast

import anyio
from anyio.abc import TaskGroup

from pi_rpc import __version__
from pi_rpc.api.admission import Admission
from pi_rpc.api.client_link import ClientLink
from pi_rpc.api.connection import Call, Connection, Method, Result, method, method_table
from pi_rpc.api.jsonrpc import Id
from pi_rpc.api.methods.running import abort_work
from pi_rpc.api.methods.sessions import list_stored, new_target
from pi_rpc.api.methods.table import METHODS
from pi_rpc.api.params import SessionParams
from pi_rpc.runtime.factory import SessionFactory, existing_directory
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.runtime.targets import Targets
from pi_rpc.server.acp import acp_params as acp
from pi_rpc.server.acp.acp_frontend import AcpFrontend
from pi_rpc.server.acp.config_options import config_options
from pi_rpc.server.acp.prompt_turn import acp_response, take_turn
from pi_rpc.server.acp.replay import replay
from pi_rpc.server.acp.session_updates import SessionUpdates
from pi_rpc.server.acp.sign_in import METHOD_ID, auth_methods, require_credentials
from pi_rpc.server.jsonrpc_endpoint import JsonRpcEndpoint
from pi_rpc.server.outbox import Outbox
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.store.listing import SessionSummary
from pi_rpc.store.reader import read_header
from pi_rpc.types.errors import AbortedError, InvalidParamsError, NotFoundError
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.models import ThinkingLevel
from pi_rpc.types.state import Permissions

PROTOCOL_VERSION = 1
EXTENSIONS = (
    "steer",
    "followUp",
    "clearQueue",
    "retry",
    "compact",
    "branch",
    "undoRestore",
    "tree",
    "diff",
    "apply",
    "discard",
    "worktrees",
    "rename",
    "reload",
    "state",
    "stats",
    "files/search",
    "jobs/list",
    "jobs/stop",
    "jobs/stopCall",
    "jobs/backgroundCall",
)
"""`_pi/NAME` is our own `session/NAME`, or `NAME` itself if that has a slash."""

_PAGE_SIZE = 100
_TITLE_CHARS = 100
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "audio": False, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
    "_meta": {"pi": {"methods": [f"_pi/{name}" for name in EXTENSIONS]}},
}

AcpCall: TypeAlias = Call[AcpFrontend]


class AcpDialect(JsonRpcEndpoint):
    def __init__(
        self,
        outbox: Outbox,
        factory: SessionFactory,
        startup: Startup,
        tasks: TaskGroup,
        on_exit: Callable[[int], None],
    ) -> None:
        link, admission = ClientLink(outbox, "$/cancel_request", "requestId"), Admission()
        frontend = AcpFrontend(link, admission, tasks)
        methods = method_table(globals(), {name: _extension(name) for name in EXTENSIONS})
        connection = Connection(methods, frontend, admission, outbox.drain, factory, startup, tasks)
        super().__init__(connection, link, outbox, on_exit)

    def _response(self, id: Id, method: str, outcome: object) -> JsonObject:
        if method == "session/prompt" and isinstance(outcome, AbortedError):
            outcome = {"stopReason": "cancelled"}  # It was still waiting for its turn.
        return acp_response(id, outcome)


@method("initialize", scope="connection")
async def initialize(call: AcpCall, params: acp.Initialize) -> JsonObject:
    call.frontend.declare(params.client_capabilities, params.client_info.name)
    return {
        "protocolVersion": PROTOCOL_VERSION,
        "agentInfo": {"name": "pi-rpc", "version": __version__},
        "agentCapabilities": _CAPABILITIES,
        "authMethods": auth_methods(params.client_capabilities, call.sessions.factory.home),
    }


@method("authenticate", scope="connection")
async def authenticate(call: AcpCall, params: acp.Authenticate) -> JsonObject:
    if params.method_id != METHOD_ID:
        raise InvalidParamsError("methodId", f"must be {METHOD_ID}")
    for updates in call.frontend.updates.values():
        updates.session.lifecycle.follow_logins()
        updates.refresh()
    if not any(each.services.model_runtime.available() for each in call.sessions.sessions):
        await require_credentials(call.sessions.factory, call.sessions.default_cwd)
    return {}


@method("session/new", scope="peer")
async def new(call: AcpCall, params: acp.NewSession) -> JsonObject:
    # Any other client is better off with a session, which works once the user has logged in.
    if call.frontend.client.auth.terminal:
        await require_credentials(call.sessions.factory, existing_directory(params.cwd))
    updates = await _open(call, params, None, worktree=params.worktree)
    return {"sessionId": updates.session.session_id, **updates.opening()}


@method("session/resume", scope="peer")
async def resume(call: AcpCall, params: acp.StoredSession) -> JsonObject:
    return (await _open(call, params, await _find(call, params))).opening()


@method("session/load", scope="peer")
async def load(call: AcpCall, params: acp.StoredSession) -> JsonObject:
    updates = await _open(call, params, await _find(call, params))
    for update in replay(updates.session):
        updates.send(update)
        if updates.session.phase == "idle":  # Or live updates would get in between.
            await call.frontend.link.drain()
            await anyio.lowlevel.checkpoint()
    updates.show_plan(updates.session.state().plan, again=True)
    updates.show_interruption()
    updates.show_waiting_input()
    return updates.opening()


@method("session/list", "read", scope="peer")
async def list_(call: AcpCall, params: acp.ListSessions) -> JsonObject:
    page = await list_stored(call, params.cwd, params.cursor, _PAGE_SIZE, every_cwd=not params.cwd)
    more = {"nextCursor": page.next_cursor} if page.next_cursor else {}
    return {"sessions": list(map(_session_info, page.sessions)), **more}


@method("session/close")
async def close(call: AcpCall, params: acp.CloseSession) -> JsonObject:
    if (updates := call.frontend.updates.get(params.session_id)) is None:
        return {}
    if updates.turn:
        updates.turn.cancelled = True
    with updates.session.lifecycle.keeping_input():
        await abort_work(call, keep_queue=True)
        await call.sessions.close(params.session_id)
    return {}


@method("session/prompt")
async def prompt(call: AcpCall, params: acp.PromptRequest) -> JsonObject:
    return await take_turn(call, _updates(call), params)


@method("session/cancel", "urgent")
async def cancel(call: AcpCall, params: acp.OpenSession) -> JsonObject:
    await call.frontend.cancel_turn(_updates(call), before=call.ticket)
    return {}


@method("session/set_mode")
async def set_mode(call: AcpCall, params: acp.SetMode) -> JsonObject:
    (await call.session()).configure(permissions=params.mode_id)
    _updates(call).refresh()
    return {}


@method("session/set_config_option")
async def set_config_option(call: AcpCall, params: acp.SetOption) -> JsonObject:
    updates = _updates(call)
    session = updates.session
    offered = {
        option["id"]: [each["value"] for each in option["options"]]
        for option in config_options(session, session.state())
    }
    if params.config_id not in offered:
        raise InvalidParamsError("configId", f"must be one of {', '.join(offered)}")
    if params.value not in (values := offered[params.config_id]):
        raise InvalidParamsError("value", f"must be one of {', '.join(values)}")
    if params.config_id == "model":
        await session.set_model(params.value, save_default=False)
    elif params.config_id == "mode":
        session.configure(permissions=cast("Permissions", params.value))
    else:
        session.configure(thinking_level=cast("ThinkingLevel", params.value))
    updates.refresh()
    return {"configOptions": config_options(session, session.state())}


def _extension(name: str) -> Method:
    """Returns one of our own methods under its name in ACP. Its params and result are the same."""
    own = METHODS[name if "/" in name else f"session/{name}"]

    async def handle(call: AcpCall, params: SessionParams) -> Result:
        if params.session_id is None:
            raise InvalidParamsError("sessionId", "is required")
        updates = _updates(call)
        result = await own.handler(call, params)
        updates.refresh()
        return result

    return replace(own, name=f"_pi/{name}", params=acp.lenient(own.params), handler=handle)


def _updates(call: AcpCall) -> SessionUpdates:
    if (session_id := call.ticket.session_id or "") not in call.frontend.updates:
        raise NotFoundError("session", session_id, "If it is stored, load it first.")
    return call.frontend.updates[session_id]


async def _open(
    call: AcpCall,
    params: acp.Opening,
    stored: AgentSession | Path | None,
    *,
    worktree: bool = False,
) -> SessionUpdates:
    """Opens a stored session, or else a new one, beside those that are open."""
    sessions = call.sessions
    sessions.clear_current()  # ACP's sessions are peers: none has a say in the next.
    if isinstance(stored, AgentSession):
        await sessions.resume(None, stored.session_id, params.cwd, keep_open=True)
        session = stored
    elif stored:
        target = sessions.targets(None).resume(stored, params.cwd)
        session = await sessions.open_peer(target, call.signal)
    else:
        target = new_target(call, params.cwd, worktree=worktree)
        session = await sessions.open_peer(target, call.signal)
    if servers := {each.name: each.to_config() for each in params.mcp_servers}:
        session.services.mcp.add_servers(servers)
    return call.frontend.updates[session.session_id]


async def _find(call: Call, params: acp.StoredSession) -> AgentSession | Path:
    """Returns what to resume. ACP allows only a whole id, from the session's own directory."""
    id, cwd = params.stored_id, existing_directory(params.cwd)
    found = await Targets(call.sessions.factory, cwd).lookup(id, call.sessions.sessions)
    if isinstance(found, Path):
        header = await anyio.to_thread.run_sync(read_header, found)
        own_id, own_cwd = (header["id"], Path(header["cwd"])) if header else (None, cwd)
    else:
        own_id, own_cwd = found.session_id, found.services.cwd
    if own_id != id:
        raise NotFoundError("session", id, "List the sessions to see their ids.")
    if _is_elsewhere(own_cwd, cwd):
        raise InvalidParamsError("cwd", f"the session works in {own_cwd}; open it from there")
    return found


def _is_elsewhere(own_cwd: Path, cwd: Path) -> bool:
    with suppress(OSError, ValueError):
        return not own_cwd.samefile(cwd)
    return False  # Its own is gone, so the project may have moved.


def _session_info(summary: SessionSummary) -> JsonObject:
    title = summary.name or " ".join(summary.first_message.split())[:_TITLE_CHARS]
    return {
        "sessionId": summary.session_id,
        "cwd": summary.cwd,
        "updatedAt": summary.modified,
        **({"title": title} if title else {}),
    }
