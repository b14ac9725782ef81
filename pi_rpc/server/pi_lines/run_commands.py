"""pi's commands that give the session work, or stop it."""

from pydantic import ConfigDict, Field

from pi_rpc.api.connection import method
from pi_rpc.api.methods.running import abort_work, submit
from pi_rpc.api.params import CursorParams, Image, LimitsParams
from pi_rpc.server.pi_lines.event_relay import bash_command_id, pi_compaction
from pi_rpc.server.pi_lines.pi_frontend import Fields, PiCall, WorkFields
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.types.errors import AbortedError, InvalidParamsError, NothingToCompactError
from pi_rpc.types.events import CompactionEnd, CompactionStart
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.schema_param import SchemaParam
from pi_rpc.types.state import PromptResult, StreamingBehavior


class LenientImage(Image):
    model_config = ConfigDict(extra="ignore")


class LenientCursor(CursorParams):
    model_config = ConfigDict(extra="ignore")


class InputFields(WorkFields):
    message: str = ""
    images: list[LenientImage] = Field(default_factory=list)
    limits: LimitsParams | None = None  # This and the next two are our own.
    cursor: LenientCursor | None = None
    output_schema: SchemaParam | None = None


class PromptFields(InputFields):
    streaming_behavior: StreamingBehavior | None = None


class BashFields(WorkFields):
    command: str
    exclude_from_context: bool = False


class CompactFields(WorkFields):
    custom_instructions: str | None = None


@method("prompt")
async def prompt(call: PiCall, params: PromptFields) -> JsonObject:
    session = await call.session()
    is_retry = params.message.strip() == "/retry" and not params.images  # pi has no such command.
    if is_retry and session.interrupted and all(each.name != "retry" for each in session.commands):
        return {"disposition": session.retry(limits=params.limits).disposition}
    behavior = params.streaming_behavior or ("followUp" if _seems_idle(call, session) else None)
    return {"disposition": (await _submit(call, params, behavior)).disposition}


def _seems_idle(call: PiCall, session: AgentSession) -> bool:
    """Tells whether we are busy where pi would be idle, so that a prompt must be queued."""
    is_unasked = session.run_id is not None and session.run_id == call.frontend.unasked_run
    return session.phase == "shell" or is_unasked or call.frontend.events.run.seems_over


@method("steer")
async def steer(call: PiCall, params: InputFields) -> JsonObject:
    return await _queue(call, params, "steer")


@method("follow_up")
async def follow_up(call: PiCall, params: InputFields) -> JsonObject:
    return await _queue(call, params, "followUp")


@method("clear_queue")
async def clear_queue(call: PiCall, params: Fields) -> JsonObject:
    session = await call.session()
    queue = session.state().queue
    # What extensions keep for the next prompt stays, since the answer has no place for it.
    ids = [item.id for item in queue if item.queue != "nextTurn"]
    cleared = session.clear_queue(ids if len(ids) < len(queue) else None)
    return {
        "steering": [item.text for item in cleared if item.queue == "steer"],
        "followUp": [item.text for item in cleared if item.queue == "followUp"],
    }


@method("abort", "urgent")
async def abort(call: PiCall, params: Fields) -> None:
    """Aborts the run. The queue is kept, since the answer cannot hand input back."""
    session, admission = call.sessions.peek(None), call.connection.admission
    if session is None or not call.frontend.running_commands:
        await abort_work(call, keep_queue=True)
    elif session.run_id:  # As in pi, only `abort_bash` stops the user's own command.
        admission.cancel_waiting_work(None, before=call.ticket)
        await abort_work(call, keep_queue=True, run_id=session.run_id)
    elif session.phase != "shell" or session.state().queue:
        await abort_work(call, keep_queue=True)  # A prompt that waits for it must not start.


@method("abort_retry", "urgent")
async def abort_retry(call: PiCall, params: Fields) -> None:
    if call.frontend.events.run.waiting_to_retry:
        await abort_work(call, keep_queue=True, run_id=(await call.session()).run_id)


@method("bash")
async def bash(call: PiCall, params: BashFields) -> JsonObject:
    session = await call.session()
    call.let_others_in()
    bash_command_id.set(params.id)
    call.frontend.running_commands += 1
    try:
        result = await session.bash(
            params.command, exclude_from_context=params.exclude_from_context, signal=call.signal
        )
    finally:
        call.frontend.running_commands -= 1
    return result.to_json()


@method("abort_bash", "urgent")
async def abort_bash(call: PiCall, params: Fields) -> None:
    call.connection.admission.cancel("bash")


@method("compact")
async def compact(call: PiCall, params: CompactFields) -> JsonObject:
    session = await interrupt(call)
    call.let_others_in()
    try:
        result = await session.compact(params.custom_instructions, signal=call.signal)
    except NothingToCompactError as error:  # Front ends wait for pi's two events.
        call.frontend.events(CompactionStart(reason="manual"))
        call.frontend.events(CompactionEnd(reason="manual", error_message=error.message))
        raise
    if result.vetoed:
        raise AbortedError("An extension refused the compaction.")
    return pi_compaction(result)


async def interrupt(call: PiCall) -> AgentSession:
    """Aborts the run, since pi's front ends compact and switch without waiting for it.

    Queued input stays stored with its session.
    """
    session = await call.session()
    if session.phase != "idle":
        await session.abort(keep_queue=True)
        call.stop_if_cancelled()
    return session


async def _queue(call: PiCall, params: InputFields, behavior: StreamingBehavior) -> JsonObject:
    """Queues input. pi has no word here for input that started a run."""
    result = await _submit(call, params, behavior)
    if result.disposition == "started":
        call.frontend.unasked_run = result.run_id
    return {"disposition": "handled" if result.disposition == "handled" else "queued"}


async def _submit(
    call: PiCall, params: InputFields, behavior: StreamingBehavior | None
) -> PromptResult:
    if not (params.message.strip() or params.images):
        raise InvalidParamsError("message", "is blank")
    images = [image.to_block() for image in params.images]
    return await submit(
        call,
        params.message,
        images,
        behavior=behavior,
        cursor=params.cursor,
        limits=params.limits,
        output_schema=params.output_schema,
    )
