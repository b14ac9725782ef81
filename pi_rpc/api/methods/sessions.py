"""These methods open, close and find sessions."""

from pathlib import Path

from pi_rpc.api.connection import Call, method
from pi_rpc.api.params import (
    DeleteParams,
    ForkParams,
    ImportParams,
    ListParams,
    NewParams,
    ResumeParams,
    SessionParams,
    SwitchParams,
)
from pi_rpc.api.results import Done, Sessions, Switched, first_page
from pi_rpc.runtime.held_elsewhere import stored_fork, taking_over
from pi_rpc.runtime.open_sessions import SwitchResult
from pi_rpc.runtime.targets import Target, fork_target
from pi_rpc.store.listing import SessionSummary
from pi_rpc.types.errors import (
    AbortedError,
    BusyError,
    ConflictError,
    InvalidParamsError,
    InvalidSessionError,
    MissingSessionCwdError,
    NotFoundError,
    SessionLockedError,
    StorageFailedError,
    TooLargeError,
)
from pi_rpc.workspace.environment import LocalEnvironment
from pi_rpc.workspace.locations import absolute

_SWITCH_ERRORS = (BusyError, StorageFailedError, TooLargeError)
_FILE_ERRORS = (InvalidSessionError, MissingSessionCwdError, *_SWITCH_ERRORS)


@method("session/new", scope="beside", errors=_SWITCH_ERRORS)
async def new(call: Call, params: NewParams) -> Switched:
    """Start an empty session."""
    target = new_target(
        call,
        params.cwd,
        params.parent_session,
        in_memory=params.in_memory,
        worktree=params.worktree,
    )
    return await _switch(call, params, target)


@method("session/resume", scope="beside", errors=[SessionLockedError, ConflictError, *_FILE_ERRORS])
async def resume(call: Call, params: ResumeParams) -> Switched:
    """Open a stored session, or go back to one that is open."""
    if params.take_over:
        targets = call.sessions.targets(params.session_id)
        if isinstance(path := await targets.lookup(params.session, call.sessions.sessions), Path):
            target = targets.resume(path, params.cwd)
            home = call.sessions.factory.home
            return await _switch(call, params, taking_over(target, path, home, call.signal))
    result = await call.sessions.resume(
        params.session_id,
        params.session,
        params.cwd,
        keep_open=params.keep_open,
        signal=call.signal,
        done_with_previous=call.let_session_go_on,
    )
    return await _switched(call, params, result)


@method("session/fork", scope="switch", errors=_FILE_ERRORS)
async def fork(call: Call, params: ForkParams) -> Switched:
    """Go on in a copy of the path to an entry. The source is not changed."""
    source = await call.session() if params.session is None else None
    targets = call.sessions.targets(params.session_id)
    found = source or await targets.lookup(params.session or "", call.sessions.sessions)
    if not isinstance(found, Path):
        if found is not call.sessions.peek(params.session_id):
            raise InvalidParamsError("session", "is open here; address it with sessionId")
        target = fork_target(
            found, params.entry_id, params.position, worktree=params.worktree, signal=call.signal
        )
    elif params.worktree:
        raise InvalidParamsError("worktree", "needs an open session; fork again once it is open")
    else:
        target = await stored_fork(targets, found, params.entry_id, params.position)
    return await _switch(call, params, target)


@method("session/import", scope="switch", errors=_FILE_ERRORS)
async def import_(call: Call, params: ImportParams) -> Switched:
    """Check a session file, copy it into the session directory, and go on in the copy."""
    target = call.sessions.import_target(params.session_id, params.path, params.cwd)
    return await _switch(call, params, target)


@method("session/close", scope="close", errors=[BusyError, StorageFailedError])
async def close(call: Call, params: SessionParams) -> Done:
    """Close a session. If it was current, the next use starts a new one."""
    await call.sessions.close(params.session_id)
    return Done()


@method(
    "session/delete",
    scope="beside",
    errors=[NotFoundError, ConflictError, InvalidSessionError, StorageFailedError, AbortedError],
)
async def delete(call: Call, params: DeleteParams) -> Done:
    """Move a session that is not open to the trash folder."""
    await call.sessions.delete(params.session)
    return Done()


@method("session/list", "read")
async def list_(call: Call, params: ListParams) -> Sessions:
    """Stored sessions, the latest first."""
    return await list_stored(
        call, params.cwd, params.cursor, params.limit, every_cwd=params.all, query=params.query
    )


def new_target(
    call: Call,
    cwd: str | None,
    parent_session: str | None = None,
    *,
    in_memory: bool = False,
    worktree: bool = False,
) -> Target:
    """Returns an empty session to switch to from the call's session."""
    session_id = call.ticket.session_id
    in_memory = in_memory or call.sessions.stays_in_memory(session_id)
    targets = call.sessions.targets(session_id)
    editor = (
        call.frontend.editor(session_id or "", LocalEnvironment(targets.cwd), str)
        if worktree
        else None
    )
    return targets.new(
        cwd,
        in_memory=in_memory,
        parent_session=parent_session,
        worktree=worktree,
        editor=editor,
        signal=call.signal,
    )


async def list_stored(
    call: Call,
    cwd: str | None,
    cursor: str | None,
    limit: int | None,
    *,
    every_cwd: bool,
    query: str | None = None,
) -> Sessions:
    """Returns a page of the stored sessions, with the latest first."""
    if cursor is not None and " " not in cursor:
        raise InvalidParamsError("cursor", "is not one that this list gave")
    directory = absolute(cwd or ".", call.sessions.targets(call.ticket.session_id).cwd)
    call.let_others_in()
    found = await call.sessions.stored(directory, every_cwd=every_cwd, query=query)
    # By position in time, so that a cursor outlives the deletion of its session.
    following = [each for each in found if not cursor or _age(each) < cursor]
    page, next_cursor = first_page(sorted(following, key=_age, reverse=True), _age, limit)
    return Sessions(sessions=page, next_cursor=next_cursor)


async def _switch(call: Call, params: SwitchParams, target: Target) -> Switched:
    result = await call.sessions.switch(
        params.session_id,
        target,
        keep_open=params.keep_open,
        signal=call.signal,
        done_with_previous=call.let_session_go_on,
    )
    return await _switched(call, params, result)


async def _switched(call: Call, params: SwitchParams, result: SwitchResult) -> Switched:
    session = await call.sessions.get(params.session_id if result.vetoed else None)
    return Switched(state=session.state(), vetoed=result.vetoed, editor_text=result.editor_text)


def _age(summary: SessionSummary) -> str:
    return f"{summary.modified} {summary.path}"
