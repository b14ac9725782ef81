"""A shell command that the user runs, as with `!command`."""

from collections.abc import Awaitable, Callable

from pi_rpc.tools.shell import ShellCommand
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.records import Record
from pi_rpc.workspace.workspace import Workspace


class BashResult(Record):
    output: str
    """Without escape sequences and carriage returns. Only the end, if `truncated`."""
    exit_code: int | None = None
    cancelled: bool
    truncated: bool
    full_output_path: str | None = None


async def run_user_command(
    workspace: Workspace,
    command: str,
    *,
    report: Callable[[str], Awaitable[None]],
    signal: AbortSignal,
) -> BashResult:
    """Run it to its end or to an abort. Raises `ToolError` if it cannot start."""
    shell = ShellCommand(workspace, command, strip_escapes=True)
    exit_code = None
    if not signal.aborted:
        with signal.scope():
            exit_code = await shell.run(report)
    tail = shell.output.tail()
    return BashResult(
        output=tail.content,
        exit_code=exit_code,
        cancelled=exit_code is None,
        truncated=tail.truncated,
        full_output_path=shell.output.spill_path,
    )
