"""The folder in which a server is checked."""

from base64 import b64decode
from collections.abc import Mapping
from pathlib import Path

from pi_rpc.store.layout import project_folder
from pi_rpc.testing.forker import bare_environment
from pi_rpc.testing.transcripts.format import Binary, Content, FileCheck, Header
from pi_rpc.testing.transcripts.patterns import Variables
from pi_rpc.testing.transcripts.wording import DepartureError, mismatch
from pi_rpc.types.jsonio import encode_json


def places_of(project: Path, home: Path) -> dict[str, str]:
    agent_dir = home / ".pi" / "agent"
    sessions = project_folder(agent_dir, project)
    paths = {"project": project, "home": home, "agentDir": agent_dir, "sessions": sessions}
    return {name: str(path) for name, path in paths.items()}


def bytes_of(content: str | Binary) -> bytes:
    if isinstance(content, Binary):
        return b64decode(content.base64)
    return content.encode("utf-8", "surrogatepass")


class Scratch:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.project = self.root / "project"
        self.places = places_of(self.project, self.root / "home")

    def lay_out(self, header: Header, variables: Variables) -> None:
        self.project.mkdir()
        (self.root / "tmp").mkdir()
        Path(self.places["agentDir"]).mkdir(parents=True)
        _write(self.project, header.files, variables)
        _write(Path(self.places["agentDir"]), header.agent_files, variables)
        _write(Path(self.places["sessions"]), header.sessions, variables)

    def environment(self, given: Mapping[str, str | None]) -> dict[str, str]:
        own = {
            "HOME": self.places["home"],
            "PI_CODING_AGENT_DIR": self.places["agentDir"],
            "TMPDIR": str(self.root / "tmp"),
        }
        merged = {**bare_environment(), **own, **given}
        return {name: value for name, value in merged.items() if value is not None}

    def check(self, check: FileCheck, variables: Variables) -> None:
        try:
            text = (
                Path(self.project, variables.fill(check.file)).read_bytes().decode(errors="replace")
            )
        except OSError as error:
            raise DepartureError(f"{check.file}: {error.strerror}.") from None
        if check.text is not None and (differences := variables.match(check.text, text)):
            raise mismatch(f"{check.file} has another text.", differences, text)
        for phrase in variables.fill(check.contains):
            if phrase not in text:
                raise DepartureError(f"{check.file} lacks {phrase!r}.")


def _write(folder: Path, files: Mapping[str, Content], variables: Variables) -> None:
    for name, content in files.items():
        path = folder / name
        try:
            (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if not name.endswith("/"):
                path.write_bytes(data := _file_bytes(variables.fill(content)))
                path.chmod(0o755 if data.startswith(b"#!") else 0o644)
        except (OSError, ValueError) as error:
            raise DepartureError(f"The file {name} cannot be made: {error}") from None


def _file_bytes(content: Content) -> bytes:
    if not isinstance(content, list):
        return bytes_of(content)
    lines = (bytes_of(line) if isinstance(line, str) else encode_json(line) for line in content)
    return b"".join(line + b"\n" for line in lines)
