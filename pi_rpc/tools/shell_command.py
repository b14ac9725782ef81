"""Runs one shell command, and keeps what it prints as a terminal would show it."""

import codecs
import errno
import os
import shutil
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack
from copy import copy
from pathlib import Path

from pi_rpc.tools.builtin_base import require_cwd
from pi_rpc.tools.output_file import OutputFile
from pi_rpc.tools.screen import EscapeFilter, TerminalScreen, without_escapes
from pi_rpc.tools.tool import ToolError
from pi_rpc.tools.truncation import Excerpt
from pi_rpc.types.jsonio import without_surrogates
from pi_rpc.workspace.environment import Environment
from pi_rpc.workspace.locations import absolute
from pi_rpc.workspace.processes import Process, default_shell
from pi_rpc.workspace.redaction import StreamRedactor
from pi_rpc.workspace.workspace import Workspace

COULD_NOT_RUN = 126  # As in a shell.
# Nobody is there to close an editor, turn a page or answer a prompt.
_UNATTENDED = {
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
}


class CommandOutput:
    """Keeps the two ends of the unread output in memory, and saves long output to a file."""

    def __init__(self, folder: Path, secrets: Collection[str], *, streams_returns: bool) -> None:
        self.file: OutputFile | None = None
        self._folder = folder
        self._streams_returns = streams_returns
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._filter = EscapeFilter()
        self._screen = TerminalScreen()
        # Drawing can spoil a key so that it is missed, or put together one that codes had split.
        self._as_printed, self._as_streamed, self._as_drawn = (
            StreamRedactor(secrets) for _ in range(3)
        )
        self._unread = Excerpt()
        self._unsettled_when_read = ""
        self._has_ended = False

    def feed(self, data: bytes, *, final: bool = False) -> str:
        """Takes in what was printed, and returns it as front ends are to be sent it."""
        printed = self._as_printed.feed(self._decoder.decode(data, final), final=final)
        filtered = self._filter.feed(printed)
        settled = self._screen.feed(filtered)
        self._has_ended = final
        self._keep(settled + self._screen.unsettled if final else settled)
        streamed = without_escapes(filtered)
        if not self._streams_returns:
            streamed = streamed.replace("\r", "")
        return self._as_streamed.feed(streamed, final=final)

    def read(self) -> Excerpt:
        """Returns what has been printed since the last read."""
        if not self._has_ended:
            self._keep(self._screen.settle())
        unread, unsettled = self._unread, self._unsettled()
        if unread.size or unsettled != self._unsettled_when_read:
            unread = unread.plus(unsettled)
        self._unread, self._unsettled_when_read = Excerpt(), unsettled
        return unread

    def save(self) -> OutputFile:
        """Keeps all the output in a file from now on. It must come before the first read."""
        if self.file is None:
            self.file = OutputFile(self._folder)
            self.file.append(self._unread.tail.decode(), self._unsettled())
        return self.file

    def _keep(self, settled: str) -> None:
        text = self._as_drawn.feed(settled, final=self._has_ended)
        unread = self._unread.plus(text) if text else self._unread
        if self.file or unread.is_too_long:
            file = self.save()
            file.append(text, "" if file.error else self._unsettled())
            if self._has_ended:
                file.close()
        self._unread = unread

    def _unsettled(self) -> str:
        return "" if self._has_ended else copy(self._as_drawn).feed(self._screen.unsettled)


class ShellCommand:
    """Runs one shell command. `output` holds what it printed, however the run ended."""

    def __init__(
        self, workspace: Workspace, environment: Environment, text: str, *, by_user: bool = False
    ) -> None:
        self.text = text
        self.process: Process | None = None
        self._workspace = workspace
        self._environment = environment
        self._options = workspace.options()
        self.output = CommandOutput(
            workspace.spill_dir, self._options.secrets, streams_returns=not by_user
        )

    async def run(
        self, report: Callable[[str], Awaitable[None]], timeout: float | None = None
    ) -> int | None:
        """Returns the exit code, or `None` on a timeout. Cancellation kills all that it started."""
        async with AsyncExitStack() as stack:
            process = None
            try:
                self.process = process = await self._start(stack, timeout)
                async for data in process:
                    if text := self.output.feed(data):
                        await report(text)
                exit_code = await process.wait()
            finally:
                rest = self.output.feed(process.read_waiting() if process else b"", final=True)
        if rest:
            await report(rest)
        return None if process.timed_out else exit_code

    async def _start(self, stack: AsyncExitStack, timeout: float | None) -> Process:
        require_cwd(self._workspace)
        cwd, given = self._workspace.cwd, self._options.environment
        variables = {**(os.environ if given is None else given), **_UNATTENDED, "PWD": str(cwd)}
        starting = self._environment.spawn(
            self._argv(), cwd=cwd, variables=variables, timeout=timeout, keep_jobs=True
        )
        try:
            return await stack.enter_async_context(starting)
        except OSError as error:
            advice = " Write it to a file, and run that." if error.errno == errno.E2BIG else ""
            raise ToolError(f"Cannot start the command: {error.strerror}.{advice}") from error

    def _argv(self) -> list[str]:
        script = "\n".join(filter(None, [self._options.command_prefix, self.text]))
        if "\0" in script:
            raise ToolError(r"A command cannot hold a NUL character. Spell it \0 for printf.")
        wanted = self._options.shell_path or default_shell()
        shell = shutil.which(absolute(wanted, self._workspace.cwd) if "/" in wanted else wanted)
        if shell is None:
            raise ToolError(f"There is no shell {wanted}. Correct the shellPath setting.")
        # The shell gets UTF-8, even if our locale cannot spell the command.
        return [str(shell), "-c", os.fsdecode(without_surrogates(script).encode())]
