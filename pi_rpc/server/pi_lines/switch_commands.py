"""pi's commands that replace the session with a new, a stored or a forked one."""

from dataclasses import replace

from pi_rpc.api.connection import method
from pi_rpc.api.methods.sessions import new_target
from pi_rpc.api.params import PathText
from pi_rpc.runtime.first_session import start_at, unwritten_file
from pi_rpc.runtime.open_sessions import SwitchResult
from pi_rpc.runtime.targets import Target, fork_target
from pi_rpc.server.pi_lines.pi_frontend import PiCall, WorkFields
from pi_rpc.server.pi_lines.run_commands import interrupt
from pi_rpc.types.jsonio import JsonObject


class NewFields(WorkFields):
    parent_session: PathText | None = None


class SwitchFields(WorkFields):
    session_path: PathText


class ForkFields(WorkFields):
    entry_id: str


@method("new_session")
async def new_session(call: PiCall, params: NewFields) -> JsonObject:
    await interrupt(call)
    target = new_target(call, None, params.parent_session)
    return await _switch(call, replace(target, takes_users_model=False))  # As in pi.


@method("switch_session")
async def switch_session(call: PiCall, params: SwitchFields) -> JsonObject:
    sessions = call.sessions
    targets, reference = sessions.targets(None), params.session_path
    is_open = any(targets.names(reference, each) for each in sessions.sessions)
    if not is_open and (path := unwritten_file(reference, targets.cwd)):
        # It may be a session that the front end left before its first prompt.
        await interrupt(call)
        return await _switch(call, await start_at(path, targets))
    await targets.lookup(reference, sessions.sessions)  # A mistyped id must not stop the run.
    await interrupt(call)
    return _switched(await sessions.resume(None, params.session_path, None, signal=call.signal))


@method("fork")
async def fork(call: PiCall, params: ForkFields) -> JsonObject:
    # This raises for a mistyped id, before the run is stopped.
    (await call.session()).session_manager.get_entry(params.entry_id)
    return await _switch(call, fork_target(await interrupt(call), params.entry_id, "before"))


@method("clone")
async def clone(call: PiCall, params: WorkFields) -> JsonObject:
    return await _switch(call, fork_target(await interrupt(call), None, "at"))


async def _switch(call: PiCall, target: Target) -> JsonObject:
    return _switched(await call.sessions.switch(None, target, signal=call.signal))


def _switched(switched: SwitchResult) -> JsonObject:
    text = {} if switched.editor_text is None else {"text": switched.editor_text}
    return {**text, "cancelled": switched.vetoed}
