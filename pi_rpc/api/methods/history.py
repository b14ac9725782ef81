"""These methods read a session's history, move in it and compact it."""

from operator import attrgetter, itemgetter

import anyio

from pi_rpc.api.connection import Call, method
from pi_rpc.api.history_pages import context_page, history_page, with_entry_id
from pi_rpc.api.history_params import (
    ApplyParams,
    BranchParams,
    CompactParams,
    DiffParams,
    EntriesParams,
    ExportParams,
    LabelParams,
    RenameParams,
    SnapshotParams,
    UndoRestoreParams,
)
from pi_rpc.api.native_frontend import NativeFrontend
from pi_rpc.api.params import PageParams, SessionParams
from pi_rpc.api.results import (
    Diff,
    Discarded,
    Done,
    Entries,
    Exported,
    History,
    Messages,
    Snapshot,
    Tree,
    Worktrees,
    first_page,
    page_of,
)
from pi_rpc.session.stats import SessionStats
from pi_rpc.types.errors import (
    AuthRequiredError,
    BusyError,
    ConflictError,
    InvalidParamsError,
    InvalidRequestError,
    NoModelError,
    NothingToCompactError,
    ProviderFailedError,
    StorageFailedError,
)
from pi_rpc.types.state import BranchResult, CompactionResult, SessionState, UndoRestoreResult
from pi_rpc.types.worktree import ApplyResult

_SUMMARY_ERRORS = (
    BusyError,
    NoModelError,
    AuthRequiredError,
    ProviderFailedError,
    StorageFailedError,
)


@method("session/state", "read")
async def state(call: Call, params: SessionParams) -> SessionState:
    """The session at this instant."""
    return (await call.session()).state()


@method("session/snapshot", "read")
async def snapshot(call: Call[NativeFrontend], params: SnapshotParams) -> Snapshot:
    """All that is needed to redraw. Apply the events after its `seq` on top."""
    session = await call.session()
    stream = call.frontend.streams[session.session_id]
    stream.flush()
    if params.history:
        page = history_page(session, None, params.limit, stream.live.started_at)
    else:
        page = context_page(session, params.limit, stream.live.started_at)
    return Snapshot(
        seq=stream.seq,
        state=session.state(),
        messages=page.messages,
        next_cursor=page.next_cursor,
        tool_calls=page.tool_calls,
        streaming_message=stream.live.streaming_message(),
        running_tools=stream.live.running_tools(),
        pending_approvals=session.pending_approvals,
        attempts=list(stream.live.attempts.values()) or None,
    )


@method("session/history", "read")
async def history(call: Call[NativeFrontend], params: PageParams) -> History:
    """The branch as it happened, compacted messages too, in pages from its end to its start."""
    session = await call.session()
    running = call.frontend.streams[session.session_id].live.started_at
    return history_page(session, params.cursor, params.limit, running)


@method("session/messages", "read")
async def messages(call: Call, params: PageParams) -> Messages:
    """The current context: what the next request is made from."""
    context = (await call.session()).session_manager.context
    indexes, cursor = page_of(range(len(context.messages)), context.entry_ids.__getitem__, params)
    page = [with_entry_id(context.messages[i], context.entry_ids[i]) for i in indexes]
    return Messages(messages=page, next_cursor=cursor)


@method("session/entries", "read")
async def entries(call: Call, params: EntriesParams) -> Entries:
    """The lines of the session file, in its order."""
    manager = (await call.session()).session_manager
    if params.branch_only:
        after = params.cursor and manager.get_entry(params.cursor)["id"]
        on_branch = params.model_copy(update={"cursor": after})
        page, cursor = page_of(manager.get_branch(), itemgetter("id"), on_branch)
    else:
        one_more = params.limit and params.limit + 1
        following = manager.get_entries(params.cursor, one_more)
        page, cursor = first_page(following, itemgetter("id"), params.limit)
    return Entries(entries=page, leaf_id=manager.leaf_id, next_cursor=cursor)


@method("session/tree", "read")
async def tree(call: Call, params: PageParams) -> Tree:
    """Every branch in outline, as a flat list."""
    session = await call.session()
    leaf_id = session.session_manager.leaf_id  # First, since a run may add to the tree meanwhile.
    nodes, cursor = page_of(await anyio.to_thread.run_sync(session.tree), attrgetter("id"), params)
    return Tree(nodes=nodes, leaf_id=leaf_id, next_cursor=cursor)


@method("session/stats", "read")
async def stats(call: Call, params: SessionParams) -> SessionStats:
    """Counts, tokens and cost over the whole file."""
    return await (await call.session()).stats()


@method("session/compact", errors=[NothingToCompactError, *_SUMMARY_ERRORS])
async def compact(call: Call, params: CompactParams) -> CompactionResult:
    """Replace the older part of the context with a summary. The entries stay in the file."""
    session = await call.session()
    call.let_others_in()
    return await session.compact(params.instructions, signal=call.signal)


@method("session/branch", errors=[ConflictError, *_SUMMARY_ERRORS])
async def branch(call: Call, params: BranchParams) -> BranchResult:
    """Move the leaf. Nothing is deleted, and the move survives a restart."""
    if params.to_start == (params.entry_id is not None):
        raise InvalidParamsError("entryId", "give either this or toStart")
    session = await call.session()
    call.let_others_in()
    return await session.branch(
        params.entry_id,
        position=params.position,
        summarize=params.summarize,
        instructions=params.instructions,
        label=params.label,
        restore_files=params.restore_files,
        paths=params.paths,
        dry_run=params.dry_run,
        force=params.force,
        signal=call.signal,
    )


@method("session/undoRestore", errors=[BusyError, ConflictError, StorageFailedError])
async def undo_restore(call: Call, params: UndoRestoreParams) -> UndoRestoreResult:
    """Put back the files that the last restore or apply replaced. The leaf stays where it is."""
    session = await call.session()
    call.let_others_in()
    return await session.undo_restore(force=params.force, signal=call.signal)


@method("session/apply", errors=[BusyError, ConflictError, InvalidRequestError, StorageFailedError])
async def apply(call: Call, params: ApplyParams) -> ApplyResult:
    """Merge the work in the session's private copy into the original, all of it or none."""
    session = await call.session()
    call.let_others_in()
    return await session.apply(
        params.paths,
        dry_run=params.dry_run,
        allow_protected=params.allow_protected,
        signal=call.signal,
    )


@method("session/discard", errors=[BusyError, InvalidRequestError, StorageFailedError])
async def discard(call: Call, params: SessionParams) -> Discarded:
    """Throw away the unapplied work in the session's private copy, for good."""
    session = await call.session()
    call.let_others_in()
    return Discarded(discarded=await session.discard(signal=call.signal))


@method("session/worktrees", "read")
async def worktrees(call: Call, params: SessionParams) -> Worktrees:
    """The private copies of every project that are in use or have unapplied work."""
    from pi_rpc.workspace.copies.upkeep import list_copies  # Start-up has no need of it.

    call.sessions.peek(params.session_id)  # A wrong id is refused here as everywhere.
    call.let_others_in()
    return Worktrees(worktrees=await list_copies(call.sessions.factory.home))


@method("session/diff", "read", errors=[StorageFailedError])
async def diff(call: Call, params: DiffParams) -> Diff:
    """What the agent did to files, by its tools and its commands alike.

    In a private copy, with no entry named, it is all the work that has not been applied.
    """
    session = await call.session()
    call.let_others_in()
    return Diff(
        files=await session.diff(
            params.from_, params.to, from_start=params.from_start, signal=call.signal
        )
    )


@method("session/label", errors=[StorageFailedError])
async def label(call: Call, params: LabelParams) -> Done:
    """Set or clear the label of an entry."""
    (await call.session()).label(params.entry_id, params.label)
    return Done()


@method("session/rename", errors=[StorageFailedError])
async def rename(call: Call, params: RenameParams) -> Done:
    """Set or clear the session's name."""
    (await call.session()).rename(params.name)
    return Done()


@method("session/export", errors=[ConflictError, StorageFailedError])
async def export(call: Call, params: ExportParams) -> Exported:
    """Write the whole session as JSONL, or its current branch as Markdown or one HTML page."""
    session = await call.session()
    path = await session.export(params.path, params.format, overwrite=params.overwrite)
    return Exported(path=str(path))
