"""Turns what the user typed into a message for the model, or into an extension's command."""

import base64
from collections.abc import Sequence
from typing import Literal, get_args

import anyio

from pi_rpc.extensions.hook_table import InputEvent
from pi_rpc.session.attachments import read_attachments, with_open_texts
from pi_rpc.session.mcp_prompts import fill_prompt, usage
from pi_rpc.session.output_schema import GivenSchema, OutputSchema
from pi_rpc.session.phase import Phases
from pi_rpc.session.queues import Input, Terms
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.attachments import Attachment, Cursor
from pi_rpc.types.errors import AbortedError, InvalidParamsError
from pi_rpc.types.limits import GivenLimits, checked_limits
from pi_rpc.types.messages import ImageBlock, text_of, user_message
from pi_rpc.types.records import Record
from pi_rpc.types.state import StreamingBehavior
from pi_rpc.workspace.images import ImageError, fit_image
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace


class CommandInfo(Record):
    """A command to offer when the user types a slash."""

    name: str
    """Without the slash."""
    description: str
    """What it does."""
    argument_hint: str | None = None
    """What to type after the name."""
    source: Literal["extension", "prompt", "skill"]
    """What kind of command it is."""
    path: str
    """The file, or the entry point, that defines it."""


def list_commands(services: AgentSessionServices) -> list[CommandInfo]:
    """Returns the slash commands. Of two with one name, only the first is listed."""
    resources = services.resources
    commands = [
        CommandInfo(
            name=name, description=each.description, source="extension", path=each.handler.source
        )
        for name, each in services.extensions.commands.items()
    ]
    commands += [
        CommandInfo(
            name=each.name,
            description=each.description,
            argument_hint=each.argument_hint,
            source="prompt",
            path=str(each.path),
        )
        for each in resources.templates
        if each.name not in services.extensions.commands
    ]
    commands += [
        CommandInfo(
            name=f"skill:{each.name}",
            description=each.description,
            source="skill",
            path=str(each.path),
        )
        for each in resources.skills
        if services.settings.enable_skill_commands
    ]
    taken = {each.name for each in commands}
    commands += [
        CommandInfo(
            name=name,
            description=each.description,
            argument_hint=usage(each) or None,
            source="prompt",
            path=each.source,
        )
        for name, each in services.mcp.prompts.items()
        if name not in taken
    ]
    return commands


def checked_terms(limits: GivenLimits | None, output_schema: GivenSchema | None) -> Terms:
    schema = None if output_schema is None else OutputSchema.of(output_schema)
    return Terms(checked_limits(limits), schema)


async def run_command(
    services: AgentSessionServices,
    phases: Phases,
    text: str,
    terms: Terms,
    caller: AbortSignal | None,
) -> bool:
    """Runs the extension command that a prompt names, and returns whether it named one."""
    found = services.extensions.command_for(text)
    if found and any(terms):
        problem = "cannot be kept for an extension's command, which starts its own runs"
        raise InvalidParamsError("limits" if terms.limits else "outputSchema", problem)
    if found:
        command, event = found
        with phases.share(caller) as signal:
            await services.extensions.hooks.ask(command.handler, event, signal, lambda answer: None)
    return found is not None


async def prepare_input(
    services: AgentSessionServices,
    workspace: Workspace,
    phases: Phases,
    text: str,
    images: Sequence[ImageBlock],
    attachments: Sequence[Attachment],
    cursor: Cursor | None,
    terms: Terms,
    behavior: StreamingBehavior | None,
    caller: AbortSignal | None,
) -> Input | None:
    """Returns the input to send, or `None` if an extension dealt with it."""
    if not images and not attachments:
        require_content(text)
    if behavior not in (None, *get_args(StreamingBehavior)):
        raise InvalidParamsError("streaming_behavior", "must be 'steer' or 'followUp'")
    typed = InputEvent(text=text, images=list(images), source="rpc", streaming_behavior=behavior)
    to_read = with_open_texts(workspace, attachments)
    with phases.share(caller) as signal:
        if terms.output_schema:
            with signal.scope():
                await run_in_daemon_thread(terms.output_schema.check)
        event = await services.extensions.hooks.input(typed, signal)
        if event is None or not (event.text.strip() or event.images or attachments):
            return None
        resize = services.settings.images.auto_resize
        fitted = await anyio.to_thread.run_sync(_fit, event.images, resize) if event.images else []
        said = expand(services, event.text)
        with signal.scope():
            if said == event.text and (filled := await fill_prompt(services.mcp, said)):
                said = text_of(filled)
                fitted += [block for block in filled if block["type"] == "image"]
            attached = await read_attachments(workspace, to_read)
            await phases.wait_for_aborted_work()
    if signal.aborted:
        raise AbortedError("Aborted before the prompt was accepted. It was not sent.")
    message = user_message(said, [*fitted, *attached])
    return Input(message, text, list(images), list(attachments), terms, cursor=cursor)


def require_content(text: str) -> None:
    if not text.strip():
        raise InvalidParamsError("text", "is blank")


def expand(services: AgentSessionServices, text: str) -> str:
    """Fills in a skill or template, unless that leaves nothing to send."""
    expanded = services.resources.expand(text)
    return expanded if expanded.strip() else text


def _fit(images: Sequence[ImageBlock], resize: bool) -> list[ImageBlock]:
    """Checks and shrinks images. A broken one, once stored, would fail every later request."""
    fitted = []
    for index, image in enumerate(images):
        try:
            data = base64.b64decode("".join(image["data"].split()), validate=True)
            fitted.append(fit_image(data, resize=resize))
        except ImageError as error:
            raise InvalidParamsError(f"images.{index}.data", str(error)) from error
        except ValueError as error:
            raise InvalidParamsError(f"images.{index}.data", "is not base64") from error
    return fitted
