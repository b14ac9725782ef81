"""Carries out a session's calls of `agent`: it opens each child, runs it, and closes it.

A call is never cancelled. An abort of the run, like a stop of the one call, is passed on to the
child, and the call ends when the child has, so that all its changes and costs are counted.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Protocol

import anyio

from pi_rpc.extensions.hooks import Hooks
from pi_rpc.providers.model import Model
from pi_rpc.session.checkpoints.delegation import Delegation
from pi_rpc.session.checkpoints.recorder import Recorder
from pi_rpc.session.children.agent_tool import AGENT, AgentArguments
from pi_rpc.session.children.answers import answer_of, failure_of, if_interrupted
from pi_rpc.session.children.copied_work import CopiedWork, merge_work
from pi_rpc.session.children.lineage import parent_entry
from pi_rpc.session.children.link import Family, ParentLink
from pi_rpc.session.children.rights import tools_for_child
from pi_rpc.session.children.spending import Spending
from pi_rpc.session.event_hub import EventHub
from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.session.model_choice import ModelChoice
from pi_rpc.session.options import Restrictions
from pi_rpc.session.permissions import PermissionPolicy
from pi_rpc.session.queues import Input
from pi_rpc.session.runs.run import Run
from pi_rpc.session.runs.run_log import RunLog
from pi_rpc.session.runs.supervisor import Supervisor
from pi_rpc.session.sandbox_choice import SandboxChoice
from pi_rpc.session.toolbox import Toolbox
from pi_rpc.store.pending import message_fields
from pi_rpc.tools.tool import ToolCall, ToolError
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.children import Parent
from pi_rpc.types.errors import PiRpcError
from pi_rpc.types.events import ChildStart, SessionEvent
from pi_rpc.types.messages import user_message
from pi_rpc.types.state import Diagnostic, PromptResult
from pi_rpc.types.tools import ToolResult

if TYPE_CHECKING:
    from pi_rpc.session.agent_session import AgentSession

_NOT_STARTED = "Not run: it was stopped before the child began."


class ChildOpener(Protocol):
    async def open_child(
        self,
        parent: "AgentSession",
        link: ParentLink,
        *,
        model: Model | None,
        ceiling: Restrictions,
        signal: AbortSignal,
    ) -> "AgentSession": ...

    async def force_close(self, session: "AgentSession") -> None: ...


@dataclass(frozen=True)
class _CurrentRun:
    """Holds what the calls of one run share."""

    run: Run
    recorder: Recorder
    log: RunLog
    family: Family
    slots: anyio.Semaphore


@dataclass(kw_only=True)
class Children:
    session: "AgentSession"
    opener: ChildOpener | None
    link: ParentLink | None
    """This is set if the session is itself a child."""
    lineage_keys: tuple[str, ...]
    hooks: Hooks
    events: EventHub
    history: HistoryWriter
    models: ModelChoice
    tools: Toolbox
    policy: PermissionPolicy
    sandbox: SandboxChoice
    supervisor: Supervisor
    running: list["AgentSession"] = field(default_factory=list)
    _stops: dict[str, AbortSignal] = field(default_factory=dict)
    _current: _CurrentRun | None = None

    @contextmanager
    def serving(self, run: Run, recorder: Recorder, log: RunLog) -> Iterator[None]:
        family = self.link.family if self.link else Family()
        slots = anyio.Semaphore(self.session.services.settings.child_agents.max_at_once)
        self._current = _CurrentRun(run, recorder, log, family, slots)
        try:
            yield
        finally:
            self._current = None

    def follow(self, event: SessionEvent) -> None:
        """Notes each call as it is announced, since a client may stop it before it begins."""
        if event.type == "tool_execution_start" and event.tool_name == AGENT:
            if (tool := self.tools.all().get(AGENT)) and tool.delegates:
                self._stops[event.tool_call_id] = AbortSignal()
        elif event.type == "tool_execution_end":
            self._stops.pop(event.tool_call_id, None)

    def stop(self, call_id: str) -> bool:
        """Stops the child of a call. Returns false unless it is a running call of `agent`."""
        if signal := self._stops.get(call_id):
            signal.abort()
        return signal is not None

    async def call(self, call: ToolCall) -> ToolResult:
        current, given = self._current, AgentArguments.model_validate(call.arguments)
        if current is None:
            raise ToolError("Not run: only the model can start a child, during a run.")
        model = self._model_named(given.model)
        most = self.session.services.settings.child_agents.max_per_run
        if current.family.started >= most:
            raise ToolError(f"Not run: a run may start {most} children. Do the rest yourself.")
        current.family.started += 1
        stop, has_slot = self._stops.get(call.id) or AbortSignal(), False
        with anyio.CancelScope(shield=True), stop.following(current.run.signal):
            try:
                with stop.scope():
                    await current.slots.acquire()
                    has_slot = True
                if stop.aborted:
                    raise ToolError(_NOT_STARTED)
                return await self._delegate(current, call, given, model, stop)
            finally:
                if has_slot:
                    current.slots.release()
        raise AssertionError("a shielded scope is never cancelled")

    def _model_named(self, name: str | None) -> Model | None:
        if not (name and name.strip()):
            return None
        try:
            return self.models.resolve_for_child(name)
        except PiRpcError as error:
            raise ToolError(f"model: {error.message} Leave it out to use your own.") from None

    async def _delegate(
        self,
        current: _CurrentRun,
        call: ToolCall,
        given: AgentArguments,
        model: Model | None,
        stop: AbortSignal,
    ) -> ToolResult:
        assert self.opener, "a session without an opener has no such tool"
        onward = self.link.charge if self.link else None
        spending = Spending(current.run, self.supervisor, self.history, current.log.save, onward)
        delegation = current.recorder.delegation(call.id)
        link = self._link_for(current, call, given, spending, delegation)
        try:
            child = await self.opener.open_child(
                self.session, link, model=model, ceiling=self._ceiling(link), signal=stop
            )
        except PiRpcError as error:
            raise _not_started(error, was_stopped=stop.aborted) from None
        self.running.append(child)
        note = self.history.save_for_later(message_fields(if_interrupted(child, link.name)))
        try:
            self.events.deliver(ChildStart(tool_call_id=call.id, child_session_id=child.session_id))
            result = await self._run(child, link, given.task, call, stop)
            current.run.refused += [
                each.model_copy(update={"session_id": each.session_id or child.session_id})
                for each in result.refused or ()
            ]
            work = CopiedWork([]) if link.has_own_copy else None
            if work and not failure_of(result):
                work = await merge_work(child, self.policy, delegation, stop)
        except PiRpcError as error:
            raise _not_started(error, was_stopped=child.phases.closed) from None
        finally:
            await self.opener.force_close(child)
            self.running.remove(child)
            self.session.session_manager.remove_pending([note])
        return answer_of(child, result, spending.total, work)

    def _link_for(
        self,
        current: _CurrentRun,
        call: ToolCall,
        given: AgentArguments,
        spending: Spending,
        delegation: Delegation,
    ) -> ParentLink:
        own, read_only = self.link, bool(given.read_only)
        in_copy = bool(given.worktree) and not read_only  # One that only reads needs no copy.
        depth = own.depth + 1 if own else 1
        parent = Parent(session_id=self.session.session_id, tool_call_id=call.id)
        tool_names = partial(
            tools_for_child,
            self.tools,
            self.policy,
            read_only=read_only,
            in_copy=in_copy,
            is_deepest=depth >= self.session.services.settings.child_agents.max_depth,
        )
        return ParentLink(
            call=parent,
            top_call=own.top_call if own else parent,
            ancestors=self.lineage_keys,
            name=given.label,
            depth=depth,
            is_read_only=read_only,
            family=current.family,
            policy=self.policy,
            sandbox=self.sandbox,
            hooks=self.hooks,
            tool_names=tool_names,
            leaves_on=self.tools.leaves_on,
            send=spending.send,
            charge=spending.charge,
            delegation=None if in_copy else delegation,
        )

    def _ceiling(self, link: ParentLink) -> Restrictions:
        """Returns the child's rights as they are now, which bind it if it is resumed later."""
        sandbox = self.sandbox.options()
        return Restrictions(
            "readOnly" if link.is_read_only else self.policy.mode,
            frozenset([tuple(link.tool_names())]),
            sandbox.mode if sandbox.required and sandbox.mode != "off" else None,
            self.policy.rules.current.without_allow(),
        )

    async def _run(
        self,
        child: "AgentSession",
        link: ParentLink,
        task: str,
        call: ToolCall,
        stop: AbortSignal,
    ) -> PromptResult:
        """Gives the child its task, and reports each of its tool calls until it has settled."""
        send, progress = anyio.create_memory_object_stream[str](math.inf)

        def on_event(event: SessionEvent) -> None:
            if event.type == "tool_execution_start":
                send.send_nowait(f"{event.title}\n")
            elif event.type == "tool_execution_end" and event.result.usage and child.model:
                link.charge(child.model, event.result.usage)
            elif event.type == "agent_settled":
                unsubscribe()
                send.close()
            else:
                self._pass_on(event, link)

        with send, progress:
            child.phases.require_open()
            child.session_manager.append(parent_entry(link, child.session_id))
            child.rename(link.name)
            unsubscribe = child.subscribe(on_event)
            # The task is the model's text, so it is never read as a command or a template.
            submission = child.lifecycle.runs.accept(Input(user_message(task), task), None)
            with stop.calling(submission.cancel):
                with stop.scope():
                    async for line in progress:
                        await call.report(line)
                return await submission.wait()

    def _pass_on(self, event: SessionEvent, link: ParentLink) -> None:
        """Tells the parent's listeners of the child's trouble, since they may not follow it."""
        if event.type == "notice":
            self.events.deliver(event.model_copy(update={"message": link.signed(event.message)}))
        elif event.type == "diagnostic":
            diagnostic = Diagnostic.model_validate(event.model_dump(exclude={"type"}))
            if diagnostic not in self.session.diagnostics.all():
                self.session.diagnostics.add(diagnostic)


def _not_started(error: PiRpcError, *, was_stopped: bool) -> ToolError:
    problem = f"Not run: the child could not start. {error.message}"
    return ToolError(_NOT_STARTED if was_stopped else problem)
