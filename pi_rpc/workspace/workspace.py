"""Gives the built-in tools their environment, the editor, and the session's options."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pi_rpc.workspace.copies.place import CopyPlace
from pi_rpc.workspace.editor import Editor
from pi_rpc.workspace.environment import Environment, LocalEnvironment
from pi_rpc.workspace.locations import absolute
from pi_rpc.workspace.redaction import redact
from pi_rpc.workspace.sandbox.sandbox import Sandbox
from pi_rpc.workspace.seen_files import Conversation, SeenFiles
from pi_rpc.workspace.threads import run_in_daemon_thread

_ODD_SPACE = re.compile(r"[\u00a0\u2000-\u200a\u202f\u205f\u3000]")


@dataclass(frozen=True, kw_only=True)
class WorkspaceOptions:
    shell_path: str | None = None
    command_prefix: str | None = None
    """A line that is run before each command."""
    environment: Mapping[str, str] | None = field(default=None, repr=False)
    """A command's complete environment; by default our own."""
    secrets: Collection[str] = field(default=(), repr=False)
    """Hidden wherever they turn up in a tool's output."""
    resize_images: bool = True


class Workspace:
    """Gives the tools their paths and files.

    `options` is called at each use, so a changed setting applies to the next tool call.
    """

    def __init__(
        self,
        environment: LocalEnvironment,
        editor: Editor | None = None,
        *,
        spill_dir: Path,
        sandbox: Sandbox | None = None,
        options: Callable[[], WorkspaceOptions] = WorkspaceOptions,
        conversation: Conversation = tuple,
        copy: CopyPlace | None = None,
        named_cwd: Path | None = None,
    ) -> None:
        self.cwd = environment.root
        self.named_cwd = named_cwd or self.cwd
        """The system prompt names this. A fork into a copy keeps its source's, and so its cache."""
        self.copy = copy
        """This is the private copy that `cwd` is in, if it is in one."""
        self.environment = environment
        self.sandbox = sandbox or Sandbox(environment)
        self.editor = editor or Editor(environment.files)
        self.spill_dir = spill_dir
        self.options = options
        self.seen = SeenFiles(self.resolve, conversation)

    def environment_for(self, arguments: Mapping[str, object]) -> Environment:
        """Returns where a call of the model runs. `environment` is for the user and for us."""
        if not arguments.get("outsideSandbox"):
            return self.sandbox
        self.sandbox.expect_changes()
        return self.environment

    def resolve(self, path: str) -> Path:
        """Makes a model's path absolute. It may be an @mention or be mistyped."""
        if not os.path.lexists(self.cwd / path.partition("/")[0]):  # Unlike `@types/node`.
            path = path.removeprefix("@")
        given, plain = absolute(path, self.cwd), absolute(_ODD_SPACE.sub(" ", path), self.cwd)
        mistyped = plain != given and not os.path.lexists(given) and os.path.lexists(plain)
        return plain if mistyped else given

    def short_name(self, path: Path) -> str:
        """Returns a path relative to the working directory, if it is in there."""
        for base in (self.cwd, os.path.realpath(self.cwd)):
            if path.is_relative_to(base):
                return str(path.relative_to(base))
        return str(path)

    async def search_files(self, query: str, limit: int) -> list[str]:
        def search() -> list[str]:
            from pi_rpc.workspace.file_search import search_files  # Start-up has no need of it.

            return search_files(self.cwd, query, limit)

        return await run_in_daemon_thread(search)

    def redact(self, text: str) -> str:
        return redact(text, self.options().secrets)
