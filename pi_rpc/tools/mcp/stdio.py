"""Runs an MCP server as a child process, and talks to it on its standard streams.

The library's own transport would leave the process behind after a SIGKILL of ours, take
seconds to end it, and buffer a line of any length.
"""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import BinaryIO

import anyio
import anyio.lowlevel
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from pi_rpc.tools.mcp.endpoints import (
    MAX_MESSAGE_BYTES,
    TOO_LARGE,
    DisconnectedError,
    StdioTarget,
    Streams,
)
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.jsonio import decode_json, encode_json
from pi_rpc.workspace.environment import Environment
from pi_rpc.workspace.processes import Process

_READ_BYTES = 64 * 1024
_TAIL_BYTES = 16 * 1024
_MAX_STRAY_LINES = 10_000
_STDERR_PAUSE_SECONDS = 0.005  # A flood of logging must not take a whole core.
_LAST_ANSWER_SECONDS = 0.05
_EXIT_SECONDS = 0.5


class StdioTransport:
    def __init__(self, command: StdioTarget, fail: Callable[[DisconnectedError], None]) -> None:
        self.tail = b""
        """This is the server's last output that was not an MCP message."""
        self._command = command
        self._fail = fail

    @asynccontextmanager
    async def open(self, environment: Environment) -> AsyncIterator[Streams]:
        """Starts the server. The block's end closes its input, and cancellation kills it."""
        command = self._command
        async with AsyncExitStack() as stack:
            their_input, input = map(stack.enter_context, _pipe())
            output, their_output = map(stack.enter_context, _pipe())
            starting = environment.spawn(
                command.argv,
                cwd=command.cwd,
                variables=command.environment,
                stdio=(their_input.fileno(), their_output.fileno()),
            )
            process = await stack.enter_async_context(starting)
            their_input.close()
            their_output.close()
            stack.callback(input.close)

            received, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
            outgoing, unsent = anyio.create_memory_object_stream[SessionMessage]()
            for stream in (received, incoming, outgoing, unsent):
                stack.enter_context(stream)
            tasks = await stack.enter_async_context(background_tasks())
            tasks.start_soon(self._watch, process)
            tasks.start_soon(self._read, output.fileno(), received)
            tasks.start_soon(self._write, input.fileno(), unsent)
            yield incoming, outgoing

    async def _watch(self, process: Process) -> None:
        async for data in process:
            self._keep(data)
            await anyio.sleep(_STDERR_PAUSE_SECONDS)
        code = await process.wait()
        await anyio.sleep(_LAST_ANSWER_SECONDS)  # An answer may still be in the pipe.
        self._fail(DisconnectedError(f"exited with code {code}."))

    async def _read(self, pipe: int, messages: ObjectSendStream[SessionMessage]) -> None:
        strays = 0
        async for line in self._lines(pipe):
            if message := _parse(line):
                strays = 0
                with suppress(anyio.BrokenResourceError):  # The client is leaving.
                    await messages.send(message)
                continue
            self._keep(line + b"\n")
            if (strays := strays + 1) == _MAX_STRAY_LINES:
                self._fail(DisconnectedError("floods its output with lines that are not MCP."))
            await anyio.lowlevel.checkpoint()  # One read can hold thousands of lines.
        await self._fail_unless_exiting("closed its output.")

    async def _lines(self, pipe: int) -> AsyncIterator[bytearray]:
        held = bytearray()
        while len(held) <= MAX_MESSAGE_BYTES:
            await anyio.wait_readable(pipe)
            if not (data := os.read(pipe, _READ_BYTES)):
                if held:
                    yield held
                return
            held += data
            if b"\n" in data:
                *lines, held = held.split(b"\n")
                for line in lines:
                    yield line
        self._fail(DisconnectedError(TOO_LARGE))

    async def _write(self, pipe: int, messages: ObjectReceiveStream[SessionMessage]) -> None:
        os.set_blocking(pipe, False)
        async for each in messages:
            value = each.message.model_dump(by_alias=True, mode="json", exclude_unset=True)
            data = memoryview(encode_json(value) + b"\n")
            try:
                while data:
                    await anyio.wait_writable(pipe)
                    with suppress(BlockingIOError):
                        data = data[os.write(pipe, data) :]
            except OSError:
                await self._fail_unless_exiting("closed its input.")

    async def _fail_unless_exiting(self, problem: str) -> None:
        """Waits before it reports a closed pipe, since an exit code would say more."""
        await anyio.sleep(_EXIT_SECONDS)
        self._fail(DisconnectedError(problem))

    def _keep(self, data: bytes | bytearray) -> None:
        self.tail = (self.tail + data)[-_TAIL_BYTES:]


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    reader, writer = os.pipe()
    return os.fdopen(reader, "rb", buffering=0), os.fdopen(writer, "wb", buffering=0)


def _parse(line: bytearray) -> SessionMessage | None:
    if b'"jsonrpc"' not in line:  # Far quicker than failing to parse it.
        return None
    try:
        value = decode_json(line.decode("utf-8-sig", "replace"))
        return SessionMessage(jsonrpc_message_adapter.validate_python(value, by_name=False))
    except ValueError:
        return None
