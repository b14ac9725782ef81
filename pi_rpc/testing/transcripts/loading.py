"""Finding transcripts and reading them. Every complaint names the file and the line."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pi_rpc.server.outbox import escape_line_separators
from pi_rpc.testing.script import Part, Reply, ScriptError, parse_part
from pi_rpc.testing.transcripts import format
from pi_rpc.testing.transcripts.format import Header, MoreScript, MoreSetting, Step
from pi_rpc.testing.transcripts.patterns import PLACES, check_placeholders
from pi_rpc.types.errors import PiRpcError
from pi_rpc.types.jsonio import JsonObject, decode_json, encode_json
from pi_rpc.workspace.config_files import config_text

_LINE_BY_KEY: dict[str, type[Part]] = {
    "setup": format.MoreSetting,
    "reply": format.MoreScript,
    "send": format.Send,
    "raw": format.Raw,
    "expect": format.Expect,
    "reached": format.Reached,
    "open": format.Open,
    "close": format.Close,
    "exit": format.Exit,
    "restart": format.Restart,
    "file": format.FileCheck,
    "note": format.Note,
}


class TranscriptError(PiRpcError):
    """A transcript is malformed, or the other side departed from it."""

    def __init__(self, path: Path, line: int | None, problem: str) -> None:
        super().__init__(f"{path}:{line}: {problem}" if line else f"{path}: {problem}")


@dataclass(frozen=True)
class Transcript:
    path: Path
    header: Header
    """With all that later lines add to it."""
    steps: Sequence[tuple[int, Step]]
    """Each with the number of its line."""
    preamble: Sequence[str]
    """The header's line and those that add to it, as they were written."""


def shipped_suite() -> Path:
    installed = Path(__file__).with_name("shipped")
    return installed if installed.is_dir() else installed.parents[3] / "protocol" / "transcripts"


def find_transcripts(paths: Sequence[Path]) -> list[Path]:
    """The files that are named, and the `.jsonl` files below the folders."""
    found: list[Path] = []
    for path in paths:
        files = sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]
        if not files:
            raise TranscriptError(path, None, "There is no .jsonl file in this folder.")
        found += files
    return found


def load_transcript(path: Path) -> Transcript:
    header, known = None, set(PLACES)
    replies: dict[int, Reply] = {}
    steps: list[tuple[int, Step]] = []
    preamble = []
    for number, text in _lines_of(path):
        try:
            line = _parse(text, known, is_first=header is None)
        except (ValueError, ScriptError, RecursionError) as error:
            raise TranscriptError(path, number, str(error)) from None
        if header is None:
            header = line
        elif isinstance(line, MoreSetting):
            header = _with_more(header, line)
        elif isinstance(line, MoreScript):
            replies[line.number] = line.reply
        else:
            steps.append((number, line))
            continue
        preamble.append(text)
    if header is None:
        raise TranscriptError(path, None, "The file is empty.")
    header.script.replies.extend(replies[number] for number in sorted(replies))
    transcript = Transcript(path, header, steps, preamble)
    _check_steps(transcript)
    return transcript


def as_written(part: Part) -> JsonObject:
    return part.model_dump(by_alias=True, exclude_unset=True, warnings=False)


def encode_lines(lines: Iterable[JsonObject]) -> bytes:
    return b"".join(escape_line_separators(encode_json(line)) + b"\n" for line in lines)


def _lines_of(path: Path) -> Iterator[tuple[int, str]]:
    try:
        text = config_text(path.read_bytes())
    except OSError as error:
        raise TranscriptError(path, None, f"{error.strerror}.") from None
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield number, line


def _parse(text: str, known: set[str], *, is_first: bool) -> Any:
    try:
        value = decode_json(text)
    except json.JSONDecodeError as error:
        advice = "Each line must be one whole JSON object."
        raise ValueError(f"{error.msg} at column {error.colno}. {advice}") from None
    keys = list(value) if isinstance(value, dict) else []
    if is_first:
        kind: type[Part] = _header_type(value if keys else {})
    elif not (kinds := [each for key, each in _LINE_BY_KEY.items() if key in keys]):
        raise ValueError(f"A line must be an object with one of: {', '.join(_LINE_BY_KEY)}.")
    else:
        kind = kinds[0]
    line = parse_part(kind, value, "This line is not valid")
    if kind is not format.Raw:
        names = set(PLACES) if kind in (Header, MoreSetting, MoreScript) else known
        meant = [item for key, item in value.items() if key not in ("note", "about")]
        check_placeholders(meant, names, binds=kind is format.Expect)
    return line


def _header_type(value: JsonObject) -> type[Header]:
    if "transcript" not in value:
        raise ValueError('The first line must be a header, such as {"transcript": 1}.')
    if type(version := value["transcript"]) is int and version > format.VERSION:
        raise ValueError(f"Version {version} of the format needs a later pi-rpc.")
    return Header


def _with_more(header: Header, more: MoreSetting) -> Header:
    def joined(name: str, added: Any) -> object:
        return getattr(header, name) + added if name == "flags" else getattr(header, name) | added

    return header.model_copy(update={name: joined(name, added) for name, added in more.setup})


def _check_steps(transcript: Transcript) -> None:
    gates = {name for reply in transcript.header.script.replies for name in reply.gates()}
    has_input = True
    for number, step in transcript.steps:
        problem = None
        match step:
            case format.Open(open=gate) | format.Reached(reached=gate) if gate not in gates:
                problem = f"No reply in the script has the gate {gate!r}."
            case format.Send() | format.Raw() | format.Close() if not has_input:
                problem = "The server's input has ended. Start another with a restart line."
            case format.Close() | format.Exit() | format.Restart():
                has_input = isinstance(step, format.Restart)
        if problem:
            raise TranscriptError(transcript.path, number, problem)
    if all(isinstance(step, format.Note) for _, step in transcript.steps):
        raise TranscriptError(transcript.path, None, "It has a header and nothing to check.")
