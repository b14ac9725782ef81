"""Giving the session work, and stopping it."""

from pydantic import ConfigDict, Field

from pi_rpc.api.params import Image
from pi_rpc.server.pi_lines.command import Fields, Request, Work, command
from pi_rpc.server.pi_lines.events import bash_command_id, pi_compaction
from pi_rpc.types.errors import AbortedError, InvalidParamsError
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.state import StreamingBehavior


class LenientImage(Image):
    model_config = ConfigDict(extra="ignore")


class Input(Work):
    message: str = ""
    images: list[LenientImage] = Field(default_factory=list)


class Prompt(Input):
    streaming_behavior: StreamingBehavior | None = None


class Bash(Work):
    command: str
    exclude_from_context: bool = False


class Compact(Work):
    custom_instructions: str | None = None


@command()
async def prompt(request: Request, fields: Prompt) -> JsonObject:
    # pi takes a prompt while the user's command runs, so front ends do not ask to queue it.
    behind_shell = (await request.session()).phase == "shell"
    behavior = fields.streaming_behavior or ("followUp" if behind_shell else None)
    return {"disposition": await _submit(request, fields, behavior)}


@command()
async def steer(request: Request, fields: Input) -> JsonObject:
    return await _queue(request, fields, "steer")


@command()
async def follow_up(request: Request, fields: Input) -> JsonObject:
    return await _queue(request, fields, "followUp")


@command()
async def clear_queue(request: Request, fields: Fields) -> JsonObject:
    session = await request.session()
    queue = session.state().queue
    # What extensions keep for the next prompt stays, since the answer has no place for it.
    ids = [item.id for item in queue if item.queue != "nextTurn"]
    cleared = session.clear_queue(ids if len(ids) < len(queue) else None)
    return {
        "steering": [item.text for item in cleared if item.queue == "steer"],
        "followUp": [item.text for item in cleared if item.queue == "followUp"],
    }


@command("urgent")
async def abort(request: Request, fields: Fields) -> None:
    await request.native("session/abort", keepQueue=True)  # The answer cannot hand input back.


@command("urgent")
async def abort_retry(request: Request, fields: Fields) -> None:
    if request.front_end.events.waiting_to_retry:
        await request.native("session/abort", keepQueue=True)


@command()
async def bash(request: Request, fields: Bash) -> JsonObject:
    session = await request.session()
    request.call.let_others_in()
    bash_command_id.set(fields.id)
    result = await session.bash(
        fields.command, exclude_from_context=fields.exclude_from_context, signal=request.call.signal
    )
    return result.to_json()


@command("urgent")
async def abort_bash(request: Request, fields: Fields) -> None:
    request.call.connection.cancel("bash")


@command()
async def compact(request: Request, fields: Compact) -> JsonObject:
    await request.interrupt()
    result = await request.native("session/compact", instructions=fields.custom_instructions)
    if result.vetoed:
        raise AbortedError("An extension refused the compaction.")
    return pi_compaction(result)


async def _queue(request: Request, fields: Input, behavior: StreamingBehavior) -> JsonObject:
    """pi has no word here for input that started a run."""
    handled = await _submit(request, fields, behavior) == "handled"
    return {"disposition": "handled" if handled else "queued"}


async def _submit(request: Request, fields: Input, behavior: StreamingBehavior | None) -> str:
    if not (fields.message.strip() or fields.images):
        raise InvalidParamsError("message", "is blank")
    result = await request.native(
        "session/prompt", text=fields.message, images=fields.images, streamingBehavior=behavior
    )
    return str(result.disposition)
