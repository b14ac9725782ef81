"""Runs a server under test in a scratch folder. Nothing that it does can stall or crash us."""

import os
import signal
import subprocess
from base64 import b64decode
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import anyio

from pi_rpc.server.framing import FrameDecoder, Framing
from pi_rpc.store.layout import project_folder
from pi_rpc.testing.forker import bare_environment
from pi_rpc.testing.transcripts.format import Binary, Content, FileCheck, Header, Traffic
from pi_rpc.testing.transcripts.ordering import SeqCheck
from pi_rpc.testing.transcripts.patterns import DepartureError, Variables, mismatch, shown
from pi_rpc.types.errors import PiRpcError
from pi_rpc.types.jsonio import decode_json, encode_json

_READ_SIZE = 256 * 1024
_POLL_SECONDS = 0.005


class ProcessHandle(Protocol):
    """A server's process leads a process group of its own."""

    pid: int

    def poll(self) -> int | None: ...


class Launcher(Protocol):
    """A launcher starts servers. It is a `Forker` or a `ServerCommand`."""

    def spawn(
        self, flags: Sequence[str], *, cwd: Path, env: Mapping[str, str], stdio: Sequence[int]
    ) -> ProcessHandle: ...


@dataclass(frozen=True)
class ServerCommand:
    """Starts any implementation of the server from its command line."""

    argv: Sequence[str]

    def spawn(
        self, flags: Sequence[str], *, cwd: Path, env: Mapping[str, str], stdio: Sequence[int]
    ) -> ProcessHandle:
        stdin, stdout, stderr = stdio
        return subprocess.Popen(
            [*self.argv, *flags],
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )


class ServerProcess:
    def __init__(self, framing: Framing) -> None:
        self.seqs = SeqCheck()
        self._decoder = FrameDecoder(framing=framing)
        self._process: ProcessHandle | None = None
        self._problem: DepartureError | None = None
        self._output_ended = False
        self._changed = anyio.Event()
        self._closing = ExitStack()

    async def start(
        self, launcher: Launcher, flags: Sequence[str], cwd: Path, env: Mapping[str, str], log: Path
    ) -> None:
        (their_input, input), (output, their_output) = os.pipe(), os.pipe()
        os.set_blocking(input, False)
        self._input = self._closing.enter_context(os.fdopen(input, "wb", buffering=0))
        self._output = self._closing.enter_context(os.fdopen(output, "rb", buffering=0))
        stdio = [their_input, their_output, os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)]
        spawn = partial(launcher.spawn, flags, cwd=cwd, env=env, stdio=stdio)
        try:
            with anyio.CancelScope(shield=True):  # Or nobody would know to end it.
                self._process = await anyio.to_thread.run_sync(spawn)
        except (OSError, ValueError) as error:
            raise DepartureError(f"The server could not be started: {error}") from None
        finally:
            for descriptor in stdio:
                os.close(descriptor)

    async def read(self, on_message: Callable[[Traffic], None]) -> None:
        """Reads messages until the output ends or breaks the protocol."""
        try:
            while not self._output_ended:
                await anyio.wait_readable(self._output)
                data = self._output.read(_READ_SIZE)
                self._output_ended = not data
                for frame in self._decoder.feed(data) if data else self._decoder.finish():
                    on_message(self._checked(frame))
                self._announce_change()
        except DepartureError as problem:
            self._problem = problem
            self._announce_change()

    async def more(self) -> None:
        """Wait for more output."""
        if self._problem:
            raise self._problem
        if self._output_ended:
            raise DepartureError(f"The server exited with status {await self.exit_status()}.")
        await self._changed.wait()

    async def call_on_failure(self, callback: Callable[[], None]) -> None:
        while not (self._problem or self._output_ended):
            await self._changed.wait()
        callback()

    async def write(self, data: bytes) -> None:
        """Writes to the server. If it is gone, the next wait for its output says so."""
        rest = memoryview(data)
        with suppress(BrokenPipeError):
            while rest:
                await anyio.wait_writable(self._input)
                rest = rest[self._input.write(rest) or 0 :]

    def end_input(self) -> None:
        self._input.close()

    async def exit_status(self) -> int:
        """Returns the server's exit status, once all its output has been read."""
        while self._problem or not self._output_ended:
            await self.more()
        return await self._ended()

    async def kill(self) -> None:
        if self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            with anyio.CancelScope(shield=True):
                await self._ended()
            self._process = None

    async def aclose(self) -> None:
        """Kills the server and closes its pipes. `read` must have ended or been cancelled."""
        with self._closing:
            await self.kill()

    async def _ended(self) -> int:
        assert self._process
        while (status := self._process.poll()) is None:  # noqa: ASYNC110 - only a thread could wait.
            await anyio.sleep(_POLL_SECONDS)
        return status

    def _announce_change(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    def _checked(self, frame: bytes | PiRpcError) -> Traffic:
        if isinstance(frame, PiRpcError):
            raise DepartureError(f"The server's output is not framed properly. {frame.message}")
        try:
            message: Traffic = decode_json(frame)
        except ValueError:
            raise DepartureError(f"The server printed what is no JSON: {shown(frame)}") from None
        for each in message if isinstance(message, list) and message else [message]:
            if not isinstance(each, dict) or not _is_json_rpc(each):
                raise DepartureError(f"The server sent what is no JSON-RPC 2.0: {shown(frame)}")
            if problem := self.seqs.problem(each):
                raise DepartureError(f"An event is out of sequence. {problem} {shown(each)}")
        return message


def _is_json_rpc(message: Mapping[str, object]) -> bool:
    is_one_kind = len(message.keys() & {"method", "result", "error"}) == 1
    has_address = "method" in message or "id" in message
    return message.get("jsonrpc") == "2.0" and is_one_kind and has_address


def places_of(project: Path, home: Path) -> dict[str, str]:
    agent_dir = home / ".pi" / "agent"
    sessions = project_folder(agent_dir, project)
    paths = {"project": project, "home": home, "agentDir": agent_dir, "sessions": sessions}
    return {name: str(path) for name, path in paths.items()}


def bytes_of(content: str | Binary) -> bytes:
    if isinstance(content, Binary):
        return b64decode(content.base64)
    return content.encode("utf-8", "surrogatepass")


class Scratch:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.project = self.root / "project"
        self.places = places_of(self.project, self.root / "home")

    def lay_out(self, header: Header, variables: Variables) -> None:
        self.project.mkdir()
        (self.root / "tmp").mkdir()
        Path(self.places["agentDir"]).mkdir(parents=True)
        _write(self.project, header.files, variables)
        _write(Path(self.places["agentDir"]), header.agent_files, variables)
        _write(Path(self.places["sessions"]), header.sessions, variables)

    def environment(self, given: Mapping[str, str | None]) -> dict[str, str]:
        own = {
            "HOME": self.places["home"],
            "PI_CODING_AGENT_DIR": self.places["agentDir"],
            "TMPDIR": str(self.root / "tmp"),
        }
        merged = {**bare_environment(), **own, **given}
        return {name: value for name, value in merged.items() if value is not None}

    def check(self, check: FileCheck, variables: Variables) -> None:
        try:
            text = (
                Path(self.project, variables.fill(check.file)).read_bytes().decode(errors="replace")
            )
        except OSError as error:
            raise DepartureError(f"{check.file}: {error.strerror}.") from None
        if check.text is not None and (differences := variables.match(check.text, text)):
            raise mismatch(f"{check.file} has another text.", differences, text)
        for phrase in variables.fill(check.contains):
            if phrase not in text:
                raise DepartureError(f"{check.file} lacks {phrase!r}.")


def _write(folder: Path, files: Mapping[str, Content], variables: Variables) -> None:
    for name, content in files.items():
        path = folder / name
        try:
            (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if not name.endswith("/"):
                path.write_bytes(data := _file_bytes(variables.fill(content)))
                path.chmod(0o755 if data.startswith(b"#!") else 0o644)
        except (OSError, ValueError) as error:
            raise DepartureError(f"The file {name} cannot be made: {error}") from None


def _file_bytes(content: Content) -> bytes:
    if not isinstance(content, list):
        return bytes_of(content)
    lines = (bytes_of(line) if isinstance(line, str) else encode_json(line) for line in content)
    return b"".join(line + b"\n" for line in lines)
