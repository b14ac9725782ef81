"""A session's settings, skills, templates and extensions."""

from operator import attrgetter

from pi_rpc.api.method import Call, method
from pi_rpc.api.paging import page_of
from pi_rpc.api.params import PageParams, ReloadParams
from pi_rpc.api.results import Commands
from pi_rpc.types.errors import BusyError
from pi_rpc.types.state import SessionState


@method("session/reload", errors=[BusyError])
async def reload(call: Call, params: ReloadParams) -> SessionState:
    """Read the settings, models, resources and extensions again."""
    session = await call.session()
    await session.reload(trust_project=params.trust_project)
    return session.state()


@method("commands/list", "read")
async def list_commands(call: Call, params: PageParams) -> Commands:
    """What a prompt can start with a slash."""
    commands, cursor = page_of((await call.session()).commands, attrgetter("name"), params)
    return Commands(commands=commands, next_cursor=cursor)
