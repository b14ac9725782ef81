"""Noting what could not be loaded, so that the rest still is."""

from pathlib import Path

from pi_rpc.types.diagnostics import Diagnostic
from pi_rpc.workspace.config_files import ConfigFileError, read_config_text


class Problems:
    def __init__(self) -> None:
        self._noted: dict[Diagnostic, None] = {}

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Each problem once, in the order met."""
        return list(self._noted)

    def add(self, diagnostic: Diagnostic) -> None:
        self._noted[diagnostic] = None

    def warn(self, path: Path, problem: str) -> None:
        """`problem` is the rest of a sentence that starts with the path."""
        self.add(Diagnostic(severity="warning", message=f"{path} {problem}", path=str(path)))

    def read(self, path: Path) -> str | None:
        """The file's text, or `None` if it is missing or cannot be used."""
        try:
            return read_config_text(path)
        except ConfigFileError as error:
            self.add(error.diagnostic)
            return None
