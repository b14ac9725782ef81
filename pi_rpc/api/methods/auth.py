"""These methods log in to providers and MCP servers, and out of them. None opens a session."""

from pi_rpc.api.connection import Call, method
from pi_rpc.api.native_frontend import NativeFrontend
from pi_rpc.api.params import LoginParams, LogoutParams, Params
from pi_rpc.api.results import AuthList
from pi_rpc.providers.auth.logins import Logins
from pi_rpc.providers.auth.server_sign_ins import SERVER_PREFIX
from pi_rpc.session.mcp_logins import LoginsWithServers
from pi_rpc.types.auth import AuthResult
from pi_rpc.types.errors import AbortedError, AuthRequiredError, StorageFailedError


@method("auth/list", "read", scope="connection", errors=[AbortedError])
async def list_auth(call: Call, params: Params) -> AuthList:
    """Every provider and remote MCP server, how to log in to it, and if it has credentials."""
    return AuthList(providers=_logins(call).statuses())


@method(
    "auth/login", scope="connection", errors=[AuthRequiredError, StorageFailedError, AbortedError]
)
async def login(call: Call[NativeFrontend], params: LoginParams) -> AuthResult:
    """Store an API key. Without one, send `auth/openUrl`, and wait for the user to sign in."""
    sign_ins = call.frontend.sign_ins
    if params.api_key is not None:
        result = await _logins(call).save_key(params.provider, params.api_key)
        sign_ins.cancel(params.provider)
        return result
    call.let_others_in()
    with call.signal.scope(), call.connection.admission.closing.scope():
        if params.redirect_url is not None:
            return await sign_ins.finish(params.provider, params.redirect_url)
        return await sign_ins.run(_logins(call), params.provider)
    raise AbortedError("The sign-in was cancelled.")


@method("auth/logout", scope="connection", errors=[StorageFailedError, AbortedError])
async def logout(call: Call[NativeFrontend], params: LogoutParams) -> AuthResult:
    """Remove a provider's stored key and our sign-in. A sign-in of pi's is left as it is."""
    call.frontend.sign_ins.cancel(params.provider)
    logins = _logins(call)
    if params.provider.startswith(SERVER_PREFIX):
        call.let_others_in()  # It asks the server to revoke the tokens.
    return await logins.log_out(params.provider)


def _logins(call: Call) -> Logins:
    def take_effect() -> None:
        for session in call.sessions.sessions:
            session.lifecycle.follow_logins()
        call.let_others_in()  # All that may follow is to revoke a token, over the network.

    # The current session also knows the providers of its extensions.
    session, factory = call.sessions.peek(None), call.sessions.factory
    runtime = session.services.model_runtime if session else factory.get_model_runtime()
    cwd = call.sessions.default_cwd
    servers = session.services.mcp.configured if session else factory.mcp_servers_in(cwd)
    return LoginsWithServers(runtime, servers, take_effect)
