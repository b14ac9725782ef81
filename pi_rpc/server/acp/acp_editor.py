"""Reads and writes text files through the ACP client, which may hold unsaved changes.

Editors drop a byte order mark and change line ends, each in its own way. So the disk says what
form a file has, and the client only what text.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio

from pi_rpc.api.client_link import Ask, ClientFailedError
from pi_rpc.api.editor.text_edits import plain_text, with_line_ends_of
from pi_rpc.server.acp.acp_params import FileAbilities
from pi_rpc.types.jsonio import JsonObject, without_surrogates
from pi_rpc.workspace.atomic import FileChangedError
from pi_rpc.workspace.copies.place import copy_around
from pi_rpc.workspace.editor import Editor, EditRefusedError, Write
from pi_rpc.workspace.environment import Environment
from pi_rpc.workspace.positions import with_lf

READ_DEADLINE = 10.0
WRITE_DEADLINE = 60.0
"""A client may ask its user first, or run a formatter."""
MAX_TEXT_BYTES = 4 * 1024 * 1024

_BOM = "\ufeff"
_DIFFERS = (
    "The file on disk is not what was written: the editor has not saved it, or has reformatted it."
)


@dataclass(frozen=True)
class _Versions:
    """Holds a file's text on the disk, and its text in the client."""

    stored: str | None
    """`None` if there is no file."""
    shown: str | None
    """`None` if the client does not serve it."""

    @property
    def is_unsaved(self) -> bool:
        return self.shown is not None and plain_text(self.shown) != plain_text(self.stored or "")

    @property
    def current(self) -> str | None:
        if self.shown is None or not self.is_unsaved:
            return self.stored
        stored = self.stored or ""
        mark = _BOM if stored.startswith(_BOM) else ""
        return mark + with_line_ends_of(stored, self.shown.removeprefix(_BOM))

    def in_form_shown(self, text: str) -> str:
        """Removes what the client leaves out when it reads, since it may add that as it saves."""
        stored, shown = self.stored or "", self.shown or self.stored or ""
        if stored.startswith(_BOM) and not shown.startswith(_BOM):
            text = text.removeprefix(_BOM)
        return with_lf(text) if "\r" in stored and "\r" not in shown else text


class AcpEditor(Editor):
    """The files that an ACP client reads and writes for us."""

    def __init__(
        self, environment: Environment, can: FileAbilities, ask: Ask, session_id: str
    ) -> None:
        super().__init__(environment.files)
        self._cwd = environment.root
        self._can = can
        self._ask = partial(ask, session_id)
        self._only_in_client: set[Path] = set()
        """The paths with no file for which the client has shown text."""
        self.replaced: dict[str, str | None] = {}
        """This holds the text that each path's latest write replaced, until its diff is shown."""

    @property
    def takes_edits(self) -> bool:
        return self._can.write_text_file

    async def open_text(self, path: Path) -> str | None:
        versions = await self._versions(path) if self._can.read_text_file else None
        return versions.current if versions and versions.shown is not None else None

    async def unsaved_text(self, path: Path) -> str | None:
        versions = await self._versions(path) if self._can.read_text_file else None
        return versions.current if versions and versions.is_unsaved else None

    async def replace_unsaved_text(self, path: Path, old: str, new: str) -> None:
        versions = await self._versions(path)
        if versions is None or plain_text(versions.shown or "") != plain_text(old):
            raise FileChangedError
        await self._send(path, versions.in_form_shown(new))
        await self._restore_form(path, new)

    async def read(self, path: Path, size: int, start: int = 0) -> bytes:
        versions = await self._versions(path) if self._can.read_text_file else None
        if versions and (text := versions.current) is not None:
            return text.encode()[start : start + size]
        return await self.disk.read(path, size, start)

    async def read_before_write(self, path: Path, size: int) -> bytes:
        """Does not ask the client about a new file, since `write` asks just before it writes."""
        if path not in self._only_in_client:
            await self.disk.read(path, 1)  # This raises if there is no file.
        return await self.read(path, size)

    async def write(self, path: Path, data: bytes, replacing: bytes | None = None) -> list[str]:
        versions, text = await self._versions(path), _as_text(data)
        if versions and text is not None and self._takes_writes(path, versions):
            current = (versions.current or "").encode()
            if replacing not in (None, current):
                raise FileChangedError
            write = Write(
                current if versions.is_unsaved else None, text.encode(), through_editor=True
            )
            with self.noting(path, write, unless=EditRefusedError):
                await self._send(path, versions.in_form_shown(text))
            notes = await self._restore_form(path, text)
        elif versions and versions.is_unsaved:
            raise OSError(
                "it has unsaved changes in the editor, which cannot take this write. "
                "Ask the user to save it"
            )
        else:
            notes = await super().write(path, data, replacing)
        self.replaced[str(path)] = versions.current if versions else None
        return notes

    def _takes_writes(self, path: Path, versions: _Versions) -> bool:
        if not self._can.write_text_file:
            return False
        if copy_around(path):  # It is outside the client's project, where a write may be refused.
            return versions.is_unsaved
        if versions.stored is not None and self._can.read_text_file:
            return versions.shown is not None
        return versions.is_unsaved or path.is_relative_to(self._cwd)

    async def _versions(self, path: Path) -> _Versions | None:
        """Returns the file's two texts, or `None` if it cannot travel as JSON text."""
        if without_surrogates(str(path)) != str(path):
            return None
        try:
            stored = await self._stored(path)
        except FileNotFoundError:
            if shown := await self._shown(path):
                self._only_in_client.add(path)
            return _Versions(None, shown)
        except OSError:
            return None  # The disk will say why, in the words that fit the operation.
        return None if stored is None else _Versions(stored, await self._shown(path))

    async def _stored(self, path: Path) -> str | None:
        return _as_text(await self.disk.read(path, MAX_TEXT_BYTES + 1))

    async def _shown(self, path: Path) -> str | None:
        if self._can.read_text_file:
            with suppress(ClientFailedError):
                answer = await self._request("fs/read_text_file", path, {}, READ_DEADLINE)
                if isinstance(answer, dict) and isinstance(text := answer.get("content"), str):
                    return without_surrogates(text)
        return None

    async def _send(self, path: Path, text: str) -> None:
        await anyio.Path(path.parent).mkdir(parents=True, exist_ok=True)
        try:
            await self._request("fs/write_text_file", path, {"content": text}, WRITE_DEADLINE)
        except ClientFailedError as error:  # It may be a refusal, so the disk is no way round.
            raise EditRefusedError(f"the editor did not take it. {error}".rstrip(".")) from None

    async def _restore_form(self, path: Path, text: str) -> list[str]:
        """Puts back the line ends and the mark, if the client saved the text without them."""
        saved = None
        with suppress(OSError):
            saved = await self._stored(path)
        if saved is None or plain_text(saved) != plain_text(text):
            return [_DIFFERS]
        if saved != text:
            await self.disk.write(path, text.encode(), saved.encode())
        return []

    async def _request(self, method: str, path: Path, more: JsonObject, deadline: float) -> object:
        with anyio.move_on_after(deadline):
            return await self._ask(method, {"path": str(path), **more})
        raise OSError(
            f"the editor did not answer {method} within {deadline:g} s, so what it holds is "
            "not known. Read the file before you go on"
        )


def _as_text(data: bytes) -> str | None:
    if len(data) <= MAX_TEXT_BYTES and b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode()
    return None
