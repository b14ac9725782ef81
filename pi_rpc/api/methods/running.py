"""These methods prompt, steer and abort a session, and manage its queue."""

from collections.abc import Sequence

from pi_rpc.api.connection import Call, method
from pi_rpc.api.native_frontend import NativeFrontend
from pi_rpc.api.params import (
    AbortParams,
    AnswerParams,
    BashParams,
    ClearQueueParams,
    NextTurnParams,
    PromptParams,
    QueueParams,
    RetryParams,
    SessionParams,
)
from pi_rpc.api.results import Cleared, Done, Queued
from pi_rpc.session.mcp_prompts import may_name_prompt
from pi_rpc.session.queues import Submission
from pi_rpc.tools.bash import BashResult
from pi_rpc.types.attachments import Attachment, Cursor
from pi_rpc.types.errors import (
    AbortedError,
    AuthRequiredError,
    BusyError,
    InvalidParamsError,
    NoActiveRunError,
    NoModelError,
    NotFoundError,
    NothingToRetryError,
    StorageFailedError,
    TooLargeError,
)
from pi_rpc.types.jsonio import JsonSchema
from pi_rpc.types.limits import Limits
from pi_rpc.types.messages import ImageBlock
from pi_rpc.types.state import PromptResult, QueueItem, StreamingBehavior

_INPUT_ERRORS = (NoModelError, AuthRequiredError, TooLargeError, StorageFailedError)


@method("session/prompt", errors=[BusyError, *_INPUT_ERRORS])
async def prompt(call: Call, params: PromptParams) -> PromptResult:
    """Start a run, or queue the input if the session is busy."""
    return await _submit_params(call, params, params.streaming_behavior)


@method("session/steer", errors=[NoActiveRunError, *_INPUT_ERRORS])
async def steer(call: Call, params: QueueParams) -> PromptResult:
    """Deliver input after the current turn's tools. When idle, start a run."""
    return await _submit_params(call, params, "steer", params.run_id)


@method("session/followUp", errors=[NoActiveRunError, *_INPUT_ERRORS])
async def follow_up(call: Call, params: QueueParams) -> PromptResult:
    """Deliver input when the agent would otherwise stop. When idle, start a run."""
    return await _submit_params(call, params, "followUp", params.run_id)


@method("session/nextTurn", errors=[TooLargeError, StorageFailedError])
async def next_turn(call: Call, params: NextTurnParams) -> Queued:
    """Queue a message to go with the next prompt."""
    submission = (await call.session()).next_turn(params.text)
    return Queued(queue_id=str(submission.queue_id))


@method("session/retry", errors=[BusyError, NothingToRetryError, NoModelError, AuthRequiredError])
async def retry(call: Call, params: RetryParams) -> PromptResult:
    """Go on after a run that failed, was aborted or was interrupted, with no new message."""
    submission = (await call.session()).retry(limits=params.limits)
    return await answer_with(call, submission, wait=params.wait)


@method("session/clearQueue")
async def clear_queue(call: Call, params: ClearQueueParams) -> Cleared:
    """Take queued items back."""
    return Cleared(cleared=(await call.session()).clear_queue(params.ids))


@method("session/abort", "urgent")
async def abort(call: Call, params: AbortParams) -> Cleared:
    """Stop all the session's work, and its earlier requests that still wait their turn."""
    return Cleared(
        cleared=await abort_work(call, keep_queue=params.keep_queue, run_id=params.run_id)
    )


@method("question/answer", "urgent", errors=[NotFoundError])
async def answer(call: Call[NativeFrontend], params: AnswerParams) -> Done:
    """Answer a `client/approve` or `client/dialog` to which the response was `later`."""
    call.frontend.link.pending.take_later_answer(params.question_id, params.answer)
    return Done()


@method("session/waitForIdle", "read")
async def wait_for_idle(call: Call, params: SessionParams) -> Done:
    """Answer once the session has nothing to do."""
    session = await call.session()
    call.let_others_in()
    with call.signal.scope():
        await session.wait_for_idle()
        return Done()
    raise AbortedError("The wait was cancelled. The session goes on.")


@method("session/bash")
async def bash(call: Call[NativeFrontend], params: BashParams) -> BashResult:
    """Run a command of the user's own, stream its output, and add it to the history."""
    session = await call.session()
    call.let_others_in()
    result = await session.bash(
        params.command, exclude_from_context=params.exclude_from_context, signal=call.signal
    )
    call.frontend.flush_events(session.session_id)  # During a run, no event marks its end.
    if result.cancelled and call.signal.aborted:
        raise AbortedError("The command was cancelled. What it printed is in the history.")
    return result


async def submit(
    call: Call,
    text: str,
    images: Sequence[ImageBlock],
    attachments: Sequence[Attachment] = (),
    *,
    cursor: Cursor | None = None,
    behavior: StreamingBehavior | None = None,
    run_id: str | None = None,
    limits: Limits | None = None,
    output_schema: JsonSchema | None = None,
    wait: bool = False,
) -> PromptResult:
    """Gives input to the call's session. The prompts of every dialect come through here."""
    session = await call.session()
    if session.services.extensions.command_for(text) or may_name_prompt(text):
        call.let_others_in()  # A command may take as long as a run.
    submission = await session.submit(
        text,
        images=images,
        attachments=attachments,
        cursor=cursor,
        streaming_behavior=behavior,
        limits=limits,
        output_schema=output_schema,
        run_id=run_id,
        signal=call.signal,
    )
    return await answer_with(call, submission, wait=wait)


async def abort_work(call: Call, *, keep_queue: bool, run_id: str | None = None) -> list[QueueItem]:
    """Aborts the call's session and its earlier requests, and returns the input taken back."""
    session = call.sessions.peek(call.ticket.session_id)
    if run_id is None:
        own_id = session.session_id if session else None
        # A request that names no session means the current one.
        names = (own_id, None) if session is call.sessions.peek(None) else (own_id,)
        call.connection.admission.cancel_waiting_work(*names, before=call.ticket)
    return await session.abort(keep_queue=keep_queue, run_id=run_id) if session else []


async def _submit_params(
    call: Call, params: PromptParams, behavior: StreamingBehavior | None, run_id: str | None = None
) -> PromptResult:
    if params.streaming_behavior not in (None, behavior):
        raise InvalidParamsError("streamingBehavior", f"this method always queues as {behavior}")
    images = [image.to_block() for image in params.images]
    attachments = [each.to_attachment() for each in params.attachments]
    return await submit(
        call,
        params.text,
        images,
        attachments,
        cursor=params.cursor,
        behavior=behavior,
        run_id=run_id,
        limits=params.limits,
        output_schema=params.output_schema,
        wait=params.wait,
    )


async def answer_with(call: Call, submission: Submission, *, wait: bool) -> PromptResult:
    if not wait:
        return PromptResult(
            disposition=submission.disposition,
            run_id=submission.run_id,
            queue_id=submission.queue_id,
        )
    call.let_others_in()
    with call.signal.calling(submission.cancel):
        return await submission.wait()
