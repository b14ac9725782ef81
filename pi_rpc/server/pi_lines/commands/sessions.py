"""Naming the session, and replacing it."""

from pi_rpc.api.params import PathText
from pi_rpc.api.results import Switched
from pi_rpc.server.pi_lines.command import Fields, Request, Work, command
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.jsonio import JsonObject


class Name(Fields):
    name: str


class New(Work):
    parent_session: PathText | None = None


class Stored(Work):
    session_path: PathText


class ForkPoint(Work):
    entry_id: str


@command()
async def set_session_name(request: Request, fields: Name) -> None:
    if not fields.name.strip():
        raise InvalidParamsError("name", "is blank")
    await request.native("session/rename", name=fields.name)


@command()
async def new_session(request: Request, fields: New) -> JsonObject:
    return await _switch(request, "session/new", parentSession=fields.parent_session)


@command()
async def switch_session(request: Request, fields: Stored) -> JsonObject:
    sessions = request.call.sessions
    # A mistyped path must not cost the run.
    await sessions.targets(None).lookup(fields.session_path, sessions.sessions)
    return await _switch(request, "session/resume", session=fields.session_path)


@command()
async def fork(request: Request, fields: ForkPoint) -> JsonObject:
    (await request.session()).session_manager.get_entry(fields.entry_id)  # Nor a mistyped id.
    return await _switch(request, "session/fork", entryId=fields.entry_id, position="before")


@command()
async def clone(request: Request, fields: Work) -> JsonObject:
    return await _switch(request, "session/fork")


async def _switch(request: Request, method: str, **params: object) -> JsonObject:
    await request.interrupt()
    switched: Switched = await request.native(method, **params)
    text = {} if switched.editor_text is None else {"text": switched.editor_text}
    return {**text, "cancelled": switched.vetoed}
