"""Seeing processes end without asking after their ids."""

import os

import anyio


class Lifeline:
    """A pipe that a command's processes hold open. It ends when the last of them has."""

    def __init__(self, path):
        os.mkfifo(path)
        self._reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.hold = f"exec 9>'{path}'; printf . >&9;"
        """Put this at the start of the command."""

    async def held(self):
        with anyio.fail_after(30):
            await anyio.wait_readable(self._reader)
        assert os.read(self._reader, 1) == b"."

    def is_held(self):
        try:
            return os.read(self._reader, 1024) != b""
        except BlockingIOError:
            return True

    async def released(self):
        with anyio.fail_after(30):
            while self.is_held():
                await anyio.wait_readable(self._reader)

    def close(self):
        os.close(self._reader)
