"""The native dialect, which is our own JSON-RPC methods together with LSP's document sync.

A change to a document applies at once, and waits for no request.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import dropwhile

from anyio.abc import TaskGroup
from pydantic import ValidationError

from pi_rpc.api.admission import Admission
from pi_rpc.api.client_link import ClientLink
from pi_rpc.api.connection import Connection
from pi_rpc.api.editor.buffers import Buffer, Buffers
from pi_rpc.api.editor.lsp_types import (
    DidChangeParams,
    DidOpenParams,
    DidSaveParams,
    DocumentParams,
)
from pi_rpc.api.jsonrpc import Refusal
from pi_rpc.api.methods.table import METHODS
from pi_rpc.api.native_frontend import NativeFrontend
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.held_elsewhere import hand_over_when_asked
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.server.jsonrpc_endpoint import JsonRpcEndpoint
from pi_rpc.server.outbox import Outbox
from pi_rpc.types.errors import describe_invalid

logger = logging.getLogger(__name__)

_MAX_STEPWISE_CHARS = 10_000_000


class NativeDialect(JsonRpcEndpoint):
    def __init__(
        self,
        outbox: Outbox,
        factory: SessionFactory,
        startup: Startup,
        tasks: TaskGroup,
        on_exit: Callable[[int], None],
    ) -> None:
        link, admission = ClientLink(outbox, "$/cancelRequest", "id"), Admission()
        frontend = NativeFrontend(link, admission, tasks)
        connection = Connection(METHODS, frontend, admission, outbox.drain, factory, startup, tasks)
        super().__init__(connection, link, outbox, on_exit)
        self._buffers = frontend.buffers
        tasks.start_soon(_hand_over_until_closed, connection)

    def _take_control_message(self, method: str, params: object) -> bool:
        if method not in _SYNC_METHODS:
            return super()._take_control_message(method, params)
        sync_document(self._buffers, method, params)
        return True

    def _miss_frame(self, frame: bytes | Refusal) -> None:
        """Puts every document out of sync if the frame may have held a change to one."""
        if not isinstance(frame, bytes) or b"didChange" in frame:
            for buffer in self._buffers.by_uri.values():
                buffer.in_sync = False


async def _hand_over_until_closed(connection: Connection[NativeFrontend]) -> None:
    with connection.admission.closing.scope():
        await hand_over_when_asked(connection.sessions)


def sync_document(buffers: Buffers, method: str, params: object) -> None:
    """Applies a notification. One that cannot be applied puts its document out of sync."""
    try:
        _SYNC_METHODS[method](buffers, params)
    except ValueError as error:
        logger.warning("%s was not applied: %s", method, describe_invalid(error))
        with suppress(ValidationError):
            uri = DocumentParams.model_validate(params).text_document.uri
            if method == "textDocument/didOpen":
                buffers.by_uri[uri] = Buffer(uri, "", 0)
            if buffer := buffers.named(uri):
                buffer.in_sync = False


@cache
def _import_pygls_in_background() -> None:
    """Imports pygls, which takes a quarter of a second and is needed only for a change."""
    name = "pi_rpc.server.text_changes"
    threading.Thread(target=import_module, args=[name], name="pygls import", daemon=True).start()


def _open(buffers: Buffers, params: object) -> None:
    document = DidOpenParams.model_validate(params).text_document
    buffers.by_uri[document.uri] = Buffer(document.uri, document.text, document.version)
    _import_pygls_in_background()


def _change(buffers: Buffers, params: object) -> None:
    from pi_rpc.server.text_changes import apply_changes

    checked = DidChangeParams.model_validate(params)
    version, changes = checked.text_document.version, checked.content_changes
    if not (buffer := buffers.named(checked.text_document.uri)):
        return
    has_whole_text = any(change.range is None for change in changes)
    if version < buffer.reported_version + (0 if has_whole_text or not changes else 1):
        raise ValueError(f"version {version} came after version {buffer.reported_version}")
    buffer.reported_version = version
    if not buffer.in_sync:
        changes = list(dropwhile(lambda change: change.range is not None, changes))
    # The text that an edit of ours waits for may be there only between two of the changes.
    is_cheap = len(changes) * len(buffer.reported_text) <= _MAX_STEPWISE_CHARS
    steps = [[each] for each in changes] if buffer.is_awaited and is_cheap else [changes]
    for step in filter(None, steps):
        buffer.changed(apply_changes(buffer.reported_text, step, buffers.encoding), version)


def _save(buffers: Buffers, params: object) -> None:
    checked = DidSaveParams.model_validate(params)
    buffer = buffers.named(checked.text_document.uri)
    if buffer and not buffer.in_sync and checked.text is not None:
        buffer.changed(checked.text, buffer.reported_version)
    buffers.note_save(checked.text_document.uri)


def _close(buffers: Buffers, params: object) -> None:
    buffers.by_uri.pop(DocumentParams.model_validate(params).text_document.uri, None)


_SYNC_METHODS: dict[str, Callable[[Buffers, object], None]] = {
    "textDocument/didOpen": _open,
    "textDocument/didChange": _change,
    "textDocument/didSave": _save,
    "textDocument/didClose": _close,
}
