"""Finds the context files of the subfolders that the model works in."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from pi_rpc.resources.context_files import ContextFile, context_file_in, folders_with_context
from pi_rpc.resources.links import ProjectLinks
from pi_rpc.resources.paths import real
from pi_rpc.resources.system_prompt import instructions_block
from pi_rpc.session.environment_note import quoted
from pi_rpc.session.event_hub import Diagnostics
from pi_rpc.session.permissions import PermissionPolicy, files_of
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.store.layout import digest
from pi_rpc.tools.tool import Tool
from pi_rpc.tools.truncation import MAX_BYTES
from pi_rpc.types.jsonio import JsonObject, without_surrogates
from pi_rpc.workspace.command_files import named_by_command
from pi_rpc.workspace.config_files import Problems
from pi_rpc.workspace.path_patterns import PathPattern
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace


class Folders(NamedTuple):
    """Holds the real paths of subfolders that have a context file, outermost first."""

    touched: list[Path]
    changed: list[Path]
    """These are those of `touched` in which a call says that it writes."""


class Instructions(NamedTuple):
    folder: str
    """This is relative to the working directory, so that it also holds in a copy of the project."""
    file: ContextFile


class FolderInstructions:
    def __init__(
        self,
        services: AgentSessionServices,
        workspace: Workspace,
        policy: PermissionPolicy,
        diagnostics: Diagnostics,
    ) -> None:
        self._services = services
        self._workspace = workspace
        self._policy = policy
        self._diagnostics = diagnostics

    async def folders_of_call(self, tool: Tool, arguments: JsonObject) -> Folders:
        """Looks at the disk as a command would, so call it just before the call runs."""
        cwd, command, path = self._workspace.cwd, arguments.get("command"), arguments.get("path")
        if tool.name != "bash" or not isinstance(command, str):
            command = None
        if not self._services.resources.nested_context or not (command or isinstance(path, str)):
            return Folders([], [])

        def find() -> Folders:
            touched: Collection[str | Path]
            if command:
                named = named_by_command(command, cwd)
                changed: Collection[str | Path] = named.written | named.outputs
                touched = {*changed, *named.operands, *named.copied, *named.mentioned}
            else:
                touched = files_of(tool, arguments) or [self._workspace.resolve(str(path))]
                changed = touched if tool.kind == "edit" else ()
            return Folders(folders_with_context(cwd, touched), folders_with_context(cwd, changed))

        try:
            return await run_in_daemon_thread(find)
        except Exception:  # The call itself says what is wrong with its arguments.
            return Folders([], [])

    async def folders_of_files(self, paths: Collection[Path]) -> list[Path]:
        if not paths or not self._services.resources.nested_context:
            return []
        return await run_in_daemon_thread(lambda: folders_with_context(self._workspace.cwd, paths))

    async def load(
        self, folders: Iterable[Path], known: Collection[str] = ()
    ) -> list[Instructions]:
        """Reads the files that the model may see, except in the folders that are `known`."""
        if self._policy.rules.problem:  # A rule that could not be read may hide them.
            return []
        problems, hidden = Problems(), self._policy.hidden_paths(is_approved=False)
        found = await run_in_daemon_thread(lambda: self._read(folders, known, hidden, problems))
        for diagnostic in problems.diagnostics:
            self._diagnostics.add(diagnostic)
        return [each for each in found if await self._sandbox_shows(each.file.path)]

    def describe(
        self, instructions: Instructions, *, message_text: str, told: str | None
    ) -> str | None:
        """Returns the note for a file, or `None` if `told`, its last note, still holds.

        `message_text` is the text that the note is to follow.
        """
        folder, file = instructions
        text, name = self._workspace.redact(file.text.strip()), Path(folder, file.path.name)
        in_full = _in_full(name, text)
        version = digest(without_surrogates(text))[:8]
        in_short = f"They are the text of {quoted(str(name))} above (version {version})."
        if told and told.endswith((in_full, in_short)):
            return None
        lead = f"The project has instructions for work in {quoted(folder)}. Follow them there."
        if told:
            lead = f"The instructions for work in {quoted(folder)} have changed. Follow these."
        return f"{lead}\n{in_short if text == message_text.strip() else in_full}"

    def _read(
        self, folders: Iterable[Path], known: Collection[str], hidden: list[str], problems: Problems
    ) -> list[Instructions]:
        services, root = self._services, Path(real(self._workspace.cwd))
        links = ProjectLinks(root, services.agent_dir, problems, trusted=services.is_trusted)
        loaded = {real(each.path) for each in services.resources.context_files}
        patterns = [PathPattern(each, str(self._workspace.cwd), restricts=True) for each in hidden]
        found = []
        for folder in filter(lambda each: each.is_relative_to(root), folders):
            name = without_surrogates(str(folder.relative_to(root)))
            if name in known or _is_foreign(root, folder):
                continue
            file = context_file_in(folder, loaded, links, problems)
            if file and file.text.strip() and not any(p.matches(str(file.path)) for p in patterns):
                found.append(Instructions(name, file))
                loaded.add(real(file.path))
        return found

    async def _sandbox_shows(self, path: Path) -> bool:
        try:
            return not await self._workspace.sandbox.refusal(path, write=False)
        except OSError:
            return False


def _in_full(name: Path, text: str) -> str:
    data, rest = without_surrogates(text).encode(), ""
    if len(data) > MAX_BYTES:  # Unlike the system prompt, this can overflow a run under way.
        text = data[:MAX_BYTES].decode(errors="ignore")
        line = text.count("\n") + 1
        rest = f"\nThat is only the start. For more, read the file with offset={line}."
    return without_surrogates(instructions_block(ContextFile(name, text)) + rest)


def _is_foreign(root: Path, folder: Path) -> bool:
    """Tells whether a folder is installed or ignored, and so cannot speak for the project."""
    from pi_rpc.workspace.walking import is_ignored_folder

    names = folder.relative_to(root).parts
    is_installed = any(name in (".git", "node_modules", "site-packages") for name in names)
    return is_installed or is_ignored_folder(root, folder)
