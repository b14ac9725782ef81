"""The table of our own methods, and those that start and end a connection."""

import anyio

from pi_rpc import __version__
from pi_rpc.api.connection import Call, method, method_table
from pi_rpc.api.initialize_params import InitializeParams
from pi_rpc.api.methods import (
    attempts,
    auth,
    configuration,
    files,
    history,
    jobs,
    running,
    sessions,
)
from pi_rpc.api.native_frontend import NativeFrontend
from pi_rpc.api.params import Params
from pi_rpc.api.results import PROTOCOL_VERSION, InitializeResult, OpenRpcDocument, ServerInfo
from pi_rpc.types.errors import AbortedError, InvalidRequestError, NotFoundError
from pi_rpc.workspace.positions import path_of


@method("initialize", scope="connection", errors=[InvalidRequestError, NotFoundError, AbortedError])
async def initialize(call: Call[NativeFrontend], params: InitializeParams) -> InitializeResult:
    """Say what the client can do, and open the first session. Optional, but it must come first."""
    if call.sessions.used:
        raise InvalidRequestError("initialize must come before the first use of a session.")
    options = params.initialization_options
    capabilities = call.frontend.declare(params)
    if root := workspace_root(params):
        call.sessions.suggest_cwd(root)
    if options.fall_back_to_new_session:
        await call.sessions.first_or_new()
    session = await call.session()
    return InitializeResult(
        protocol_version=PROTOCOL_VERSION,
        server_info=ServerInfo(name="pi-rpc", version=__version__),
        capabilities=capabilities,
        methods=list(call.connection.methods),
        session=session.state(),
    )


@method("shutdown", "urgent")
async def shutdown(call: Call, params: Params) -> None:
    """Abort all work and close every session. After this, send only `exit`."""
    await call.connection.shut_down(call.ticket)


@method("rpc.discover", "urgent")
async def discover(call: Call, params: Params) -> OpenRpcDocument:
    """The OpenRPC document of this server."""
    from pi_rpc.api.schema.openrpc import openrpc_document  # Most connections never ask.

    return await anyio.to_thread.run_sync(openrpc_document, call.connection.methods)


def workspace_root(params: InitializeParams) -> str | None:
    uris = [*(folder.uri for folder in params.workspace_folders), params.root_uri]
    paths = (str(path) for uri in uris if uri and (path := path_of(uri)))
    return next(paths, params.root_path)


METHODS = method_table(
    globals(), *map(vars, (running, attempts, history, sessions, configuration, auth, jobs, files))
)
