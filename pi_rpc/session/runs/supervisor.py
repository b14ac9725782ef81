"""Enforces a run's terms, which are its limits and its output schemas, and stops it if it loops.

A prompt's limits override those of the flags, and those override the settings. Input that joins a
run can only tighten its limits. The terms that prompts gave are recorded on the branch until their
run completes, so that a retry has them after a restart, a fork or a move in the tree too.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel, ValidationError

from pi_rpc.providers.reply import Failure, Reply
from pi_rpc.providers.request import ModelRequest
from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.session.model_choice import ModelChoice
from pi_rpc.session.output_schema import OutputSchema
from pi_rpc.session.phase import Phases
from pi_rpc.session.queues import Input, QueuedInput
from pi_rpc.session.runs.limit_choice import choose_limits, why_unpriced
from pi_rpc.session.runs.loops import Loop
from pi_rpc.session.runs.run import Run, reminder
from pi_rpc.session.runs.typed_answers import MAX_CORRECTIONS, AnswerRequest
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.pending import PendingInput
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.jsonio import JsonObject, JsonSchema
from pi_rpc.types.limits import Limits, overlaid
from pi_rpc.types.messages import AssistantMessage
from pi_rpc.types.records import Record
from pi_rpc.types.state import RunError

_ENTRY_TYPE = "pi-rpc.terms"
_FOR_ENTRY = "forEntryId"
_CORRECTION = (
    "The program could not use your last reply. {}\n"
    "Reply again with the whole answer, as one JSON value and nothing else."
)
_LOOP_WARNING = (
    "You keep making the same tool calls and getting the same results. Try another way, or stop "
    "and tell the user what is in the way. If you are waiting for something, sleep between checks. "
    "If you go on repeating yourself, the run will be stopped."
)


class _OpenSchema(Record):
    item_id: str
    json_schema: JsonSchema


class _Terms(Record):
    """The data of the entry that records what a run's prompts asked for."""

    limits: Limits | None = None
    output_schemas: list[_OpenSchema] | None = None
    """These still await an answer."""
    advice: str | None = None
    """This is a correction that the run ended too soon to send. A retry sends it."""


@dataclass(frozen=True, eq=False)
class Supervisor:
    services: AgentSessionServices
    manager: SessionManager
    phases: Phases
    history: HistoryWriter
    models: ModelChoice
    session_limits: Limits | None
    through_parent: Callable[[ModelRequest, Reply], Awaitable[None]] | None = None
    """A child's requests go through this, which holds them to the limits of its parent's run."""
    output_models: dict[str, type[BaseModel]] = field(default_factory=dict)
    """These are the pydantic models of the input that awaits its answer, by the input's id."""

    def limits_for(self, own: Limits | None) -> Limits | None:
        """Returns the limits of a new run, or raises `InvalidParamsError` if they cannot hold."""
        if self.through_parent:
            return overlaid(self.session_limits, own)
        return choose_limits(self.services, self.models.model, self.session_limits, own)

    def admit(self, given: Input, *, starts_run: bool) -> None:
        """Refuses input whose limits cannot hold, before it is stored."""
        limits, schema = given.terms
        if limits or starts_run:
            self.limits_for(limits)
        if schema and schema.model:
            self.output_models[given.id] = schema.model

    def retry_limits(self, given: Limits | None) -> Limits | None:
        """Returns the limits of the last run's prompts, with those of the retry over them."""
        return overlaid(self._recorded_terms().limits, given)

    def awaits_answer(self) -> bool:
        """Tells whether the last run ended without the typed answer that it was asked for."""
        return bool(self._recorded_terms().output_schemas)

    def begin(self, run: Run, limits: Limits | None) -> None:
        """Starts the count of a run whose first input has these limits."""
        run.own_limits, run.recorded_terms = limits, self._recorded()
        try:
            run.allowance.tighten(self.limits_for(limits))
        except InvalidParamsError as error:  # It was queued, so there is nobody to refuse.
            run.fail("limit", error.message)

    def resume(self, run: Run, given: Limits | None, kept: JsonObject) -> None:
        """Gives a retry the last run's terms. `kept` is from an interrupted run's `to_keep`."""
        self.begin(run, self.retry_limits(given))
        renewed = given.to_json() if given else {}
        if isinstance(left := kept.get("allowance"), dict):
            binding = {name: left[name] for name in left if name not in renewed}
            run.allowance.cut_to(binding, kept.get("limits") or {})
        terms = self._recorded_terms()
        run.advice = terms.advice
        for each in terms.output_schemas or ():
            self._request_answer(run, each.item_id, each.json_schema)

    def join(self, run: Run, inputs: Sequence[PendingInput | QueuedInput]) -> None:
        """Takes on the terms of input that is about to be delivered."""
        for item in (each.item for each in inputs):
            run.is_answered = False
            if item.limits:
                run.allowance.tighten(item.limits)
                run.own_limits = self._tightest(run.own_limits, item.limits)
            if item.output_schema is not None:
                self._request_answer(run, item.id, item.output_schema)
        if inputs:  # The record comes first, so that no kill can leave a prompt without it.
            self._record(run, for_entry=inputs[0].entry_id)

    def before_reply(self, run: Run) -> None:
        """Adds what the model must be told before it replies."""
        self._record(run)
        context = self.manager.context.messages
        # Steering that put off the check of an answer may have been taken back since.
        lacks_request = not run.advice and any(last["role"] == "assistant" for last in context[-1:])
        instruction = run.typed.instruction_due(() if lacks_request else context)
        for text in filter(None, (instruction, run.advice)):
            self.history.add_message(reminder(text))
        run.advice = None

    async def send(self, request: ModelRequest, reply: Reply) -> None:
        """Sends any request of the session, within the cost limit of the run if there is one."""
        run, stream = self.phases.holder, self.stream
        if not isinstance(run, Run):
            return await stream(request, reply)
        allowance = run.allowance
        fitted = self.fit(run, request) if allowance.limits_cost else request
        if isinstance(fitted, RunError):
            return _stop_at(fitted, run, reply)
        try:
            await stream(fitted, reply)
        except BaseException:
            reply.abort()
            raise
        finally:
            if request.memo is None:  # No message will carry a summary's usage.
                run.summary_requests += 1
                run.spend(reply.message()["usage"])
            if allowance.limits_cost:
                allowance.charge_unreported(request, reply.message())
        if fitted is not request and reply.message()["stopReason"] == "length":
            _stop_at(allowance.error("maxCost"), run, reply)
        return None

    async def stream(self, request: ModelRequest, reply: Reply) -> None:
        await (self.through_parent or self.services.model_runtime.stream)(request, reply)

    async def review(
        self, run: Run, reply: AssistantMessage, *, results_await_model: bool, is_steered: bool
    ) -> bool:
        """Judges a finished turn, and returns whether the model has more to do."""
        loop = run.loops.end_turn()
        if results_await_model:
            if loop and self.services.settings.loop_detection and not is_steered:
                _break_loop(run, loop)
            return True
        if run.typed.open and not is_steered:  # Steering changes the task, and so its answer.
            with run.signal.scope():
                await self._check_answer(run, reply)
        run.is_answered = not run.typed.open and reply["stopReason"] != "length"
        return bool(run.typed.open)

    def finish(self, run: Run) -> None:
        """Clears the recorded terms of a run that has completed. Otherwise a retry needs them."""
        run.allowance.stop_clock()
        if run.is_answered:
            if not run.leaves_queue:
                run.own_limits = None
            self._record(run)
        elif run.advice:
            self._record(run, advice=run.advice)

    async def _check_answer(self, run: Run, reply: AssistantMessage) -> None:
        problem = await run.typed.take(reply)
        if problem is None:
            self.output_models.pop(run.typed.answers[-1].item_id, None)
            return
        run.advice = _CORRECTION.format(problem)
        if run.typed.rejections > MAX_CORRECTIONS:
            lead = f"The model's answer was still not valid after {MAX_CORRECTIONS} corrections."
            run.fail("invalid_output", f"{lead} {problem}")

    def _request_answer(self, run: Run, item_id: str, schema: JsonSchema) -> None:
        if all(each.item_id != item_id for each in run.typed.open):
            model = self.output_models.get(item_id)
            run.typed.open.append(AnswerRequest(item_id, OutputSchema(schema, model)))

    def fit(self, run: Run, request: ModelRequest) -> ModelRequest | RunError:
        """Returns the request within what is left of the cost limit, or why it may not go."""
        allowance = run.allowance
        if cause := why_unpriced(self.services, request.model):
            return allowance.cannot_count(cause)
        too_costly = allowance.error("maxCost", "stopped, since its next request would pass")
        return allowance.reached or allowance.fitted(request) or too_costly

    def _tightest(self, own: Limits | None, joining: Limits) -> Limits | None:
        """Returns the run's own limits, with those of `joining` that are below the run's."""
        in_force = overlaid(self.services.settings.limits, self.session_limits, own)
        bounds = in_force.to_json() if in_force else {}
        lower = {k: v for k, v in joining.to_json().items() if k not in bounds or v < bounds[k]}
        return overlaid(own, Limits.model_validate(lower))

    def _record(self, run: Run, *, advice: str | None = None, for_entry: str | None = None) -> None:
        """Records the terms if they have changed. With `for_entry`, they hold from that entry."""
        schemas = [
            _OpenSchema(item_id=each.item_id, json_schema=each.schema.json_schema)
            for each in run.typed.open
        ]
        terms = _Terms.model_construct(
            limits=run.own_limits, output_schemas=schemas or None, advice=advice
        ).to_json()
        if terms != run.recorded_terms:
            run.recorded_terms = terms
            data = terms | {_FOR_ENTRY: for_entry} if for_entry else terms
            self.history.append_or_hold({"type": "custom", "customType": _ENTRY_TYPE, "data": data})

    def _recorded(self) -> object:
        """Returns the terms at the leaf, without those of a prompt that the branch stops before."""
        for entry in self.manager.notable_newest_first():
            if entry["type"] == "custom" and entry.get("customType") == _ENTRY_TYPE:
                data = entry.get("data")
                if not isinstance(data, dict) or _FOR_ENTRY not in data:
                    return data
                if any(
                    each["id"] == data[_FOR_ENTRY] for each in self.manager.entries_newest_first()
                ):
                    return {key: value for key, value in data.items() if key != _FOR_ENTRY}
        return {}

    def _recorded_terms(self) -> _Terms:
        try:
            return _Terms.model_validate(self._recorded())
        except ValidationError:
            problem = "the session's record of the last run's limits is damaged. Send a prompt."
            raise InvalidParamsError("limits", problem) from None


def _stop_at(limit: RunError, run: Run, reply: Reply) -> None:
    """Stops the run, and fails the reply so that a retry asks for it again."""
    run.stop_at(limit)
    reply.overrule(Failure("limit", limit.message))


def _break_loop(run: Run, loop: Loop) -> None:
    if loop.is_hopeless:
        calls = f"It made the same call to {loop.tool} {loop.times} times"
        run.fail("loop", f"The model makes no progress. {calls}, with the same result.")
    else:
        run.advice = _LOOP_WARNING
