"""Spawns a server, and offers one typed method for each method of the protocol."""

import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from copy import copy
from functools import partial
from typing import Any, Self, TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from pi_rpc.api import results
from pi_rpc.client.channel import Channel, ServerExitedError
from pi_rpc.client.typed_events import Event, Listeners
from pi_rpc.launch import python_command
from pi_rpc.server.framing import Framing
from pi_rpc.session.export.save import ExportFormat
from pi_rpc.session.output_schema import OutputSchema
from pi_rpc.session.prompt_input import CommandInfo, checked_terms
from pi_rpc.session.stats import SessionStats
from pi_rpc.tools.bash import BashResult
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.attachments import Attachment, GivenCursor, checked_cursor
from pi_rpc.types.attempts import AttemptsResult, Pick
from pi_rpc.types.auth import AuthResult, AuthStatus, SignInUrl
from pi_rpc.types.errors import StrPath, describe_invalid
from pi_rpc.types.jobs import Job
from pi_rpc.types.jsonio import JsonObject, JsonSchema
from pi_rpc.types.limits import GivenLimits, checked_limits
from pi_rpc.types.messages import ImageBlock
from pi_rpc.types.models import ThinkingLevel
from pi_rpc.types.permission_rules import GivenRules, PermissionRules
from pi_rpc.types.questions import Approval, ApprovalRequest, Approve, AskUser, Dialog
from pi_rpc.types.records import Record
from pi_rpc.types.state import (
    BranchResult,
    CompactionResult,
    FileDiff,
    OutputT,
    Permissions,
    Position,
    PromptResult,
    QueueItem,
    QueueMode,
    RunError,
    SandboxMode,
    SessionState,
    StreamingBehavior,
    UndoRestoreResult,
)
from pi_rpc.types.worktree import ApplyResult, StoredWorktree

R = TypeVar("R", bound=Record)


@asynccontextmanager
async def spawn(
    *flags: StrPath,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    framing: Framing = "lines",
    command: Sequence[StrPath] | None = None,
    on_stderr: Callable[[str], object] | None = None,
) -> AsyncIterator["Client"]:
    """Starts a server with these flags, and ends it when the block ends.

    `env` is its whole environment. `command` is by default this Python's own pi-rpc.
    `on_stderr` is given its warnings, and what its extensions print.
    """
    arguments = [*(command or python_command("pi_rpc")), *flags]
    try:
        # In its own session, so that Ctrl+C reaches only this program, which decides what it means.
        process = await anyio.open_process(arguments, cwd=cwd, env=env, start_new_session=True)
    except OSError as error:
        raise ServerExitedError(f"Could not start {arguments[0]}: {error}") from error
    listeners = Listeners()
    channel = Channel(process, framing, listeners, on_stderr)
    async with background_tasks() as tasks:
        tasks.start_soon(channel.run)
        try:
            yield Client(channel, listeners)
        finally:
            with anyio.CancelScope(shield=True):
                await channel.close()


class Client:
    """Arguments and results are the protocol's, in snake case. Errors are `PiRpcError`s."""

    def __init__(self, channel: Channel, listeners: Listeners) -> None:
        self._channel = channel
        self._listeners = listeners
        self._session_id: str | None = None
        self._schemas: dict[str | None, OutputSchema | None] = {}
        """This holds the schema of each session's last prompt, which types a retry's answer."""

    @property
    def pid(self) -> int:
        return self._channel.process.pid

    def for_session(self, session_id: str) -> Self:
        """Returns a client for one open session, which also gets only that session's events."""
        view = copy(self)
        view._session_id = session_id
        return view

    def subscribe(self, listener: Callable[[Event], object]) -> Callable[[], None]:
        """Calls `listener` with every event, until the returned function is called."""
        return self._listeners.add(listener, self._session_id)

    @contextmanager
    def events(self) -> Iterator[MemoryObjectReceiveStream[Event]]:
        """Yields the events from now on, for `async for`. They end when the server does."""
        send, receive = anyio.create_memory_object_stream[Event](math.inf)
        unsubscribe = self._listeners.add(send.send_nowait, self._session_id, on_end=send.close)
        with send, receive:
            if self._channel.ended.is_set():
                send.close()
            try:
                yield receive
            finally:
                unsubscribe()

    async def request(self, method: str, params: JsonObject | None = None) -> Any:
        """Calls any method, untyped. Cancelling the call cancels the request."""
        return await self._channel.request(method, params or {})

    def notify(self, method: str, params: JsonObject | None = None) -> None:
        """Sends any notification, such as those of document sync."""
        self._channel.notify(method, params or {})

    def on_request(self, method: str, handler: Callable[[JsonObject], Awaitable[Any]]) -> None:
        """Answers the server's requests of one method. One that is withdrawn is cancelled."""
        self._channel.handlers[method] = handler

    async def initialize(
        self,
        *,
        mute: Sequence[str] = (),
        coalesce_ms: float | None = None,
        approve: Approve | None = None,
        ask_user: AskUser | None = None,
        hand_back: bool = False,
        optional_tools: Sequence[str] = (),
        options: JsonObject | None = None,
    ) -> results.InitializeResult:
        """Introduces the client to the server.

        `approve` decides on tool calls, and `ask_user` answers the questions of extensions.
        With `hand_back`, input for the user's input box comes in the event `input_returned`.
        `optional_tools` are on unless the user's flags or settings choose otherwise.
        `options` are further `initializationOptions`, for what `on_request` answers.
        """
        if approve:
            self.on_request("client/approve", partial(_answer_approval, approve))
        if ask_user:
            self.on_request("client/dialog", partial(_answer_dialog, ask_user))
        declared = _params(
            mute=mute, coalesce_ms=coalesce_ms, approvals=bool(approve), dialogs=bool(ask_user)
        )
        declared |= _params(hand_back=hand_back or None, optional_tools=optional_tools or None)
        params = {"initializationOptions": declared | (options or {})}
        return results.InitializeResult.model_validate(await self.request("initialize", params))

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
        wait: bool = False,
    ) -> "PromptResult[OutputT]":
        """Sends a prompt. With `wait` and a pydantic model's class, `output` is of that class."""
        own_limits, schema = checked_terms(limits, output_schema)
        given = _input(
            text, images, attachments, cursor, streaming_behavior=streaming_behavior, wait=wait
        )
        given |= _params(
            limits=own_limits and own_limits.to_json(), output_schema=schema and schema.json_schema
        )
        result = await self._call("session/prompt", PromptResult, given)
        if schema or result.disposition == "started":
            self._schemas[self._session_id] = schema
        return _typed(result, schema)

    async def steer(
        self,
        text: str,
        *,
        images: Sequence[ImageBlock] = (),
        attachments: Sequence[Attachment] = (),
        cursor: GivenCursor | None = None,
        run_id: str | None = None,
        wait: bool = False,
    ) -> PromptResult:
        given = _input(text, images, attachments, cursor, run_id=run_id, wait=wait)
        return await self._call("session/steer", PromptResult, given)

    async def follow_up(
        self,
        text: str,
        *,
        images: Sequence[ImageBlock] = (),
        attachments: Sequence[Attachment] = (),
        cursor: GivenCursor | None = None,
        run_id: str | None = None,
        wait: bool = False,
    ) -> PromptResult:
        given = _input(text, images, attachments, cursor, run_id=run_id, wait=wait)
        return await self._call("session/followUp", PromptResult, given)

    async def attempts(
        self,
        text: str,
        *,
        count: int,
        models: Sequence[str] = (),
        check: str | None = None,
        check_seconds: float | None = None,
        pick: Pick | None = None,
        discard_losers: bool = False,
        images: Sequence[ImageBlock] = (),
        attachments: Sequence[Attachment] = (),
        cursor: GivenCursor | None = None,
        limits: GivenLimits | None = None,
        wait: bool = False,
    ) -> AttemptsResult:
        """Gives a prompt to `count` forks at once, and applies one that passes `check`."""
        checked = checked_limits(limits)
        given = _input(text, images, attachments, cursor, count=count, models=models, wait=wait)
        given |= _params(check=check, check_seconds=check_seconds, pick=pick)
        given |= _params(discard_losers=discard_losers, limits=checked and checked.to_json())
        return await self._call("session/attempts", AttemptsResult, given)

    async def next_turn(self, text: str) -> results.Queued:
        return await self._call("session/nextTurn", results.Queued, _params(text=text))

    async def retry(self, *, limits: GivenLimits | None = None, wait: bool = False) -> PromptResult:
        checked = checked_limits(limits)
        given = _params(limits=checked and checked.to_json(), wait=wait)
        result = await self._call("session/retry", PromptResult, given)
        return _typed(result, self._schemas.get(self._session_id))

    async def clear_queue(self, ids: Sequence[str] | None = None) -> list[QueueItem]:
        return (await self._call("session/clearQueue", results.Cleared, _params(ids=ids))).cleared

    async def abort(
        self, *, keep_queue: bool = False, run_id: str | None = None
    ) -> list[QueueItem]:
        given = _params(keep_queue=keep_queue, run_id=run_id)
        return (await self._call("session/abort", results.Cleared, given)).cleared

    async def wait_for_idle(self) -> None:
        await self._call("session/waitForIdle", results.Done, {})

    async def bash(self, command: str, *, exclude_from_context: bool = False) -> BashResult:
        given = _params(command=command, exclude_from_context=exclude_from_context)
        return await self._call("session/bash", BashResult, given)

    async def search_files(self, query: str, *, limit: int | None = None) -> list[str]:
        """Returns the paths that match best, relative to the working directory."""
        given = _params(limit=limit) | {"query": query}
        found = await self._call("files/search", results.FoundFiles, given)
        return [each.path for each in found.files]

    async def list_jobs(self) -> list[Job]:
        return (await self._call("jobs/list", results.JobList, {})).jobs

    async def stop_job(self, job_id: str) -> Job:
        return await self._call("jobs/stop", Job, _params(job_id=job_id))

    async def stop_call(self, tool_call_id: str) -> None:
        await self._call("jobs/stopCall", results.Done, _params(tool_call_id=tool_call_id))

    async def background_call(self, tool_call_id: str) -> None:
        await self._call("jobs/backgroundCall", results.Done, _params(tool_call_id=tool_call_id))

    async def compact(self, instructions: str | None = None) -> CompactionResult:
        given = _params(instructions=instructions)
        return await self._call("session/compact", CompactionResult, given)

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
    ) -> BranchResult:
        """Moves the session to an entry, or with `None` to the very start."""
        place = _params(entry_id=entry_id, to_start=entry_id is None, position=position)
        summary = _params(summarize=summarize, instructions=instructions, label=label)
        files = _params(restore_files=restore_files, paths=paths, dry_run=dry_run, force=force)
        return await self._call("session/branch", BranchResult, place | summary | files)

    async def undo_restore(self, *, force: bool = False) -> UndoRestoreResult:
        return await self._call("session/undoRestore", UndoRestoreResult, _params(force=force))

    async def diff(
        self, start: str | None = None, end: str | None = None, *, from_start: bool = False
    ) -> list[FileDiff]:
        """Returns the changes to files between two entries, or by default those of the last run."""
        given = _params(**{"from": start, "to": end}, from_start=from_start or None)
        return (await self._call("session/diff", results.Diff, given)).files

    async def apply(
        self,
        paths: Sequence[str] | None = None,
        *,
        dry_run: bool = False,
        allow_protected: bool = False,
    ) -> ApplyResult:
        """Merges the work in the session's private copy into the original."""
        given = _params(paths=paths, dry_run=dry_run, allow_protected=allow_protected)
        return await self._call("session/apply", ApplyResult, given)

    async def discard(self) -> list[str]:
        """Throws away the private copy's unapplied work, and returns the files that held it."""
        return (await self._call("session/discard", results.Discarded, {})).discarded

    async def state(self) -> SessionState:
        return await self._call("session/state", SessionState, {})

    async def snapshot(
        self, *, limit: int | None = None, history: bool = False
    ) -> results.Snapshot:
        given = _params(limit=limit, history=history or None)
        return await self._call("session/snapshot", results.Snapshot, given)

    async def history(
        self, *, cursor: str | None = None, limit: int | None = None
    ) -> results.History:
        """Returns the branch's messages before `cursor`, compacted ones included."""
        return await self._call(
            "session/history", results.History, _params(cursor=cursor, limit=limit)
        )

    async def stats(self) -> SessionStats:
        return await self._call("session/stats", SessionStats, {})

    async def messages(
        self, *, cursor: str | None = None, limit: int | None = None
    ) -> results.Messages:
        given = _params(cursor=cursor, limit=limit)
        return await self._call("session/messages", results.Messages, given)

    async def entries(
        self, *, branch_only: bool = False, cursor: str | None = None, limit: int | None = None
    ) -> results.Entries:
        given = _params(branch_only=branch_only, cursor=cursor, limit=limit)
        return await self._call("session/entries", results.Entries, given)

    async def tree(self, *, cursor: str | None = None, limit: int | None = None) -> results.Tree:
        return await self._call("session/tree", results.Tree, _params(cursor=cursor, limit=limit))

    async def label(self, entry_id: str, label: str | None) -> None:
        await self._call("session/label", results.Done, _params(entry_id=entry_id, label=label))

    async def rename(self, name: str | None) -> None:
        await self._call("session/rename", results.Done, _params(name=name))

    async def export(
        self, path: StrPath, format: ExportFormat | None = None, *, overwrite: bool = False
    ) -> results.Exported:
        given = _params(path=path, format=format, overwrite=overwrite)
        return await self._call("session/export", results.Exported, given)

    async def new_session(
        self,
        *,
        cwd: StrPath | None = None,
        in_memory: bool = False,
        parent_session: StrPath | None = None,
        worktree: bool = False,
        keep_open: bool = False,
    ) -> results.Switched:
        given = _params(
            cwd=cwd,
            in_memory=in_memory,
            parent_session=parent_session,
            worktree=worktree,
            keep_open=keep_open,
        )
        return await self._call("session/new", results.Switched, given)

    async def resume(
        self,
        session: StrPath,
        *,
        cwd: StrPath | None = None,
        keep_open: bool = False,
        take_over: bool = False,
    ) -> results.Switched:
        given = _params(session=session, cwd=cwd, keep_open=keep_open, take_over=take_over or None)
        return await self._call("session/resume", results.Switched, given)

    async def fork(
        self,
        entry_id: str | None = None,
        *,
        position: Position = "at",
        worktree: bool = False,
        keep_open: bool = False,
        session: StrPath | None = None,
    ) -> results.Switched:
        given = _params(
            session=session,
            entry_id=entry_id,
            position=position,
            worktree=worktree,
            keep_open=keep_open,
        )
        return await self._call("session/fork", results.Switched, given)

    async def import_session(
        self, path: StrPath, *, cwd: StrPath | None = None, keep_open: bool = False
    ) -> results.Switched:
        given = _params(path=path, cwd=cwd, keep_open=keep_open)
        return await self._call("session/import", results.Switched, given)

    async def worktrees(self) -> list[StoredWorktree]:
        """Returns the private copies that are in use or have unapplied work."""
        return (await self._call("session/worktrees", results.Worktrees, {})).worktrees

    async def close_session(self) -> None:
        await self._call("session/close", results.Done, {})

    async def delete_session(self, session: StrPath) -> None:
        await self.request("session/delete", _params(session=session))

    async def list_sessions(
        self,
        *,
        cwd: StrPath | None = None,
        all: bool = False,
        query: str | None = None,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> results.Sessions:
        given = _params(cwd=cwd, all=all, query=query, cursor=cursor, limit=limit)
        return await self._call("session/list", results.Sessions, given)

    async def set_model(self, model: str, *, save_default: bool = False) -> SessionState:
        given = _params(model=model, save_default=save_default)
        return await self._call("session/setModel", SessionState, given)

    async def cycle_model(
        self, *, backward: bool = False, save_default: bool = False
    ) -> SessionState:
        given = _params(backward=backward, save_default=save_default)
        return await self._call("session/cycleModel", SessionState, given)

    async def configure(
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
    ) -> SessionState:
        if isinstance(permission_rules, PermissionRules):
            permission_rules = permission_rules.to_json()
        given = _params(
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
        return await self._call("session/configure", SessionState, given)

    async def list_models(self, query: str | None = None) -> list[results.ListedModel]:
        return (await self._call("models/list", results.Models, _params(query=query))).models

    async def list_tools(self) -> list[results.ListedTool]:
        return (await self._call("tools/list", results.Tools, {})).tools

    async def list_commands(self) -> list[CommandInfo]:
        return (await self._call("commands/list", results.Commands, {})).commands

    async def reload(self, *, trust_project: bool = False) -> SessionState:
        return await self._call(
            "session/reload", SessionState, _params(trust_project=trust_project)
        )

    async def list_auth(self) -> list[AuthStatus]:
        return results.AuthList.model_validate(await self.request("auth/list")).providers

    async def login(self, provider: str, api_key: str) -> AuthResult:
        return await self._auth("auth/login", provider=provider, api_key=api_key)

    async def sign_in(self, provider: str, on_url: Callable[[SignInUrl], object]) -> AuthResult:
        """Calls `on_url` with the address to open, and returns once the user has signed in."""
        self._listeners.on_url[provider] = on_url
        return await self._auth("auth/login", provider=provider)

    async def finish_sign_in(self, provider: str, redirect_url: str) -> AuthResult:
        """Finishes a waiting `sign_in` with the address at which a remote browser ended."""
        return await self._auth("auth/login", provider=provider, redirect_url=redirect_url)

    async def logout(self, provider: str) -> AuthResult:
        return await self._auth("auth/logout", provider=provider)

    async def answer(self, question_id: str, answer: Approval | JsonObject | None) -> None:
        """Answers a question to which a handler of `on_request` returned `{"later": True}`."""
        given = answer.to_json() if isinstance(answer, Approval) else answer
        await self.request("question/answer", _params(question_id=question_id, answer=given))

    async def discover(self) -> results.OpenRpcDocument:
        return results.OpenRpcDocument.model_validate(await self.request("rpc.discover"))

    async def shutdown(self) -> None:
        """Aborts all work and closes every session. Leaving `spawn` does that too."""
        await self.request("shutdown")

    async def _auth(self, method: str, **fields: str) -> AuthResult:
        return AuthResult.model_validate(await self.request(method, _params(**fields)))

    async def _call(self, method: str, result: type[R], params: JsonObject) -> R:
        addressed = params | _params(session_id=self._session_id)
        return result.model_validate(await self.request(method, addressed))


def _input(
    text: str,
    images: Sequence[ImageBlock],
    attachments: Sequence[Attachment],
    cursor: GivenCursor | None,
    **more: object,
) -> JsonObject:
    if place := checked_cursor(cursor):
        more["cursor"] = place.to_json()
    return _params(text=text, images=images, attachments=[a.to_json() for a in attachments], **more)


def _typed(result: PromptResult, schema: OutputSchema | None) -> PromptResult:
    """Returns the result with its output as the pydantic model, whose validators run only here."""
    if schema is None or "output" not in result.model_fields_set:
        return result
    try:
        return result.model_copy(update={"output": schema.typed(result.output)})
    except ValidationError as invalid:
        message = f"The answer meets the schema, but not its model: {describe_invalid(invalid)}"
        error = RunError(kind="invalid_output", message=message)
        return result.model_copy(update={"output": None, "outcome": "error", "error": error})


async def _answer_approval(approve: Approve, params: JsonObject) -> object:
    answer = await approve(ApprovalRequest.model_validate(params))
    return answer.to_json() if isinstance(answer, Approval) else answer


async def _answer_dialog(ask_user: AskUser, params: JsonObject) -> JsonObject:
    return {"value": await ask_user(Dialog.model_validate(params))}


def _params(**fields: object) -> JsonObject:
    return {
        to_camel(name): os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in fields.items()
        if value is not None
    }
