"""Takes an ACP prompt to its stop reason or its error, and gives errors ACP's codes."""

from contextlib import suppress

from pi_rpc.api.connection import Call
from pi_rpc.api.jsonrpc import ERROR_CODES, Id, response_to
from pi_rpc.api.methods.running import abort_work, answer_with, submit
from pi_rpc.server.acp.acp_params import PromptRequest
from pi_rpc.server.acp.config_options import has_own_command
from pi_rpc.server.acp.content import PromptInput, prompt_input
from pi_rpc.server.acp.session_updates import PromptTurn, SessionUpdates
from pi_rpc.types.errors import (
    AbortedError,
    AuthRequiredError,
    BusyError,
    InvalidParamsError,
    NoModelError,
    NotFoundError,
    PiRpcError,
)
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.state import RunError


class AuthenticationRequiredError(PiRpcError):
    """The user must supply credentials."""


class ResourceNotFoundError(PiRpcError):
    """What was named does not exist."""


class RequestCancelledError(PiRpcError):
    """The request was cancelled."""


class RunFailedError(PiRpcError):
    """ACP has no stop reason for a failure, and no code but that of an internal error."""


_COUNTERPARTS: dict[type[PiRpcError], type[PiRpcError]] = {
    AuthRequiredError: AuthenticationRequiredError,
    NoModelError: AuthenticationRequiredError,
    NotFoundError: ResourceNotFoundError,
    AbortedError: RequestCancelledError,
}


_CODES = ERROR_CODES | {
    AuthenticationRequiredError: -32000,
    ResourceNotFoundError: -32002,
    RequestCancelledError: -32800,
}


def acp_response(id: Id, outcome: object) -> JsonObject:
    if isinstance(outcome, PiRpcError) and (counterpart := _COUNTERPARTS.get(type(outcome))):
        outcome = counterpart(outcome.message, **outcome.data)
    return response_to(id, outcome, _CODES)


async def take_turn(call: Call, updates: SessionUpdates, params: PromptRequest) -> JsonObject:
    session, given = updates.session, prompt_input(params.prompt)
    ours: JsonObject = {}
    if session.phase != "idle" or (updates.turn and not updates.turn.cancelled):
        raise BusyError(session.phase, "Wait for the turn to end, cancel it, or use _pi/steer.")
    leaf_before = session.session_manager.leaf_id
    with updates.prompted() as turn:
        for kind in dict.fromkeys(given.left_out):
            updates.notice("warning", f"Content of the unknown kind '{kind}' was left out.")
        try:
            ours = await _work(call, turn, given, params)
        except AbortedError:
            turn.cancelled = True
        except PiRpcError:
            if not turn.cancelled:
                raise
        turn.cancelled |= call.signal.aborted
        if turn.takes_queue_back and session.phase == "idle" and not call.connection.closing:
            ids = [item.id for item in session.state().queue if item.queue != "nextTurn"]
            updates.hand_back(turn, session.clear_queue(ids))
        reason = _stop_reason(turn)
        if reason == "refusal":
            # ACP promises that a refused prompt is not sent again. It stays in the tree.
            with suppress(PiRpcError):
                await session.branch(leaf_before, signal=call.signal)
    if turn.cleared:
        ours["cleared"] = _cleared(turn)
    if turn.error and reason == "max_turn_requests":
        ours["error"] = turn.error.to_json()
    return {"stopReason": reason, **({"_meta": {"pi": ours}} if ours else {})}


async def _work(
    call: Call, turn: PromptTurn, given: PromptInput, params: PromptRequest
) -> JsonObject:
    """Does what the prompt asks, and returns its `output` under that key if it has one."""
    session = await call.session()
    first_word, *rest = given.text.split(maxsplit=1) or [""]
    if first_word == "/compact" and not has_own_command(session, "compact"):
        call.let_others_in()
        if (await session.compact("".join(rest).strip() or None, signal=call.signal)).vetoed:
            raise RunFailedError("An extension refused the compaction.")
        return {}
    if first_word == "/retry" and not has_own_command(session, "retry"):
        if rest or given.images or given.attachments:
            raise InvalidParamsError("prompt", "/retry takes nothing more. Send that afterwards.")
        turn.prompt_was_stored = True  # So any queued input is shown as it is delivered.
        result = await answer_with(call, session.retry(limits=params.limits), wait=True)
    else:
        result = await submit(
            call,
            given.text,
            given.images,
            given.attachments,
            limits=params.limits,
            cursor=params.cursor,
            output_schema=params.output_schema,
            wait=True,
        )
    if result.disposition == "handled":  # An extension's command may have started a run.
        with call.signal.scope():
            await session.wait_for_idle()
        if call.signal.aborted:
            await abort_work(call, keep_queue=True)
            turn.takes_queue_back = True
    return {"output": result.output} if "output" in result.model_fields_set else {}


def _cleared(turn: PromptTurn) -> list[JsonObject]:
    return [item.to_json() for item in turn.cleared]


def stop_reason_of(error: RunError | None) -> str:
    """Returns ACP's stop reason for a run, or `error`, which ACP allows only for a child."""
    if error is None:
        return "end_turn"
    # `max_turn_requests` is ACP's only word for a limit on a whole turn.
    return {"refusal": "refusal", "limit": "max_turn_requests"}.get(error.kind, "error")


def _stop_reason(turn: PromptTurn) -> str:
    if turn.cancelled:
        return "cancelled"
    if turn.error is None:
        return "max_tokens" if turn.stop_reason == "length" else "end_turn"
    if (reason := stop_reason_of(turn.error)) != "error":
        return reason
    kind = turn.error.kind
    failure = AuthenticationRequiredError if kind == "auth" else RunFailedError
    raise failure(turn.error.message, kind=kind, cleared=_cleared(turn) or None)
