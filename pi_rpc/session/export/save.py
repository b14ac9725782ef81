"""Writes an export without harming what is already on the disk."""

import os
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import anyio

from pi_rpc.store.manager import SessionManager
from pi_rpc.types.errors import ConflictError, InvalidParamsError, StorageFailedError
from pi_rpc.types.jsonio import without_surrogates
from pi_rpc.workspace.atomic import replace_file

ExportFormat: TypeAlias = Literal["jsonl", "markdown", "html"]

_BY_SUFFIX: dict[str, ExportFormat] = {
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
}


async def save_export(
    manager: SessionManager, path: Path, format: ExportFormat | None, *, overwrite: bool
) -> Path:
    await anyio.to_thread.run_sync(
        partial(export_session, manager, path, format, overwrite=overwrite)
    )
    return path


def export_session(
    manager: SessionManager, path: Path, format: ExportFormat | None, *, overwrite: bool
) -> None:
    """Writes an export, and blocks. Without a format the suffix decides, by default JSONL."""
    if format not in (None, *get_args(ExportFormat)):
        raise InvalidParamsError("format", f"must be one of {get_args(ExportFormat)}")
    own = manager.session_file
    try:
        if own and os.path.realpath(path) == os.path.realpath(own):
            raise ConflictError(f"{path} is the session's own file. Choose another path.", path)
        if not overwrite and (path.exists() or path.is_symlink()):
            raise ConflictError(f"{path} exists. Choose another path, or set overwrite.", path)
        data = _render(manager, format or _BY_SUFFIX.get(path.suffix.lower(), "jsonl"))
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, data, mode=0o600)
    except FileExistsError as error:
        raise StorageFailedError(path, f"{error.filename} is not a directory") from error
    except OSError as error:
        raise StorageFailedError(path, error) from error


def _render(manager: SessionManager, format: ExportFormat) -> bytes:
    if format == "jsonl":
        return manager.to_jsonl()
    # The renderers bring in a Markdown parser, which most sessions never need.
    from pi_rpc.session.export.html import render_html
    from pi_rpc.session.export.markdown import render_markdown

    render = render_html if format == "html" else render_markdown
    pieces = render(manager.header, manager.get_branch(), name=manager.name, labels=manager.labels)
    # One step over the whole text would hold the interpreter, and so every other session.
    return b"".join(without_surrogates(piece).encode() for piece in pieces)
