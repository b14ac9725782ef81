"""What one of pi's commands is. Each is a method of the connection, and is admitted as one."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, ConfigDict

from pi_rpc.api.admission import Access
from pi_rpc.api.method import Call, Method
from pi_rpc.api.params import Params, SessionParams
from pi_rpc.api.table import METHODS
from pi_rpc.server.pi_lines.events import EventRelay
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.types.jsonio import JsonObject, encode_json
from pi_rpc.types.records import Record

FieldsT = TypeVar("FieldsT", bound="Fields")

NULL = b"null"


class Fields(Params):
    """The fields of a command. As in pi, those that it does not know are passed over."""

    model_config = ConfigDict(extra="ignore")

    id: Any = None


class Work(Fields, SessionParams):
    """The fields of a command that an abort cancels while it waits for its turn."""

    model_config = ConfigDict(extra="ignore")

    session_id: Annotated[None, BeforeValidator(lambda _: None)] = None
    """There is only the current session."""


class Data(Record):
    """The `data` of a response."""

    encoded: bytes


@dataclass(frozen=True)
class FrontEnd:
    """What is known of the client from one command to the next."""

    events: EventRelay
    modes: JsonObject = field(default_factory=dict)
    """Arguments of `AgentSession.configure`. They hold for its later sessions too."""


@dataclass(frozen=True)
class Request:
    call: Call
    front_end: FrontEnd

    async def session(self) -> AgentSession:
        return await self.call.session()

    async def native(self, name: str, /, **params: object) -> Any:
        """The result of one of our own methods, called in this command's turn."""
        method = METHODS[name]
        return await method.handler(self.call, method.params.model_validate(params))

    async def interrupt(self) -> None:
        """pi's front ends compact and switch without waiting, and expect the run to give way.

        It does not while input is queued behind it, so the command then fails as `Busy`.
        """
        session = await self.session()
        if session.phase != "idle" and not session.state().queue:
            await session.abort(keep_queue=True)


@dataclass(frozen=True)
class Command:
    fields: type[Fields]
    access: Access
    handler: Callable[[Request, Any], Awaitable[JsonObject | bytes | None]]
    """Gives the response's `data`, if it has any. Bytes are JSON already."""

    def as_method(self, front_end: FrontEnd) -> Method:
        async def handle(call: Call, fields: Fields) -> Data | None:
            data = await self.handler(Request(call, front_end), fields)
            if data is None:
                return None
            return Data(encoded=data if isinstance(data, bytes) else encode_json(data))

        return Method(self.handler.__name__, self.fields, Data, (), self.access, handle)


def command(
    access: Access = "write",
) -> Callable[[Callable[[Request, FieldsT], Awaitable[JsonObject | bytes | None]]], Command]:
    return lambda handler: Command(handler.__annotations__["fields"], access, handler)
