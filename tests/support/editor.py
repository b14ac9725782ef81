"""An editor for the tools to work with. Its arithmetic shares no code with the server's."""

import re
from functools import partial

import anyio

from pi_rpc.api.client_link import ClientFailedError
from pi_rpc.api.initialize_params import InitializeParams
from pi_rpc.api.native_frontend import NativeFrontend
from pi_rpc.server.native_dialect import sync_document
from pi_rpc.tools.builtin import builtin_tools
from pi_rpc.tools.tool import ToolCall, ToolError
from pi_rpc.types.messages import text_of
from pi_rpc.workspace.environment import LocalEnvironment
from pi_rpc.workspace.redaction import redact
from pi_rpc.workspace.workspace import Workspace, WorkspaceOptions
from tests.support.jobs import jobs_without_a_session

KEY = "sk-0123456789abcdef"
_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


def span(line, character, end_line, end_character):
    return {
        "start": {"line": line, "character": character},
        "end": {"line": end_line, "character": end_character},
    }


def applied(text, edits, encoding="utf-16"):
    """Fails for a position that is inside a character or a line end, and for an overlap."""
    codec, width = _UNITS[encoding]
    lines = [*re.finditer(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)", text)]

    def offset(position):
        line = lines[position["line"]]
        data = line[1].encode(codec)
        assert position["character"] * width <= len(data)
        return line.start() + len(data[: position["character"] * width].decode(codec))

    result, done = "", 0
    for edit in edits:
        start, end = offset(edit["range"]["start"]), offset(edit["range"]["end"])
        assert done <= start <= end
        result, done = result + text[done:start] + edit["newText"], end
    return result + text[done:]


class _Frontend(NativeFrontend):
    """Sends its requests to a function, with no connection in between."""

    def __init__(self, request):
        super().__init__(link=None, admission=None, tasks=None)
        self.request = request


class FakeEditor:
    """Has one document, by default `a.txt`. Replace an entry of `handlers` to make it misbehave.

    It joins `session`, or else has a workspace of its own.
    """

    def __init__(
        self,
        project,
        session=None,
        *,
        name_of_file="a.txt",
        applies=True,
        normalizes=False,
        name="",
        **options,
    ):
        self.path = project / name_of_file
        self.uri = self.path.as_uri()
        self.text, self.version = "", 0
        self.asked = []
        self.handlers = {"workspace/applyEdit": self.apply, "client/save": self.save}
        edits = {"applyEdit": applies, "workspaceEdit": {"normalizesLineEndings": normalizes}}
        params = {
            "clientInfo": {"name": name},
            "capabilities": {"workspace": edits},
            "initializationOptions": options,
        }
        frontend, environment = _Frontend(self._ask), LocalEnvironment(project)
        frontend.declare(InitializeParams.model_validate(params))
        editor = frontend.editor("s", environment, partial(redact, secrets=[KEY]))
        if session:
            self.workspace, session.workspace.editor = session.workspace, editor
        else:
            secrets = partial(WorkspaceOptions, secrets=[KEY])
            self.workspace = Workspace(environment, editor, spill_dir=project, options=secrets)
        self.buffers = frontend.buffers
        self._tools = {
            tool.name: tool for tool in builtin_tools(self.workspace, jobs_without_a_session())
        }

    def notify(self, method, version=None, **params):
        document = {"uri": self.uri, "version": self.version if version is None else version}
        params = {**params, "textDocument": document | params.get("textDocument", {})}
        sync_document(self.buffers, f"textDocument/{method}", params)

    def open(self, text, on_disk=None):
        if on_disk is not None:
            self.path.write_bytes(on_disk if isinstance(on_disk, bytes) else on_disk.encode())
        self.text = text
        self.notify("didOpen", textDocument={"text": text})
        return self

    def type(self, text):
        self.text, self.version = text, self.version + 1
        self.notify("didChange", contentChanges=[{"text": text}])

    def apply_unreported(self, params):
        """Gives the function that reports it, or `None` if the edit is stale."""
        (change,) = params["edit"]["documentChanges"]
        if change["textDocument"] != {"uri": self.uri, "version": self.version}:
            return None
        self.text, self.version = applied(self.text, change["edits"]), self.version + 1
        changes = [{"range": e["range"], "text": e["newText"]} for e in change["edits"][::-1]]
        version = self.version
        return lambda: self.notify("didChange", version, contentChanges=changes)

    def apply(self, params):
        if report := self.apply_unreported(params):
            report()
        return {"applied": bool(report)}

    def save(self, params=None):
        self.path.write_bytes(self.text.encode())
        self.notify("didSave", text=self.text)
        return {}

    @property
    def on_disk(self):
        return self.path.read_bytes().decode()

    @property
    def methods(self):
        return [method for method, _ in self.asked]

    async def run(self, tool, approved=None, **arguments):
        """The result's text. That of a `ToolError` starts with "ERROR"."""
        call = ToolCall("call", arguments, report=lambda _: anyio.lowlevel.checkpoint())
        call.replacing = approved
        try:
            return text_of((await self._tools[tool].execute(call)).content)
        except ToolError as error:
            return f"ERROR {error}"

    async def read(self):
        return await self.run("read", path="a.txt")

    async def edit(self, old, new):
        return await self.run("edit", path="a.txt", edits=[{"oldText": old, "newText": new}])

    async def _ask(self, session_id, method, params, timeout=None):
        assert timeout, "every request of the editor has a deadline"
        self.asked.append((method, params))
        return self.handlers[method](params)


def failing(params):
    raise ClientFailedError("The client answered with an error: broken.")
