"""Works out what the files held at an earlier entry, as far as the checkpoints know."""

from contextlib import AsyncExitStack, suppress
from pathlib import Path

from pi_rpc.session.checkpoints.restore import Restore
from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints
from pi_rpc.session.checkpoints.timeline import Timeline
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.clock_and_ids import from_iso
from pi_rpc.types.state import Position
from pi_rpc.workspace.checkpoints.changes import Version, blob_sizes
from pi_rpc.workspace.checkpoints.objects import read_blobs
from pi_rpc.workspace.copies.snapshot import Content
from pi_rpc.workspace.threads import run_in_daemon_thread


async def earlier_files(
    checkpoints: SessionCheckpoints, entry_id: str, position: Position, signal: AbortSignal
) -> dict[Path, Content | None]:
    """Returns, by real path, the files that have changed since. `None` is no file."""
    store, restore = checkpoints.store, Restore(checkpoints, entry_id, position, None, force=True)
    async with AsyncExitStack() as stack:
        with checkpoints.as_request(signal):
            if not (timeline := await checkpoints.timeline()).is_empty:
                await stack.enter_async_context(store.in_use())
        agents = (await restore.preview(signal)).record.as_user_sees
        with checkpoints.as_request(signal):
            versions = await _changed_by_others(checkpoints, timeline, entry_id, position)
            versions |= {path: change.after for path, change in agents.items()}
            blobs = blob_sizes(versions.values())
            contents = await read_blobs(store.git, blobs) if blobs else {}
    return {
        store.root / path: then and Content(then.mode, contents[then.blob or ""])
        for path, then in versions.items()
    }


async def _changed_by_others(
    checkpoints: SessionCheckpoints, timeline: Timeline, entry_id: str, position: Position
) -> dict[str, Version | None]:
    """Returns the last known version of each file that the disk shows to have changed since."""
    store, entries = checkpoints.store, checkpoints.manager.get_entries()
    moment = timeline.moment(entry_id, position)
    then_ns = (from_iso(checkpoints.manager.get_entry(entry_id)["timestamp"]) + 1) * 10**6
    # What only another session has seen may be weeks out of date.
    seen = await store.seen_by(then_ns) if timeline.has_run_a_command_by(moment) else {}

    def find() -> dict[str, Version | None]:
        left = timeline.left_by(moment)
        known: dict[str, Version | None] = {path: version for path, (_, version) in seen.items()}
        for path, (number, version) in left.items():
            if path not in seen or seen[path][0] // 10**6 <= from_iso(entries[number]["timestamp"]):
                known[path] = version
        return {
            path: version
            for path, version in known.items()
            if (version is None or version.blob)
            # A snapshot does not say when a file went, so only the session's own come back.
            and _changed_ns(store.root / path, or_its_folder=path in left) > then_ns
        }

    return await run_in_daemon_thread(find)


def _changed_ns(file: Path, *, or_its_folder: bool) -> int:
    for each in [file, *file.parents] if or_its_folder else [file]:
        with suppress(OSError):
            return each.lstat().st_ctime_ns
    return 0
