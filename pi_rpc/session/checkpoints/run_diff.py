"""Makes the diffs of `session/diff`, which show what the agent did to files."""

import sys
from functools import partial

from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints
from pi_rpc.session.checkpoints.timeline import START
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.state import FileDiff
from pi_rpc.workspace.checkpoints.changes import status_of
from pi_rpc.workspace.checkpoints.objects import hunks_of
from pi_rpc.workspace.checkpoints.records import ChangeRecord
from pi_rpc.workspace.patches import patch_header
from pi_rpc.workspace.threads import run_in_daemon_thread

MAX_PATCH_BYTES = 8 * 1024 * 1024
"""For all the files together. Even with every byte escaped, that fits a message."""


async def diff(
    checkpoints: SessionCheckpoints,
    start: str | None,
    end: str | None,
    signal: AbortSignal,
    *,
    from_start: bool = False,
) -> list[FileDiff]:
    start, end = (
        None if x is None else checkpoints.manager.get_entry(x)["id"] for x in (start, end)
    )
    store = checkpoints.store
    with checkpoints.as_request(signal):
        if start or end:
            record = await _between(checkpoints, start, end)
        else:
            record = await (_of_session if from_start else _of_last_run)(checkpoints)
        if not record.changes:
            return []
        async with store.in_use():
            hunks = await hunks_of(store.git, record.changes)
        return await run_in_daemon_thread(partial(describe, checkpoints, record, hunks))


async def _of_session(checkpoints: SessionCheckpoints) -> ChangeRecord:
    timeline = await checkpoints.timeline()
    checkpoints.require_records(timeline, range(START, sys.maxsize))
    return await run_in_daemon_thread(partial(timeline.between, START, sys.maxsize))


async def _of_last_run(checkpoints: SessionCheckpoints) -> ChangeRecord:
    timeline = await checkpoints.timeline()
    if key := timeline.last_run_key:
        found = await run_in_daemon_thread(partial(checkpoints.store.records.read, [key]))
        if key in found:
            return found[key]
    # It only read, is still going, or was cut short by a crash or a fork.
    end = timeline.end_of_work
    start = timeline.prompt_before(end)
    checkpoints.require_records(timeline, range(start + 1, end + 1))
    return await run_in_daemon_thread(partial(timeline.between, start, end))


async def _between(
    checkpoints: SessionCheckpoints, start_id: str | None, end_id: str | None
) -> ChangeRecord:
    end_id = end_id or checkpoints.manager.leaf_id
    timeline = await checkpoints.timeline()
    end = timeline.moment(end_id)
    start = timeline.moment(start_id) if start_id else timeline.prompt_before(end)
    earlier, later = sorted([start_id or end_id, end_id], key=timeline.moment)
    span = range(min(start, end) + 1, max(start, end) + 1)
    checkpoints.require_records(timeline, span, checkpoints.only_on_branch(earlier, later))
    return await run_in_daemon_thread(partial(timeline.between, start, end))


def describe(
    checkpoints: SessionCheckpoints, record: ChangeRecord, hunks: dict[str, bytes]
) -> list[FileDiff]:
    files, room = [], MAX_PATCH_BYTES
    for path, change in record.changes.items():
        patch = None
        if path in hunks and len(hunks[path]) <= room:
            room -= len(hunks[path])
            header = patch_header(path, existed=bool(change.before), exists=bool(change.after))
            patch = checkpoints.workspace.redact(header + hunks[path].decode(errors="replace"))
        files.append(
            FileDiff(
                path=path,
                status=status_of(change),
                patch=patch,
                changed_by="unknown" if path in record.marks else None,
            )
        )
    return files
