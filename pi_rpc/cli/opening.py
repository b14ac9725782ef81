"""The first session of a command that spawns a server."""

from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.setup import directory_for
from pi_rpc.cli.terminal import complain
from pi_rpc.client import Client
from pi_rpc.types.approvals import Approve
from pi_rpc.types.dialogs import AskUser
from pi_rpc.types.errors import InvalidParamsError, MissingSessionCwdError
from pi_rpc.types.state import SessionState


async def open_session(
    client: Client,
    arguments: Arguments,
    approve: Approve | None = None,
    ask_user: AskUser | None = None,
) -> SessionState:
    """Says so if the session is not quite the one that the user may expect."""
    directory = directory_for(arguments)
    try:
        state = (await client.initialize(approve=approve, ask_user=ask_user)).session
    except MissingSessionCwdError as missing:
        if arguments.cwd is None:
            advice = f"is needed, since the session's directory {missing.session_cwd} is gone."
            raise InvalidParamsError("--cwd", advice) from None
        state = (await client.resume(missing.session_file, cwd=directory)).state
    if state.cwd != str(directory):
        complain(f"The session works in its own directory, {state.cwd}.")
    if state.model_fallback_message:
        complain(state.model_fallback_message)
    return state
