"""Defines every refusal that a caller can meet, with its JSON-RPC code."""

from os import PathLike
from typing import Literal, TypeAlias

from pydantic_core import ValidationError

from pi_rpc.types.jsonio import JsonObject

FailureKind: TypeAlias = Literal[
    "auth",
    "billing",
    "rate_limit",
    "overloaded",
    "network",
    "overflow",
    "invalid_request",
    "refusal",
    "empty",
    "limit",
    "loop",
    "invalid_output",
    "storage",
    "internal",
]
MissingKind: TypeAlias = Literal[
    "session",
    "entry",
    "model",
    "tool",
    "queueItem",
    "file",
    "checkpoint",
    "question",
    "job",
    "toolCall",
]
StrPath: TypeAlias = str | PathLike[str]


class PiRpcError(Exception):
    """The base of our errors. The message says what to do; `data` says it to a program."""

    code = -32603

    def __init__(self, message: str, **data: object) -> None:
        super().__init__(message)
        self.message = message
        self.data: JsonObject = {key: value for key, value in data.items() if value is not None}

    @classmethod
    def name(cls) -> str:
        return cls.__name__.removesuffix("Error")


class InternalError(PiRpcError):
    """A fault of our own."""

    @classmethod
    def name(cls) -> str:
        return "InternalError"


class ParseError(PiRpcError):
    """The bytes were not a JSON message."""

    code = -32700

    @classmethod
    def name(cls) -> str:
        return "ParseError"


class InvalidRequestError(PiRpcError):
    """The message is no JSON-RPC request, or is not allowed at this point."""

    code = -32600


class MethodNotFoundError(PiRpcError):
    """There is no such method."""

    code = -32601


class InvalidParamsError(PiRpcError, ValueError):
    """An argument is missing, unknown or of the wrong kind."""

    code = -32602

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}", field=field)


class BusyError(PiRpcError):
    """The session must be idle for this."""

    code = -32010

    def __init__(self, phase: str, advice: str = "Wait until it is idle, or abort.") -> None:
        super().__init__(f"The session is busy ({phase}). {advice}", phase=phase)


class NoActiveRunError(PiRpcError):
    """The run that was named is over."""

    code = -32011


class NoModelError(PiRpcError):
    """No model is configured."""

    code = -32012


class AuthRequiredError(PiRpcError):
    """The model's provider has no credentials."""

    code = -32013

    def __init__(self, message: str, provider: str) -> None:
        super().__init__(message, provider=provider)


class NotFoundError(PiRpcError):
    """What was named does not exist."""

    code = -32014

    def __init__(
        self,
        kind: MissingKind,
        id: StrPath,
        advice: str = "",
    ) -> None:
        noun = {
            "queueItem": "queued item",
            "toolCall": "running call",
            "file": "file or directory",
        }.get(kind, kind)
        super().__init__(f"There is no {noun} '{id}'. {advice}".strip(), kind=kind, id=str(id))


class InvalidSessionError(PiRpcError):
    """The file is not a session that this version can open. It was left as it is."""

    code = -32015

    def __init__(self, path: StrPath, problem: str, line: int | None = None) -> None:
        place = f"{path}, line {line}" if line else str(path)
        super().__init__(f"{place}: {problem} The file was not changed.", path=str(path), line=line)


class MissingSessionCwdError(PiRpcError):
    """The directory that a stored session worked in is gone."""

    code = -32016

    def __init__(self, session_file: StrPath, session_cwd: StrPath, fallback_cwd: StrPath) -> None:
        super().__init__(
            f"The session worked in {session_cwd}, which no longer exists. "
            f"Give a cwd to go on elsewhere, such as {fallback_cwd}.",
            sessionFile=str(session_file),
            sessionCwd=str(session_cwd),
            fallbackCwd=str(fallback_cwd),
        )

    @property
    def session_file(self) -> str:
        return str(self.data["sessionFile"])

    @property
    def session_cwd(self) -> str:
        return str(self.data["sessionCwd"])

    @property
    def fallback_cwd(self) -> str:
        return str(self.data["fallbackCwd"])


class SessionLockedError(PiRpcError):
    """Another process has the session open."""

    code = -32017

    def __init__(self, path: StrPath, pid: int | None = None) -> None:
        holder = f"process {pid}" if pid else "another process"
        super().__init__(
            f"{path} is open in {holder}. Close it there first.", path=str(path), pid=pid
        )


class StorageFailedError(PiRpcError):
    """A file could not be read or written."""

    code = -32018

    def __init__(
        self,
        path: StrPath,
        cause: OSError | str,
        advice: str = "Check the disk's free space and the file's permissions, then try again.",
    ) -> None:
        reason = cause if isinstance(cause, str) else cause.strerror or str(cause)
        super().__init__(f"Could not use {path}: {reason}. {advice}", path=str(path))


class NothingToCompactError(PiRpcError):
    """The whole context is recent enough to be kept."""

    code = -32019


class ProviderFailedError(PiRpcError):
    """The model did not give a usable summary."""

    code = -32020

    def __init__(self, message: str, kind: FailureKind, status: int | None = None) -> None:
        super().__init__(message, kind=kind, status=status)


class AbortedError(PiRpcError):
    """The work was aborted or cancelled before it changed anything."""

    code = -32021


class ConflictError(PiRpcError):
    """Going on would overwrite or remove something in use."""

    code = -32022

    def __init__(self, message: str, *paths: StrPath) -> None:
        super().__init__(message, paths=[str(path) for path in paths])


class TooLargeError(PiRpcError):
    """A stated limit was passed."""

    code = -32023

    def __init__(self, message: str, limit: int) -> None:
        super().__init__(message, limit=limit)


class NothingToRetryError(PiRpcError):
    """The last reply neither failed nor was interrupted."""

    code = -32024


def describe_exception(error: BaseException) -> str:
    """Describes in one line an exception that we did not expect."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".removesuffix(": ")


_FAILURE_KINDS: dict[type[PiRpcError], FailureKind] = {
    AuthRequiredError: "auth",
    NoModelError: "auth",
    StorageFailedError: "storage",
    InternalError: "internal",
}


def failure_kind(error: PiRpcError) -> FailureKind:
    """Returns the kind under which an error is reported as a run's failure."""
    return _FAILURE_KINDS.get(type(error), "invalid_request")


_PLAINER = {
    "missing": "is required",
    "extra_forbidden": "is not a known field",
    "model_type": "must be an object",
    "string_unicode": "is not a known value",
}


def invalid_params(error: ValidationError, whole: str = "params") -> InvalidParamsError:
    """Returns the error for the fields at fault.

    `whole` names the value if it is wrong as a whole.
    """
    problems = [
        (
            ".".join(str(part) for part in problem["loc"]) or whole,
            _PLAINER.get(problem["type"]) or problem["msg"].removeprefix("Value error, "),
        )
        for problem in error.errors(include_url=False, include_input=False)[:5]
    ]
    (field, problem), *others = problems
    return InvalidParamsError(field, "; ".join([problem, *(": ".join(each) for each in others)]))


def describe_invalid(error: ValueError) -> str:
    return str(invalid_params(error, "value") if isinstance(error, ValidationError) else error)
