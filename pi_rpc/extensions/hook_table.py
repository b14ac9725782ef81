"""This table gives each hook's event, its answer, how answers combine, and what a failure means.

To add a hook, define its event and its answer here, give it a row in `HOOKS` at the end of the
file, and fire it with `Hooks.fire`. For users' type checkers, also export the two types and add an
overload to `ExtensionAPI.on`. Field names are pi's. The docstrings of the types that a client can
meet are published in the protocol reference.
"""

from functools import cache
from typing import Annotated, Any, Literal, cast

import anyio
from pydantic import ConfigDict, Field, TypeAdapter

from pi_rpc.extensions.hook_runner import (
    CLOSING_GRACE,
    LOADING_GRACE,
    Chain,
    Handler,
    HandlerFailedError,
    Hook,
)
from pi_rpc.providers.reply import Failure, RequestFailedError
from pi_rpc.types.clock_and_ids import now_ms
from pi_rpc.types.entries import Entry
from pi_rpc.types.events import MessageEnd
from pi_rpc.types.jsonio import JsonObject, as_json, encode_json
from pi_rpc.types.messages import CustomMessage, ImageBlock, Message, UserBlock, text_block
from pi_rpc.types.records import Record, Verbatim
from pi_rpc.types.state import CompactionReason, Position, StreamingBehavior
from pi_rpc.types.usage import Usage


class Answer(Record):
    """An answer refuses unknown fields, since a guard with a misspelt one would guard nothing."""

    model_config = ConfigDict(extra="forbid")


class InputEvent(Record):
    """The user's text, before skills and templates are expanded."""

    type: Literal["input"] = "input"
    text: str
    """The text."""
    images: Verbatim[list[ImageBlock]]
    """As they were sent."""
    source: Literal["rpc"]
    streaming_behavior: StreamingBehavior | None = None
    """The queue that it is for, if the session is busy."""


class InputResult(Answer):
    """The answer to `input`."""

    action: Literal["continue", "transform", "handled"] = "transform"
    """`transform` uses `text` and `images`; with `handled`, nothing is sent."""
    text: str | None = None
    """In place of the text."""
    images: list[ImageBlock] | None = None
    """In place of the images."""


class CustomMessageDraft(Answer):
    """A message from an extension. The model reads it as the user's."""

    custom_type: str
    """The kind, as its extension names it."""
    content: str | list[UserBlock]
    """Text, or blocks."""
    display: bool = True
    """Whether a front end should show it."""
    details: Any = None
    """Any JSON, for front ends and extensions. The model never sees it."""

    def to_message(self) -> CustomMessage:
        message: CustomMessage = as_json({"role": "custom", **self.to_json()})
        message["timestamp"] = now_ms()
        return message


class BeforeAgentStartEvent(Record):
    """A prompt is about to be delivered."""

    type: Literal["before_agent_start"] = "before_agent_start"
    prompt: str
    """The prompt's text, after hooks and templates."""
    images: Verbatim[list[ImageBlock]]
    """As they were sent."""
    system_prompt: str
    """As earlier handlers left it."""


class BeforeAgentStartResult(Answer):
    """The answer to `before_agent_start`."""

    message: CustomMessageDraft | None = None
    """Added after the prompt."""
    system_prompt: str | None = None
    """For this run only."""


class ContextEvent(Record):
    """A request is about to be sent. The event holds a copy of its messages."""

    type: Literal["context"] = "context"
    messages: Verbatim[list[Message]]


class ContextResult(Answer):
    messages: list[Verbatim[Message]] | None = None
    """These replace the messages for this request only."""


class ToolCallEvent(Record):
    """A tool is about to run."""

    type: Literal["tool_call"] = "tool_call"
    tool_call_id: str
    """The id of the tool call."""
    tool_name: str
    """The tool's name."""
    input: Verbatim[JsonObject]
    """The checked arguments. Change them in place to amend the call."""


class ToolCallResult(Answer):
    """The answer to `tool_call`."""

    block: bool = False
    """Do not run the call."""
    reason: str | None = None
    """What to tell the model."""
    terminate: bool | None = None
    """With a block: do not ask the model again."""
    input: JsonObject | None = None
    """In place of the arguments."""


class ToolResultEvent(Record):
    """A tool has run."""

    type: Literal["tool_result"] = "tool_result"
    tool_call_id: str
    """The id of the tool call."""
    tool_name: str
    """The tool's name."""
    input: Verbatim[JsonObject]
    """The arguments that it ran with."""
    content: Verbatim[list[UserBlock]]
    """Blocks of text and images."""
    details: Any = None
    """Any JSON, for front ends and extensions. The model never sees it."""
    is_error: bool
    """Whether the call failed."""
    usage: Verbatim[Usage] | None = None
    """The tokens that it took."""


class ToolResultResult(Answer):
    """The answer to `tool_result`. What is absent stays as it is."""

    content: str | list[UserBlock] | None = None
    """Text, or blocks."""
    details: Any = None
    """Any JSON, for front ends and extensions. The model never sees it."""
    is_error: bool | None = None
    """Whether the call failed."""
    usage: Usage | None = None
    """The tokens that it took."""


class MessageEndResult(Answer):
    message: Verbatim[Message] | None = None
    """This replaces the message, and must have the same role."""


class UserBashEvent(Record):
    """The user is about to run a shell command."""

    type: Literal["user_bash"] = "user_bash"
    command: str
    exclude_from_context: bool
    cwd: str


class CommandOutcome(Answer):
    output: str
    exit_code: int | None = None
    cancelled: bool = False
    truncated: bool = False
    full_output_path: str | None = None


class UserBashResult(Answer):
    result: CommandOutcome | None = None
    """This is used instead of running the command."""


class CancelResult(Answer):
    """The answer to `session_before_switch` or `session_before_fork`."""

    cancel: bool = False
    """Refuse, so that nothing changes."""


class SessionBeforeSwitchEvent(Record):
    """Another session is about to become the current one."""

    type: Literal["session_before_switch"] = "session_before_switch"
    reason: Literal["new", "resume"]
    """What brought it about."""
    target_session_file: str | None = None
    """The file to resume."""


class SessionBeforeForkEvent(Record):
    """The session is about to be forked."""

    type: Literal["session_before_fork"] = "session_before_fork"
    entry_id: str | None
    """The entry to fork from."""
    position: Position
    """Whether the copy ends at the entry or before it."""


class FileOps(Record):
    """The files that tool calls named in the part to summarise."""

    read_files: list[str]
    """Those that were only read."""
    modified_files: list[str]
    """Those that were written or edited."""


class CompactionPreparation(Record):
    """Where a compaction would cut, and what it would summarise."""

    first_kept_entry_id: str
    """The first entry that stays in the context; its own id if none does."""
    messages_to_summarize: Verbatim[list[Message]]
    """The whole turns before the cut."""
    turn_prefix_messages: Verbatim[list[Message]]
    """The start of the turn that the cut falls in, if it falls inside one."""
    is_split_turn: bool
    """Whether the cut falls inside a turn."""
    tokens_before: int
    """The size of the context before the compaction."""
    previous_summary: str | None = None
    """That of the compaction before."""
    file_ops: FileOps
    """The files that were read and changed."""


class SessionBeforeCompactEvent(Record):
    """The context is about to be compacted."""

    type: Literal["session_before_compact"] = "session_before_compact"
    preparation: CompactionPreparation
    """What is about to be done."""
    branch_entries: Verbatim[list[Entry]]
    """The path from the root to the leaf."""
    custom_instructions: str | None = None
    """What the summary should take particular care of."""
    reason: CompactionReason
    """What brought it about."""
    will_retry: bool
    """Whether the request that overflowed is sent again."""


class SummaryDraft(Answer):
    """A summary to use in place of the model's."""

    summary: str
    """The summary's text."""
    details: Any = None
    """Any JSON, for front ends and extensions. The model never sees it."""
    usage: Usage | None = None
    """The tokens that it took."""


class CompactionDraft(SummaryDraft):
    """A compaction to store in place of the model's."""

    first_kept_entry_id: str | None = None
    """The preparation's, if absent."""
    tokens_before: int | None = None
    """The size of the context before the compaction."""


class SessionBeforeCompactResult(CancelResult):
    """The answer to `session_before_compact`."""

    compaction: CompactionDraft | None = None
    """To store, without asking the model."""


class TreePreparation(Record):
    """A move in the tree, and the entries that it leaves behind."""

    target_id: str | None
    """The entry to move to; null for the start."""
    old_leaf_id: str | None
    """The leaf before the move."""
    common_ancestor_id: str | None
    """The last entry that both branches share."""
    entries_to_summarize: Verbatim[list[Entry]]
    """The present branch after that entry."""
    user_wants_summary: bool
    """Whether a summary was asked for."""
    custom_instructions: str | None = None
    """What the summary should take particular care of."""
    label: str | None = None
    """The label to put on the summary, or else on the entry."""


class SessionBeforeTreeEvent(Record):
    """The leaf is about to move."""

    type: Literal["session_before_tree"] = "session_before_tree"
    preparation: TreePreparation
    """What is about to be done."""


class SessionBeforeTreeResult(CancelResult):
    """The answer to `session_before_tree`."""

    summary: SummaryDraft | None = None
    """Used only if the user asked for a summary."""
    custom_instructions: str | None = None
    """What the summary should take particular care of."""
    label: str | None = None
    """In place of the label that was asked for."""


class BeforeProviderRequestEvent(Record):
    """A request is about to be sent. Change its body in place, or answer with another."""

    type: Literal["before_provider_request"] = "before_provider_request"
    payload: Verbatim[JsonObject]


class BeforeProviderHeadersEvent(Record):
    """A request is about to be sent. Change its headers in place, or answer with others."""

    type: Literal["before_provider_headers"] = "before_provider_headers"
    headers: Verbatim[dict[str, str]]


class AfterProviderResponseEvent(Record):
    """The provider has begun to answer."""

    type: Literal["after_provider_response"] = "after_provider_response"
    status: int
    headers: dict[str, str]


class ResourcesDiscoverEvent(Record):
    """Skills and templates are about to be looked for."""

    type: Literal["resources_discover"] = "resources_discover"
    cwd: str
    reason: Literal["startup", "reload"]


class ResourcesDiscoverResult(Answer):
    skill_paths: tuple[str, ...] = ()
    prompt_paths: tuple[str, ...] = ()


# How answers combine.


def _amend(chain: Chain, **changes: object) -> None:
    """Changes the event for the handlers that follow. A value of `None` changes nothing."""
    given = {name: value for name, value in changes.items() if value is not None}
    chain.event = chain.event.model_copy(update=given)


def _end_with(chain: Chain, answer: object) -> None:
    chain.answers, chain.ended = [answer], True


def _collect(chain: Chain, answer: Answer) -> None:
    chain.answers.append(answer)


def _first_veto(chain: Chain, answer: CancelResult) -> None:
    chain.answers, chain.ended = [answer], answer.cancel


def _edit_input(chain: Chain, answer: InputResult) -> None:
    if answer.action == "handled":
        _end_with(chain, answer)
    elif answer.action == "transform":
        _amend(chain, text=answer.text, images=answer.images)


def _prepare_run(chain: Chain, answer: BeforeAgentStartResult) -> None:
    _collect(chain, answer)
    _amend(chain, system_prompt=answer.system_prompt)


def _edit_context(chain: Chain, answer: ContextResult) -> None:
    if answer.messages is not None:
        # One that comes back unchanged stays the same object, which the caches know.
        known = {encode_json(message): message for message in chain.event.messages}
        _amend(chain, messages=[known.get(encode_json(m)) or _checked(m) for m in answer.messages])


def _edit_call(chain: Chain, answer: ToolCallResult) -> None:
    if answer.block:
        _end_with(chain, answer)
    elif answer.input is not None:
        chain.event.input.clear()
        chain.event.input.update(answer.input)


def _edit_result(chain: Chain, answer: ToolResultResult) -> None:
    content = [text_block(answer.content)] if isinstance(answer.content, str) else answer.content
    _amend(chain, **dict(answer, content=content))


def _edit_message(chain: Chain, answer: MessageEndResult) -> None:
    replacement = _checked(answer.message or chain.event.message)
    for key in ("role", "toolCallId"):
        if replacement.get(key) != chain.event.message.get(key):
            raise ValueError(f"the message must keep its {key}")
    _amend(chain, message=replacement)


def _first_result(chain: Chain, answer: UserBashResult) -> None:
    if answer.result:
        _end_with(chain, answer.result)


def _edit_payload(chain: Chain, answer: object) -> None:
    _amend(chain, payload=as_json(_edited(chain, answer, "payload")) or None)


def _edit_headers(chain: Chain, answer: object) -> None:
    if (edited := _edited(chain, answer, "headers")) is not None:
        headers = {name: value for name, value in edited.items() if value is not None}
        for name, value in headers.items():
            if not isinstance(name, str) or not isinstance(value, str):
                raise ValueError(f"the header {name} must be text")
        _amend(chain, headers=headers)


def _edited(chain: Chain, answer: object, field: str) -> JsonObject | None:
    """Returns a dict of the event as the handler left it: replaced, or changed in place."""
    value = answer.get(field, answer) if isinstance(answer, dict) else getattr(chain.given, field)
    if not isinstance(value, dict | None):
        raise ValueError(f"the {field} must be a dict")
    return value


def _checked(given: object) -> Message:
    """Checks a message from a handler. Unknown fields are kept, as they are in a session file."""
    if not isinstance(given, dict):
        raise ValueError("a message must be a dict")
    message = {**given, "timestamp": given.get("timestamp", now_ms())}
    _messages().validate_python(message, strict=True)
    return cast("Message", message)


@cache
def _messages() -> TypeAdapter[Message]:
    return TypeAdapter(Annotated[Message, Field(discriminator="role")])


# What a failure means. A handler may be a guard, or be there to keep something from the model.


async def _block_call(chain: Chain, handler: Handler, error: HandlerFailedError) -> None:
    _end_with(chain, ToolCallResult(block=True, reason=f"Not run: {error}"))


async def _raise(chain: Chain, handler: Handler, error: HandlerFailedError) -> None:
    raise error


async def _may_veto(chain: Chain, handler: Handler, error: HandlerFailedError) -> None:
    if handler.failure_vetoes:
        _end_with(chain, CancelResult(cancel=True))


async def _fail_request(chain: Chain, handler: Handler, error: HandlerFailedError) -> None:
    await anyio.lowlevel.checkpoint()  # After an abort, the request ends here as aborted.
    message = (
        f"The request was not sent, since the extension {handler.source} failed in "
        f"{chain.event.type}. Mend or remove it, reload, and retry."
    )
    raise RequestFailedError(Failure("internal", message)) from None


async def _withhold_result(chain: Chain, handler: Handler, error: HandlerFailedError) -> None:
    chain.event = chain.event.model_copy(update={"content": _withheld(handler), "details": None})


async def _withhold_message(chain: Chain, handler: Handler, error: HandlerFailedError) -> None:
    if chain.event.message["role"] == "toolResult":
        rest = {key: value for key, value in chain.event.message.items() if key != "details"}
        _amend(chain, message=rest | {"content": _withheld(handler)})


def _withheld(handler: Handler) -> list[UserBlock]:
    """Returns the note that replaces a result. It omits the error, which may quote the result."""
    note = (
        f"The result of this call is withheld, since the extension {handler.source} failed on it. "
        "The call may have taken effect."
    )
    return [text_block(note)]


# The protocol lists the client's hooks in this order.
HOOKS = {
    "input": Hook(InputEvent, InputResult, _edit_input, client=True),
    "before_agent_start": Hook(
        BeforeAgentStartEvent, BeforeAgentStartResult, _prepare_run, client=True
    ),
    "context": Hook(ContextEvent, ContextResult, _edit_context, _fail_request, copied="messages"),
    "tool_call": Hook(ToolCallEvent, ToolCallResult, _edit_call, _block_call, client=True),
    "tool_result": Hook(
        ToolResultEvent,
        ToolResultResult,
        _edit_result,
        _withhold_result,
        client=True,
        grace=CLOSING_GRACE,
    ),
    "message_end": Hook(
        MessageEnd,
        MessageEndResult,
        _edit_message,
        _withhold_message,
        copied="message",
        grace=CLOSING_GRACE,
    ),
    "user_bash": Hook(UserBashEvent, UserBashResult, _first_result, _raise),
    "session_before_switch": Hook(
        SessionBeforeSwitchEvent, CancelResult, _first_veto, _may_veto, client=True
    ),
    "session_before_fork": Hook(
        SessionBeforeForkEvent, CancelResult, _first_veto, _may_veto, client=True
    ),
    "session_before_compact": Hook(
        SessionBeforeCompactEvent, SessionBeforeCompactResult, _first_veto, _may_veto, client=True
    ),
    "session_before_tree": Hook(
        SessionBeforeTreeEvent, SessionBeforeTreeResult, _first_veto, _may_veto, client=True
    ),
    "before_provider_request": Hook(
        BeforeProviderRequestEvent, None, _edit_payload, _fail_request, copied="payload"
    ),
    "before_provider_headers": Hook(
        BeforeProviderHeadersEvent, None, _edit_headers, _fail_request, copied="headers"
    ),
    "after_provider_response": Hook(AfterProviderResponseEvent, grace=CLOSING_GRACE),
    "resources_discover": Hook(
        ResourcesDiscoverEvent, ResourcesDiscoverResult, _collect, grace=LOADING_GRACE
    ),
}
CLIENT_HOOKS = {name: hook for name, hook in HOOKS.items() if hook.client}
