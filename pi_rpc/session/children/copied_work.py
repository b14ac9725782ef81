"""Merges the work of a child that had a private copy, as a change that its parent's call makes."""

import time
from typing import TYPE_CHECKING, NamedTuple

from pi_rpc.session.checkpoints.delegation import Delegation, TimedRecord
from pi_rpc.session.permissions import PermissionPolicy
from pi_rpc.tools.tool import ToolError
from pi_rpc.tools.write import WRITE
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import PiRpcError
from pi_rpc.workspace.checkpoints.running_calls import Span
from pi_rpc.workspace.workspace import Workspace

if TYPE_CHECKING:
    from pi_rpc.session.agent_session import AgentSession


class CopiedWork(NamedTuple):
    applied: list[str]
    problem: str | None = None
    """If set, the merge was tried and nothing was applied."""


async def merge_work(
    child: "AgentSession", policy: PermissionPolicy, delegation: Delegation, stop: AbortSignal
) -> CopiedWork:
    """Applies all the work or none. The policy and the delegation are the parent's."""
    checkpoints = delegation.checkpoints
    try:
        async with delegation.folder.editing:
            for file in (await child.apply(dry_run=True, signal=stop)).files or ():
                if not stop.aborted and (
                    why := await _why_refused(file.path, policy, checkpoints.workspace)
                ):
                    return CopiedWork([], f"Nothing was applied. {file.path}: {why}")
            started_ns = time.time_ns()
            record = await child.copies.apply_into(checkpoints.store, stop)
            span = Span(started_ns, time.time_ns())
            await delegation.adopt(TimedRecord(record, span, started_ns))
    except PiRpcError as error:
        return CopiedWork([], error.message)
    return CopiedWork(sorted(record.as_user_sees))


async def _why_refused(path: str, policy: PermissionPolicy, workspace: Workspace) -> str | None:
    """Says why the parent could not write a file, or only after an approval of its own.

    An ordinary change is not put to the user again, since the child had to ask before making it.
    """
    place = workspace.cwd / path
    try:
        ruling = await policy.rule_on(WRITE.bind(workspace), {"path": str(place), "content": ""})
        if ruling.needs_approval and ruling.caution:
            return ruling.caution
        refusal = await workspace.sandbox.refusal(place, write=True)
    except (ToolError, OSError) as error:
        return str(error).removeprefix("Not run: ")
    return f"the sandbox denies it: {refusal}." if refusal else None
