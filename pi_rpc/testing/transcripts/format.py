"""The lines of a transcript, version 1. A transcript that is valid once stays valid."""

from base64 import b64decode
from typing import Annotated, Literal, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt
from pydantic_core import PydanticCustomError

from pi_rpc.testing.script import Part, Reply, Script, as_script
from pi_rpc.types.jsonio import JsonObject

VERSION = 1


def _inside_its_folder(name: str) -> str:
    if not name or name.startswith("/") or ".." in name.split("/") or "\0" in name:
        raise PydanticCustomError("name", "A file's name must be relative, and without `..`")
    return name


def _base64(text: str) -> str:
    b64decode(text, validate=True)
    return text


class Binary(Part):
    """Bytes that are no text."""

    base64: Annotated[str, AfterValidator(_base64)]
    """The bytes."""


FileName: TypeAlias = Annotated[str, AfterValidator(_inside_its_folder)]
Content: TypeAlias = str | list[str | JsonObject] | Binary
Traffic: TypeAlias = JsonObject | list[JsonObject]
"""A message, or a batch of them."""


class Line(Part):
    note: str | None = None
    """A remark for the reader."""


class Setting(Part):
    """What a server finds when it starts."""

    flags: list[str] = Field(default=[])
    """Added to the server's command line."""
    env: dict[str, str | None] = Field(default={})
    """Environment variables to set; `null` removes one that the runner would set."""
    files: dict[FileName, Content] = Field(default={})
    """The project's files. A list is a file's lines. A name that ends in `/` is a folder."""
    agent_files: dict[FileName, Content] = Field(default={})
    """The files of the agent directory, such as `settings.json` and `extensions/mine.py`."""
    sessions: dict[FileName, Content] = Field(default={})
    """The project's stored sessions, by file name."""


class Header(Setting):
    """The first line."""

    transcript: Literal[1]
    """The version of this format."""
    about: str = ""
    """What the transcript shows."""
    framing: Literal["lines", "headers"] = "lines"
    """One message a line, or `Content-Length` headers."""
    ignore: list[str] = Field(default=[])
    """Types of event that a server is not checked on. A replay still sends them."""
    script: Annotated[
        Script, BeforeValidator(as_script, json_schema_input_type=Script | list[str | Reply])
    ] = Field(default_factory=lambda: Script(replies=[]))
    """The model's script, or only its replies."""


class MoreSetting(Line):
    """Adds to the header, wherever it stands. A recorder learns of a file only when it is used."""

    setup: Setting
    """Its flags follow the header's. Its variables and files replace those of the same name."""


class MoreScript(Line):
    """Adds a reply after those of the header's script, wherever it stands."""

    reply: Reply
    """As in a script."""
    number: PositiveInt
    """Its place among such replies. A later line with the same number replaces it."""


class Send(Line):
    """The client sends a message. Consecutive `send` and `raw` lines go in one write."""

    send: Traffic
    """A message or a batch. `"jsonrpc": "2.0"` is added."""


class Raw(Line):
    """The client sends bytes that need be no message."""

    raw: str | Binary
    """Sent as it is: with no framing added and no placeholder filled in."""


class Expect(Line):
    """The server sends a message."""

    expect: Traffic
    """A pattern for a message, or for the responses of a batch in any order."""


class Reached(Line):
    """Waits until a reply of the model has come to a gate."""

    reached: str
    """The gate's name in the script."""


class Open(Line):
    """Lets the model's replies through a gate."""

    open: str
    """The gate's name in the script."""


class Close(Line):
    """The client ends the server's input."""

    close: Literal[True]
    """Always true."""


class Exit(Line):
    """The server exits, having sent nothing that was not expected."""

    exit: int
    """Its exit status."""


class Restart(Line):
    """Another server is started on the same files, and the lines that follow are with it."""

    restart: list[str]
    """Its flags, in place of the header's."""
    keep_running: bool = False
    """Leave the earlier server running. Without this, it gets SIGKILL."""


class FileCheck(Line):
    """A file of the project exists."""

    file: FileName
    """Its name in the project."""
    text: str | None = None
    """All that it holds."""
    contains: list[str] = Field(default=[])
    """Text that it holds somewhere."""


class Note(Line):
    """A remark on a line of its own."""

    note: str
    """It has no effect."""


Step: TypeAlias = Send | Raw | Expect | Reached | Open | Close | Exit | Restart | FileCheck | Note
TranscriptLine: TypeAlias = Header | MoreSetting | MoreScript | Step
