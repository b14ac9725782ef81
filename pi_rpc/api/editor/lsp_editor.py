"""Reads and edits an open document through the editor, and any other file on the disk."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from pydantic import ValidationError

from pi_rpc.api.client_link import Ask, ClientFailedError
from pi_rpc.api.editor import diagnostics
from pi_rpc.api.editor.buffers import Buffer, Buffers
from pi_rpc.api.editor.lsp_types import (
    ApplyEditAnswer,
    ApplyEditParams,
    DocumentEdit,
    EditedDocument,
    TextEdit,
    WorkspaceEdit,
)
from pi_rpc.api.editor.text_edits import text_edits, with_line_ends_of
from pi_rpc.workspace.atomic import FileChangedError
from pi_rpc.workspace.charsets import UTF_8, detect_charset
from pi_rpc.workspace.disk_files import Files
from pi_rpc.workspace.editor import Editor, EditRefusedError, Write
from pi_rpc.workspace.positions import PositionEncoding
from pi_rpc.workspace.threads import run_in_daemon_thread

APPLY_DEADLINE = 5.0
REPORT_DEADLINE = 2.0
"""How long to wait for the `didChange` that follows an edit."""
SAVE_DEADLINE = 5.0
DIAGNOSTICS_DEADLINE = 2.0

_DIAGNOSED_BYTES = 4 * 1024 * 1024
_UNKNOWN = "The edit may or may not be in the editor's text: read the file before you go on"
_NOT_SAVED = "The change is in the editor and not saved, so commands still see the old file."


class Abilities(NamedTuple):
    """What the client has declared."""

    applies_edits: bool = False
    saves: bool = False
    diagnoses: bool = False
    normalizes_line_ends: bool = False
    lowest_checked_version: int | None = None
    """The client applies an edit to any lower version, however far the text has moved on."""


class LspEditor(Editor):
    """The documents that a client keeps in step through LSP."""

    def __init__(
        self,
        disk: Files,
        buffers: Buffers,
        can: Abilities,
        ask: Ask,
        session_id: str,
        redact: Callable[[str], str],
    ) -> None:
        super().__init__(disk)
        self._redact = redact
        self._buffers = buffers
        self._can = can
        self._ask = ask
        self._session_id = session_id

    @property
    def position_encoding(self) -> PositionEncoding:
        return self._buffers.encoding

    def document_text(self, uri: str) -> str | None:
        return buffer.text if (buffer := self._buffers.named(uri)) else None

    def unsaved_paths(self) -> Collection[Path]:
        return self._buffers.unsaved_paths()

    @property
    def takes_edits(self) -> bool:
        return self._can.applies_edits

    async def open_text(self, path: Path) -> str | None:
        return buffer.text if (buffer := self._buffers.at(path)) else None

    async def unsaved_text(self, path: Path) -> str | None:
        buffer = self._buffers.at(path)
        return buffer.text if buffer and buffer.is_unsaved else None

    async def replace_unsaved_text(self, path: Path, old: str, new: str) -> None:
        if (buffer := self._buffers.at(path)) is None or not buffer.holds(old):
            raise FileChangedError
        if edits := await self._edits_for(buffer, new):
            await self._apply(buffer, edits, new)

    def saves_since(self, time_ns: int) -> Mapping[Path, bool]:
        return self._buffers.saves_since(time_ns)

    async def read(self, path: Path, size: int, start: int = 0) -> bytes:
        if buffer := self._buffer_for(path):
            return buffer.text.encode()[start : start + size]
        return await self.disk.read(path, size, start)

    async def write(self, path: Path, data: bytes, replacing: bytes | None = None) -> list[str]:
        before = await self._findings(path) if self._can.diagnoses else None
        if buffer := self._buffer_for(path):
            notes = await self._write_buffer(path, buffer, data, replacing)
        else:
            notes = await super().write(path, data, replacing)
        if before is not None and (after := await self._findings(path)):
            errors = diagnostics.introduced(before, after)
            notes += [diagnostics.describe(errors, self._redact)] if errors else []
        return notes

    def _buffer_for(self, path: Path) -> Buffer | None:
        """Returns the buffer through which a file is read and written, or `None` for the disk.

        Reads come from where writes go, so that a write to the disk keeps the file's bytes.
        """
        buffer = self._buffers.at(path)
        standing = buffer and buffer.standing()
        edits_and_saves = self._can.applies_edits and self._can.saves
        in_use = standing == "unsaved" or (standing == "saved" and edits_and_saves)
        return buffer if in_use else None

    async def _write_buffer(
        self, path: Path, buffer: Buffer, data: bytes, replacing: bytes | None
    ) -> list[str]:
        old, was_unsaved = buffer.text, buffer.is_unsaved
        if not self._can.applies_edits:
            raise OSError(
                "it has unsaved changes in the editor, which takes no edits from us. "
                "Ask the user to save it"
            )
        if replacing not in (None, old.encode()):
            raise FileChangedError
        new = data.decode((detect_charset(data) or UTF_8).name, "replace")
        if self._can.normalizes_line_ends:
            new = with_line_ends_of(old, new)
        if edits := await self._edits_for(buffer, new):
            write = Write(old.encode() if was_unsaved else None, new.encode(), through_editor=True)
            with self.noting(path, write, unless=EditRefusedError):
                await self._apply(buffer, edits, new)
        # Only our own change is ours to save, and the user may have typed since.
        if was_unsaved or not buffer.holds(new):
            return [_NOT_SAVED]
        return await self._save(buffer)

    async def _edits_for(self, buffer: Buffer, new: str) -> list[TextEdit]:
        old, version = buffer.text, buffer.version
        edits = await run_in_daemon_thread(lambda: text_edits(old, new, self._buffers.encoding))
        if not self._is_at(buffer, version):
            raise FileChangedError
        return edits

    async def _apply(self, buffer: Buffer, edits: list[TextEdit], new: str) -> None:
        """Applies edits and checks the text, since Neovim says `applied` for those it skipped."""
        version = buffer.version
        with buffer.awaiting(new) as reported:
            await self._ask_to_apply(buffer, edits)
            with anyio.move_on_after(REPORT_DEADLINE):
                await reported.wait()
        if reported.is_set():
            return
        if not self._is_at(buffer, version):
            raise OSError(f"it changed in the editor at the same moment. {_UNKNOWN}")
        buffer.assume(new)

    async def _ask_to_apply(self, buffer: Buffer, edits: list[TextEdit]) -> None:
        version = max(buffer.version, self._can.lowest_checked_version or buffer.version)
        document = EditedDocument(uri=buffer.uri, version=version)
        edit = WorkspaceEdit(document_changes=[DocumentEdit(text_document=document, edits=edits)])
        params = ApplyEditParams(session_id=self._session_id, edit=edit).to_json()
        try:
            answer = ApplyEditAnswer.model_validate(
                await self._ask(self._session_id, "workspace/applyEdit", params, APPLY_DEADLINE)
            )
        except ClientFailedError as error:
            raise OSError(f"{error} {_UNKNOWN}") from None
        except ValidationError:
            raise OSError(f"the editor's answer made no sense. {_UNKNOWN}") from None
        if not answer.applied:
            reason = f" ({answer.failure_reason})" if answer.failure_reason else ""
            raise EditRefusedError(f"the editor refused the edit{reason}. Read the file again")

    async def _save(self, buffer: Buffer) -> list[str]:
        """Asks the client to save. The disk says whether it worked, whatever the answer."""
        buffer.expect_save()
        with suppress(ClientFailedError):
            await self._ask(self._session_id, "client/save", {"uri": buffer.uri}, SAVE_DEADLINE)
        return [f"The editor failed to save it. {_NOT_SAVED}"] if buffer.is_unsaved else []

    def _is_at(self, buffer: Buffer, version: int) -> bool:
        is_open = self._buffers.by_uri.get(buffer.uri) is buffer
        return is_open and buffer.in_sync and buffer.version == version

    async def _findings(self, path: Path) -> list[diagnostics.Finding] | None:
        """Returns the file's errors, or `None` if the client does not say."""
        text = ""
        with suppress(OSError):
            text = (await self.read(path, _DIAGNOSED_BYTES)).decode(errors="replace")
        uri = buffer.uri if (buffer := self._buffers.at(path)) else path.as_uri()
        with suppress(ClientFailedError, ValidationError):
            answer = await self._ask(
                self._session_id, "client/diagnostics", {"uri": uri}, DIAGNOSTICS_DEADLINE
            )
            return diagnostics.findings_in(answer, text)
        return None
