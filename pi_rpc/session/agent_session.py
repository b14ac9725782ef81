"""Defines `AgentSession`, the public interface of a session. Its parts do the work."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from anyio.abc import TaskGroup

from pi_rpc.providers.model import Model
from pi_rpc.session.approvals import Approvals
from pi_rpc.session.branching import Brancher
from pi_rpc.session.briefing import Briefing
from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints
from pi_rpc.session.children.agent_tool import agent_tool
from pi_rpc.session.children.children import Children
from pi_rpc.session.children.lineage import settle_lineage
from pi_rpc.session.children.rights import ChildHooks, ChildPolicy
from pi_rpc.session.compaction import Compactor
from pi_rpc.session.context_meter import ContextMeter
from pi_rpc.session.copies.session_copies import SessionCopies, diagnostics_of, with_variables_of
from pi_rpc.session.environment_note import EnvironmentNote
from pi_rpc.session.event_hub import Diagnostics, Drain, EventHub, Listener
from pi_rpc.session.export.save import ExportFormat, save_export
from pi_rpc.session.extension_host import ExtensionHost
from pi_rpc.session.folder_instructions import FolderInstructions
from pi_rpc.session.frontend import Frontend
from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.session.intake import Intake
from pi_rpc.session.job_news import JobNews, last_job_number
from pi_rpc.session.lifecycle import Lifecycle
from pi_rpc.session.mcp_notes import notes_on_servers
from pi_rpc.session.model_calls import ModelCalls
from pi_rpc.session.model_choice import ModelChoice
from pi_rpc.session.options import KeptModel, Restrictions, SessionOptions, SessionSettings
from pi_rpc.session.output_schema import GivenSchema
from pi_rpc.session.permissions import PermissionPolicy
from pi_rpc.session.phase import Phases
from pi_rpc.session.plan import SessionPlan
from pi_rpc.session.preamble_log import PreambleLog
from pi_rpc.session.prompt_input import CommandInfo, list_commands
from pi_rpc.session.queues import Queues, Submission
from pi_rpc.session.running_cost import CostMeter
from pi_rpc.session.runs.driver import RunDriver
from pi_rpc.session.runs.run_log import RunLogs
from pi_rpc.session.runs.supervisor import Supervisor
from pi_rpc.session.sandbox_choice import SandboxChoice
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.session.stats import SessionStats, current_stats
from pi_rpc.session.stored_restrictions import StoredRestrictions
from pi_rpc.session.toolbox import Toolbox, workspace_options
from pi_rpc.session.user_choices import UserChoices
from pi_rpc.session.user_shell import UserShell
from pi_rpc.store.manager import SessionManager, SessionSnapshot
from pi_rpc.store.tree import TreeNode
from pi_rpc.tools.bash import BashResult
from pi_rpc.tools.builtin import optional_tools
from pi_rpc.tools.jobs import Jobs
from pi_rpc.tools.tool import Tool
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.attachments import Attachment, GivenCursor
from pi_rpc.types.errors import StrPath
from pi_rpc.types.jobs import Job
from pi_rpc.types.jsonio import JsonSchema
from pi_rpc.types.limits import GivenLimits, checked_limits
from pi_rpc.types.messages import ImageBlock, Message
from pi_rpc.types.models import ThinkingLevel
from pi_rpc.types.permission_rules import GivenRules, PermissionRules
from pi_rpc.types.questions import ApprovalRequest, asking_in
from pi_rpc.types.state import (
    BranchResult,
    CompactionResult,
    ContextUsage,
    FileDiff,
    Interrupted,
    OutputT,
    Permissions,
    Phase,
    Position,
    PromptResult,
    QueueItem,
    QueueMode,
    RunningCost,
    SandboxMode,
    SessionState,
    StreamingBehavior,
    UndoRestoreResult,
)
from pi_rpc.types.worktree import ApplyResult, ChangeSize
from pi_rpc.workspace.environment import LocalEnvironment
from pi_rpc.workspace.locations import absolute, own_dir
from pi_rpc.workspace.redaction import redact
from pi_rpc.workspace.workspace import Workspace

if TYPE_CHECKING:
    from pi_rpc.session.copies.making import OpenCopy
    from pi_rpc.workspace.copies.snapshot import ProjectFiles


class AgentSession:
    """Represents a working session that can be resumed. Get one from `create_agent_session`.

    A method that takes a `signal` stops when that is aborted, as it does for `abort()`.
    """

    def __init__(
        self,
        services: AgentSessionServices,
        manager: SessionManager,
        options: SessionOptions,
        frontend: Frontend,
        environment: LocalEnvironment,
        tasks: TaskGroup,
        copy: "OpenCopy | None" = None,
    ) -> None:
        """Builds each part from those that it uses. Nothing starts until `lifecycle.start`."""
        self.services = services
        self.session_manager = manager
        self.session_id = id = manager.session_id
        self.cwd = environment.root
        self.worktree = copy.place.describe() if copy else None
        stored = StoredRestrictions(services.agent_dir, manager)
        self.parent_link = link = options.parent_link
        lineage = settle_lineage(services.agent_dir, manager, options.ceiling, link)
        own_options = stored.applied_to(options)
        options = lineage.applied_to(own_options)
        self.parent, self.ceiling = lineage.parent, lineage.ceiling
        self._settings = settings = SessionSettings(services)
        hooks = ChildHooks(link.hooks, frontend.hooks(id)) if link else services.extensions.hooks
        self._events = events = EventHub(hooks, tasks)
        self.phases = phases = Phases(
            id,
            events,
            before_release=lambda: self._runs.write_deferred(),
            on_idle=lambda: self._runs.start_if_queued(),
        )
        self.diagnostics = diagnostics = Diagnostics(
            events,
            lambda: [
                *(() if link else services.diagnostics),
                *tools.diagnostics,
                *manager.diagnostics,
                *stored.diagnostics,
                *self._policy.rules.diagnostics,
                *self._sandbox.diagnostics,
                *diagnostics_of(copy),
            ],
        )
        editor = frontend.editor(
            id, environment, partial(redact, secrets=services.model_runtime.secrets)
        )
        self._sandbox = SandboxChoice(services, environment, editor, options, diagnostics.add)
        self._history = history = HistoryWriter(manager, events, phases, diagnostics)
        self._queues = queues = Queues(events, manager, returns_input=frontend.takes_input_back)
        self._cost = CostMeter(manager, history)
        self.workspace = workspace = Workspace(
            environment,
            editor,
            spill_dir=own_dir(services.agent_dir, "output"),
            sandbox=self._sandbox.sandbox,
            options=lambda: with_variables_of(copy, workspace_options(services, manager, models)),
            conversation=manager.messages_newest_first,
            copy=copy.place if copy else None,
            named_cwd=copy.began_in if copy else None,
        )
        self._jobs = jobs = Jobs(
            tasks,
            emit=events.emit_now,
            yield_seconds=lambda: services.settings.command_yield_seconds,
            is_steered=lambda: bool(queues.waiting("steer")),
            last_number=partial(last_job_number, manager),
        )
        events.subscribe(jobs.follow, join_deltas=True)
        self._plan = SessionPlan(manager, history, events)
        events.subscribe(self._plan.follow, join_deltas=True)
        optional = optional_tools(
            workspace,
            id,
            frontend.ask if frontend.can_ask else None,
            lambda first, url: self._policy.admit_fetch(first, url),
        )
        if options.child_opener:
            optional = [*optional, agent_tool(lambda call: self._children.call(call))]
        ask = asking_in(id, frontend.ask) if frontend.can_ask else None
        self._tools = tools = Toolbox(
            services,
            options,
            workspace,
            jobs,
            frontend.tools(id),
            optional,
            ask,
            frontend.more_default_tools,
        )
        self._meter = meter = ContextMeter(manager, tools.preamble_tokens)
        self._models = models = ModelChoice(
            services, options, manager, events=events, phases=phases, history=history, meter=meter
        )
        self._policy = (
            ChildPolicy(services, workspace, tools, options, link)
            if link
            else PermissionPolicy(services, workspace, tools, options, frontend.default_permissions)
        )
        self._approvals = Approvals(id, self._policy, frontend, hooks, events, link)
        self._checkpoints = checkpoints = SessionCheckpoints(
            services, manager, workspace, tools, diagnostics, link.delegation if link else None
        )
        self.copies = SessionCopies(copy, services, checkpoints, phases)
        preambles = PreambleLog(
            manager.context, history, tools.system_prompt_sections, services.model_runtime.secrets
        )
        supervisor = Supervisor(
            services,
            manager,
            phases,
            history,
            models,
            checked_limits(options.limits),
            link.send if link else None,
        )
        self._children = children = Children(
            session=self,
            opener=options.child_opener,
            link=link,
            lineage_keys=lineage.keys,
            hooks=hooks,
            events=events,
            history=history,
            models=models,
            tools=tools,
            policy=self._policy,
            sandbox=self._sandbox,
            supervisor=supervisor,
        )
        events.subscribe(children.follow, join_deltas=True)
        calls = ModelCalls(id, services, models, meter, preambles, supervisor.send)
        self._shell = UserShell(workspace, hooks, events, phases, history, checkpoints)
        self._compactor = compactor = Compactor(
            manager, settings, hooks, events, history, models, meter, calls
        )
        self._brancher = Brancher(
            manager, settings, hooks, events, phases, history, models, calls, checkpoints, queues
        )
        environment_note = EnvironmentNote(workspace, tools, self._policy, self.copies.facts)
        instructions = FolderInstructions(services, workspace, self._policy, diagnostics)
        self._runs = runs = RunDriver(
            tasks=tasks,
            services=services,
            manager=manager,
            settings=settings,
            hooks=hooks,
            events=events,
            phases=phases,
            history=history,
            queues=queues,
            models=models,
            calls=calls,
            supervisor=supervisor,
            compactor=compactor,
            tools=tools,
            approvals=self._approvals,
            briefing=Briefing(
                manager,
                workspace,
                environment_note,
                instructions,
                partial(notes_on_servers, services.mcp, tools),
            ),
            ends_aborts_with_reply=frontend.ends_aborts_with_reply,
            job_news=JobNews(jobs, manager, history),
            plan=self._plan,
            checkpoints=checkpoints,
            logs=RunLogs(services.agent_dir, manager, queues, tools),
            children=children,
        )
        self._intake = Intake(services, workspace, phases, queues, runs)
        self._choices = UserChoices(
            services=services,
            phases=phases,
            diagnostics=diagnostics,
            settings=settings,
            models=models,
            tools=tools,
            policy=self._policy,
            sandbox=self._sandbox,
            stored=stored,
            inherited=own_options.restrictions,
        )
        host = ExtensionHost(
            state=self.state,
            manager=manager,
            frontend=frontend,
            workspace=workspace,
            events=events,
            phases=phases,
            history=history,
            queues=queues,
            models=models,
            toolbox=tools,
            runs=runs,
            compactor=compactor,
        )
        self.lifecycle = Lifecycle(
            tasks=tasks,
            services=services,
            manager=manager,
            workspace=workspace,
            hooks=hooks,
            events=events,
            phases=phases,
            diagnostics=diagnostics,
            queues=queues,
            models=models,
            policy=self._policy,
            checkpoints=checkpoints,
            copies=self.copies,
            runs=runs,
            jobs=jobs,
            extension_host=host,
            owns_services=link is None,
        )
        for hook, handler in () if link else frontend.hooks(id).items():
            hooks.add(hook, handler)
        self._choices.store_restrictions()

    @property
    def session_file(self) -> Path | None:
        return self.session_manager.session_file

    @property
    def phase(self) -> Phase:
        return self.phases.phase

    @property
    def run_id(self) -> str | None:
        return run.id if (run := self._runs.current) else None

    @property
    def interrupted(self) -> Interrupted | None:
        """Returns the run that a kill or a close cut short, which `retry` goes on with."""
        return None if self._runs.current else self._runs.logs.describe()

    @property
    def model(self) -> Model | None:
        return self._models.model

    @property
    def model_fallback_message(self) -> str | None:
        """Returns why a resumed session does not have its own model."""
        return self._models.fallback_message

    @property
    def thinking_level(self) -> ThinkingLevel:
        return self._models.thinking_level

    @property
    def context_usage(self) -> ContextUsage | None:
        return self._meter.usage(self.model.context_window) if self.model else None

    @property
    def cost(self) -> RunningCost | None:
        """Returns what has been spent so far, children included, or `None` if nothing has."""
        return self._cost.read()

    @property
    def messages(self) -> list[Message]:
        """Returns the current context. The messages are the session's own: do not change them."""
        return list(self.session_manager.context.messages)

    @property
    def system_prompt(self) -> str:
        return self._tools.system_prompt()

    @property
    def tools(self) -> list[Tool]:
        """Returns all the tools that could be made active."""
        return list(self._tools.all().values())

    @property
    def active_tools(self) -> list[str]:
        return list(self._tools.active())

    @property
    def commands(self) -> list[CommandInfo]:
        """Returns the slash commands that a prompt can start with."""
        return list_commands(self.services)

    @property
    def pending_approvals(self) -> list[ApprovalRequest]:
        return list(self._approvals.pending)

    @property
    def jobs(self) -> list[Job]:
        """Returns the model's background jobs that are running."""
        return self._jobs.running()

    @property
    def children(self) -> list["AgentSession"]:
        """Returns the child sessions that are running. Subscribe to one at its `child_start`."""
        return list(self._children.running)

    @property
    def restrictions(self) -> Restrictions:
        """Returns the user's choices of permissions and tools, which bind later sessions."""
        return self._choices.restrictions

    @property
    def rights(self) -> tuple[Permissions, Sequence[str] | None, SandboxMode | None]:
        """Returns the permissions, the list of tools and the sandbox that a fork starts with."""
        return self._policy.chosen_mode, self._tools.chosen, self._sandbox.chosen_mode

    @property
    def kept_rules(self) -> PermissionRules:
        """Returns the rules given to `configure`, which a fork starts with."""
        return self._policy.rules.configured

    @property
    def kept_model(self) -> KeptModel | None:
        """Returns the model and thinking level that a fork starts with."""
        return self._models.kept

    def state(self) -> SessionState:
        manager, model = self.session_manager, self.model
        return SessionState(
            **dict(self._settings.modes),
            session_id=self.session_id,
            session_file=str(manager.session_file) if manager.session_file else None,
            name=self._history.name,
            cwd=str(self.cwd),
            worktree=self.worktree,
            parent=self.parent,
            children=[each.session_id for each in self.children] or None,
            phase=self.phase,
            run_id=self.run_id,
            interrupted=self.interrupted,
            leaf_id=manager.leaf_id,
            model=model.info if model else None,
            model_fallback_message=self.model_fallback_message,
            model_problem=self._models.problem,
            thinking_level=self.thinking_level,
            thinking_levels=model.thinking_levels if model else ["off"],
            active_tools=self.active_tools,
            permissions=self._policy.mode,
            permission_rules=None if (rules := self._policy.rules.current).is_empty else rules,
            sandbox=self.workspace.sandbox.state,
            queue=self._queues.items,
            plan=self._plan.steps or None,
            message_count=len(manager.context.messages),
            context_usage=self.context_usage,
            cost=self.cost,
            diagnostics=self.diagnostics.all(),
        )

    async def stats(self) -> SessionStats:
        """Returns counts and costs over the whole file, with every branch and compacted message."""
        waiting, runtime = self._history.waiting_usage, self.services.model_runtime
        return await current_stats(self.session_manager, waiting, runtime, self.context_usage)

    def tree(self) -> list[TreeNode]:
        return self._history.tree()

    def snapshot(self) -> SessionSnapshot:
        """Returns a copy of the history that `SessionManager.restore` brings back."""
        return self.session_manager.snapshot()

    def subscribe(
        self, listener: Listener, *, drain: Drain | None = None, join_deltas: bool = False
    ) -> Callable[[], None]:
        """Calls `listener` with every event, until the returned function is called.

        Streams wait for `drain` before they take more output, so it can slow them down. With
        `join_deltas`, the model's deltas that arrive together may come as one, which is quicker.
        """
        return self._events.subscribe(listener, drain, join_deltas=join_deltas)

    async def prompt(
        self,
        text: str,
        *,
        images: Sequence[ImageBlock] = (),
        attachments: Sequence[Attachment] = (),
        cursor: GivenCursor | None = None,
        streaming_behavior: StreamingBehavior | None = None,
        limits: GivenLimits | None = None,
        output_schema: type[OutputT] | JsonSchema | None = None,
    ) -> "PromptResult[OutputT]":
        """Submits a prompt, and waits for its run to settle.

        With a JSON Schema or a pydantic model as `output_schema`, the result has an `output`.
        Cancelling this call aborts the run, and queued input then waits for the next one.
        """
        submission = await self.submit(
            text,
            images=images,
            attachments=attachments,
            cursor=cursor,
            streaming_behavior=streaming_behavior,
            limits=limits,
            output_schema=output_schema,
        )
        try:
            return await submission.wait()
        finally:
            submission.cancel()

    async def submit(
        self,
        text: str,
        *,
        images: Sequence[ImageBlock] = (),
        attachments: Sequence[Attachment] = (),
        cursor: GivenCursor | None = None,
        streaming_behavior: StreamingBehavior | None = None,
        limits: GivenLimits | None = None,
        output_schema: GivenSchema | None = None,
        run_id: str | None = None,
        signal: AbortSignal | None = None,
    ) -> Submission:
        """Starts a run, or queues the text by `streaming_behavior` if the session is busy.

        With `run_id`, raise `NoActiveRunError` unless that run is still going.
        """
        return await self._intake.submit(
            text,
            images,
            attachments,
            cursor,
            streaming_behavior,
            limits,
            output_schema,
            run_id,
            signal,
        )

    async def steer(
        self, text: str, *, images: Sequence[ImageBlock] = (), cursor: GivenCursor | None = None
    ) -> Submission:
        """Delivers the text after the current turn's tools. When idle, it starts a run."""
        return await self.submit(text, images=images, cursor=cursor, streaming_behavior="steer")

    async def follow_up(
        self, text: str, *, images: Sequence[ImageBlock] = (), cursor: GivenCursor | None = None
    ) -> Submission:
        """Delivers the text when the agent would otherwise stop. When idle, it starts a run."""
        return await self.submit(text, images=images, cursor=cursor, streaming_behavior="followUp")

    def next_turn(self, text: str) -> Submission:
        """Delivers the text along with the next prompt."""
        return self._intake.next_turn(text)

    def retry(self, *, limits: GivenLimits | None = None) -> Submission:
        """Goes on after a run that failed, was aborted or was interrupted, with no new message."""
        return self._runs.retry(checked_limits(limits))

    def clear_queue(self, ids: Sequence[str] | None = None) -> list[QueueItem]:
        return self._queues.clear(ids)

    async def abort(
        self, *, keep_queue: bool = False, run_id: str | None = None
    ) -> list[QueueItem]:
        """Stops all work, waits for it to end, and returns the input that was not delivered.

        With `run_id`, stop only that run, and nothing if it is over.
        """
        return await self.lifecycle.abort(keep_queue=keep_queue, run_id=run_id)

    async def wait_for_idle(self) -> None:
        await self.phases.wait_for_idle()

    async def compact(
        self, instructions: str | None = None, *, signal: AbortSignal | None = None
    ) -> CompactionResult:
        """Replaces the older part of the context with a summary. The entries stay in the file."""
        with self.phases.hold("compaction", signal) as own_signal:
            return await self._compactor.compact("manual", own_signal, instructions)

    async def branch(
        self,
        entry_id: str | None,
        *,
        position: Position = "at",
        summarize: bool = False,
        instructions: str | None = None,
        label: str | None = None,
        restore_files: bool = False,
        paths: Sequence[str] | None = None,
        dry_run: bool = False,
        force: bool = False,
        signal: AbortSignal | None = None,
    ) -> BranchResult:
        """Goes on from another entry, or from the very start if `None`.

        `restore_files` also puts the files that the agent changed back as they were there, and
        `paths` does so for only those files. If that could lose someone else's changes it raises
        `ConflictError`, unless `force`. `dry_run` changes nothing, and lists the files.
        """
        return await self._brancher.branch(
            entry_id,
            position=position,
            summarize=summarize,
            instructions=instructions,
            label=label,
            restore_files=restore_files,
            paths=paths,
            dry_run=dry_run,
            force=force,
            caller=signal,
        )

    async def undo_restore(
        self, *, force: bool = False, signal: AbortSignal | None = None
    ) -> UndoRestoreResult:
        """Puts back the files that the last restore or apply replaced. The leaf stays."""
        return await self.copies.undo(force=force, caller=signal)

    async def diff(
        self,
        start: str | None = None,
        end: str | None = None,
        *,
        from_start: bool = False,
        signal: AbortSignal | None = None,
    ) -> list[FileDiff]:
        """Returns what the agent did to files between two entries, by default in the last run.

        In a private copy, the default is all the work that has not been applied. `from_start`
        gives all that the session has done to files.
        """
        return await self.copies.diff(start, end, signal, from_start=from_start)

    async def apply(
        self,
        paths: Sequence[str] | None = None,
        *,
        dry_run: bool = False,
        allow_protected: bool = False,
        signal: AbortSignal | None = None,
    ) -> ApplyResult:
        """Merges the private copy's work into the original, or raises `ConflictError`."""
        return await self.copies.apply(
            paths, dry_run=dry_run, allow_protected=allow_protected, caller=signal
        )

    async def change_size(self, *, signal: AbortSignal | None = None) -> ChangeSize:
        """Returns how much unapplied work the private copy has."""
        return await self.copies.change_size(signal)

    async def discard(self, *, signal: AbortSignal | None = None) -> list[str]:
        """Throws away the private copy's unapplied work, and returns the files that held it."""
        return await self.copies.discard(signal)

    def files_at(
        self,
        entry_id: str | None = None,
        position: Position = "at",
        *,
        signal: AbortSignal | None = None,
    ) -> "AbstractAsyncContextManager[ProjectFiles]":
        """Reads the project's files once, for any number of private copies."""
        return self.copies.files_at(entry_id, position, signal)

    async def bash(
        self, command: str, *, exclude_from_context: bool = False, signal: AbortSignal | None = None
    ) -> BashResult:
        """Runs a command of the user's own, and adds it with its output to the history."""
        return await self._shell.run(
            command, exclude_from_context=exclude_from_context, caller=signal
        )

    async def search_files(self, query: str, *, limit: int = 50) -> list[str]:
        """Returns the files whose paths match the query best, relative to the working directory."""
        return await self.workspace.search_files(query, limit)

    async def stop_job(self, job_id: str) -> Job:
        """Kills a background job with all its processes, and returns it as it ended."""
        return await self._jobs.stop(job_id)

    def stop_call(self, tool_call_id: str) -> None:
        """Kills the command of one call of `bash`, or stops a child. The run goes on."""
        if not self._children.stop(tool_call_id):
            self._jobs.end_call(tool_call_id, stop=True)

    def background_call(self, tool_call_id: str) -> None:
        """Makes a job of the command of one call of `bash`. The run goes on."""
        self._jobs.end_call(tool_call_id, stop=False)

    async def set_model(self, model: str | Model, *, save_default: bool = True) -> None:
        """Uses another model from the next turn on, and by default for new sessions too."""
        await self._choices.set_model(model, save=save_default)

    async def cycle_model(self, *, backward: bool = False, save_default: bool = True) -> None:
        """Moves to the next of the scoped models, or else of all the usable ones."""
        await self._choices.cycle_model(backward=backward, save=save_default)

    def configure(
        self,
        *,
        thinking_level: ThinkingLevel | None = None,
        steering_mode: QueueMode | None = None,
        follow_up_mode: QueueMode | None = None,
        auto_compaction: bool | None = None,
        auto_retry: bool | None = None,
        active_tools: Sequence[str] | None = None,
        permissions: Permissions | None = None,
        permission_rules: GivenRules | None = None,
        sandbox: SandboxMode | None = None,
    ) -> None:
        """Changes what is given, for this session only. One bad value changes nothing."""
        self._choices.configure(
            thinking_level=thinking_level,
            steering_mode=steering_mode,
            follow_up_mode=follow_up_mode,
            auto_compaction=auto_compaction,
            auto_retry=auto_retry,
            active_tools=active_tools,
            permissions=permissions,
            permission_rules=permission_rules,
            sandbox=sandbox,
        )

    async def reload(self, *, trust_project: bool = False) -> None:
        """Reads the settings, models, resources and extensions again. Trust is remembered."""
        await self.lifecycle.reload(trust_project=trust_project)

    def rename(self, name: str | None) -> None:
        self.phases.require_open()
        self._history.rename(name)

    def label(self, entry_id: str, label: str | None) -> None:
        self.phases.require_open()
        self._history.label(entry_id, label)

    async def export(
        self, path: StrPath, format: ExportFormat | None = None, *, overwrite: bool = False
    ) -> Path:
        """Writes the whole session as JSONL, or its current branch as Markdown or HTML."""
        target = absolute(path, self.cwd)
        return await save_export(self.session_manager, target, format, overwrite=overwrite)
