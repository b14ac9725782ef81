"""Turns a download into the text that the model reads."""

import codecs
import os
import re
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pi_rpc.launch import outside_project, python_command
from pi_rpc.tools.builtin_base import reporting_os_errors
from pi_rpc.tools.fetch.download import MAX_BODY_BYTES, UNKNOWN_TYPES, Download, download
from pi_rpc.tools.fetch.permit import Admit
from pi_rpc.tools.tool import ToolError
from pi_rpc.types.jsonio import decode_json, encode_json, without_surrogates
from pi_rpc.types.urls import Url
from pi_rpc.workspace.charsets import BOM, Charset, decode_text, detect_charset
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace

MAX_MEMORY_BYTES = 1024**3
_WORKER = python_command("pi_rpc.tools.fetch.markdown_worker")
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_HTML_START = re.compile(r"\s*<(!doctype html|html\b)", re.IGNORECASE)
_MARKS = tuple(BOM.encode(name) for name in ("UTF-8", "UTF-16LE", "UTF-16BE"))
_NOT_CHARSETS = ("idna", "punycode", "undefined", "unicode-escape", "raw-unicode-escape", "utf-7")
# As in browsers, these labels stand for the larger sets that pages with them really use.
_MEANT = {"iso8859-1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
_ERROR_CHARS = 2000


@dataclass(frozen=True)
class FetchedPage:
    url: Url
    text: str
    notes: list[str]


async def load_page(workspace: Workspace, url: Url, admit: Admit) -> FetchedPage:
    """Returns a page's text, with HTML as Markdown, or raises `ToolError`."""
    got = await download(url, admit)
    text, notes = await run_in_daemon_thread(partial(_decoded, got)), []
    is_html = got.media_type in _HTML_TYPES or (not got.media_type and _HTML_START.match(text))
    if is_html:
        text, is_whole = await _as_markdown(workspace, text, got.url)
        if not is_whole:
            notes.append("Part of the page could not be converted.")
        elif not text.strip():
            notes.append("The page has no text. It may need JavaScript, which fetch does not run.")
    # Keys are hidden before the page is cut into parts, since a cut could split one.
    text = await run_in_daemon_thread(partial(workspace.redact, text))
    if not 200 <= got.status < 300:
        answer = f"{got.url} answered with status {got.status}.\n\n{text[:_ERROR_CHARS]}"
        raise ToolError(answer.strip())
    if got.is_cut:
        notes.append(f"Only the first {MAX_BODY_BYTES >> 20} MB were downloaded.")
    return FetchedPage(got.url, text, notes)


def _decoded(got: Download) -> str:
    if got.charset and not got.body.startswith(_MARKS):
        with suppress(LookupError, ValueError):
            name = codecs.lookup(got.charset).name
            if name not in (*_NOT_CHARSETS, "ascii"):
                return decode_text(got.body, Charset(_MEANT.get(name, name)))
    charset = detect_charset(got.body)
    if got.media_type in UNKNOWN_TYPES and (charset is None or got.body.startswith(b"%PDF-")):
        if not 200 <= got.status < 300:
            return ""  # The status says more than the type does.
        raise ToolError(f"{got.url} is a binary file, and fetch reads only HTML, text and JSON.")
    return without_surrogates(decode_text(got.body, charset))


async def _as_markdown(workspace: Workspace, html: str, url: Url) -> tuple[str, bool]:
    """Converts in a process, which can be stopped: a small page can ask for gigabytes."""
    given = workspace.options().environment
    variables = {
        **(os.environ if given is None else given),
        "PYTHONPATH": os.pathsep.join(outside_project(sys.path, str(workspace.cwd))),
    }
    with (
        reporting_os_errors(f"convert {url}"),
        tempfile.TemporaryFile() as request,
        tempfile.TemporaryFile() as answer,
    ):

        def write() -> None:
            request.write(encode_json({"html": html, "url": str(url), "memory": MAX_MEMORY_BYTES}))
            request.seek(0)

        def read() -> tuple[str, bool]:
            answer.seek(0)
            converted = decode_json(answer.read())
            return converted["markdown"], converted["isWhole"]

        await run_in_daemon_thread(write)
        async with workspace.environment.spawn(
            _WORKER, cwd=Path("/"), variables=variables, stdio=(request.fileno(), answer.fileno())
        ) as worker:
            complaint = b"".join([data async for data in worker]).decode(errors="replace")
            exit_code = await worker.wait()
        if exit_code:
            last_line = complaint.strip().rpartition("\n")[2][:300]
            cause = last_line if exit_code == 1 else "it is too complex"
            raise ToolError(f"Cannot convert {url} to Markdown: {cause.rstrip('.')}.")
        return await run_in_daemon_thread(read)
