"""Prints the conversation, from the events as they come or from the stored history."""

from collections.abc import Sequence

from pi_rpc.api.results import StoredToolCall
from pi_rpc.cli.attempts_view import print_comparison
from pi_rpc.cli.chat.activity import ActivityView
from pi_rpc.cli.chat.markdown import Paragraphs
from pi_rpc.cli.chat.screen import Screen, duration
from pi_rpc.cli.terminal import counted, one_line
from pi_rpc.client import Event
from pi_rpc.types.attachments import typed_text
from pi_rpc.types.attempts import AttemptsResult
from pi_rpc.types.events import AgentSettled, CompactionEnd, ToolExecutionEnd, ToolExecutionStart
from pi_rpc.types.jobs import describe_job
from pi_rpc.types.messages import (
    AssistantMessage,
    AssistantMessageEvent,
    Message,
    UserMessage,
    text_of,
    was_denied,
)
from pi_rpc.types.plan import PlanStep, describe_plan
from pi_rpc.types.tools import Location, ToolResult

APPLY_PROTECTED = "use /attempts apply {} protected"
_GIST_CHARS = 60
_NAMED_FILES = 5


class ChatTranscript:
    def __init__(self, screen: Screen, activity: ActivityView) -> None:
        self._screen = screen
        self._activity = activity
        self._others: set[str] = set()
        """These sessions, such as children, are open beside the chat's and are not shown."""

    def is_shown(self, envelope: Event) -> bool:
        return envelope.session_id not in self._others

    def on_event(self, envelope: Event) -> None:
        event, activity = envelope.event, self._activity
        if event.type == "session_open":
            self._others.add(envelope.session_id)
        elif event.type == "session_select" or (
            event.type == "session_start" and event.reason != "reload"
        ):
            self._others.discard(envelope.session_id)
        if not self.is_shown(envelope):
            if event.type == "tool_execution_start":
                activity.attempts.note(envelope.session_id, f"> {event.title}")
            return
        activity.on_event(envelope)
        if event.type == "message_update":
            self._piece(event.assistant_message_event)
        elif event.type == "message_end" and event.message["role"] == "assistant":
            self._screen.prose(activity.reply.finish())  # One that is cut short has no `text_end`.
        elif event.type == "message_end" and _is_printed_whole(event.message):
            self.message(event.message)
        elif event.type == "tool_execution_end":
            self._end_call(event)
        elif event.type == "agent_settled":
            self._settle(event)
        else:
            self._remark(envelope)

    def replay(self, messages: Sequence[Message], calls: Sequence[StoredToolCall]) -> None:
        """Prints stored messages. Each call is shown with its result, as it was when it ran."""
        stored, waiting = iter(calls), dict[str, StoredToolCall]()
        for message in messages:
            if message["role"] != "toolResult":
                self._unanswered(waiting)
                self.message(message)
            elif call := waiting.pop(message["toolCallId"], None):
                result = ToolResult(
                    content=message["content"],
                    details=message.get("details"),
                    is_error=message["isError"],
                    denied=was_denied(message),
                )
                self._call(call, message["toolName"], result, message.get("durationMs"))
            for block in message["content"] if message["role"] == "assistant" else ():
                if block["type"] == "toolCall":
                    waiting[block["id"]] = next(stored)
        self._unanswered(waiting)

    def message(self, message: Message) -> None:
        """Prints a whole message, but not its tool calls."""
        screen = self._screen
        if message["role"] == "user":
            self._prompt(message)
        elif message["role"] == "assistant":
            self._reply(message)
        elif message["role"] == "custom" and message["display"]:
            screen.say(text_of(message["content"]), "magenta")
        elif message["role"] == "bashExecution":
            screen.say(f"!{message['command']}", "bold cyan")
            screen.output(message["command"], message["output"])
        elif message["role"] == "compactionSummary":
            screen.folded("The messages above were compacted into a summary", message["summary"])
        elif message["role"] == "branchSummary":
            screen.folded("A summary of the branch that was left", message["summary"])

    def _unanswered(self, waiting: dict[str, StoredToolCall]) -> None:
        for call in waiting.values():
            self._screen.call(call.title, call.status or "", "yellow", None)
        waiting.clear()

    def _prompt(self, message: UserMessage) -> None:
        content = message["content"]
        self._screen.say(f"> {typed_text(content)}", "bold cyan")
        is_named = False
        for block in () if isinstance(content, str) else content:
            attachment = block.get("attachment") if block["type"] == "text" else None
            if attachment:
                self._screen.say(f"  Attached {one_line(attachment['title'])}", "dim")
            elif block["type"] == "image" and not is_named:
                self._screen.say("  Attached an image", "dim")
            is_named = bool(attachment)

    def _reply(self, message: AssistantMessage) -> None:
        for block in message["content"]:
            if block["type"] == "thinking":
                self._thought(block["thinking"])
            elif block["type"] == "text":
                parts = Paragraphs(cut_long=self._screen.interactive)
                self._add_to(parts, block["text"])
                self._screen.prose(parts.finish())

    def _piece(self, piece: AssistantMessageEvent) -> None:
        if piece["type"] == "text_delta":
            self._add_to(self._activity.reply, piece["delta"])
        elif piece["type"] == "text_end":
            self._screen.prose(self._activity.reply.finish())
        elif piece["type"] == "thinking_end":
            self._thought(piece["content"])

    def _add_to(self, reply: Paragraphs, text: str) -> None:
        for part in reply.add(text):
            self._screen.prose(part, ends_block=part.endswith("\n"))

    def _thought(self, text: str) -> None:
        if self._screen.interactive and (gist := one_line(text[: _GIST_CHARS * 4])):
            cut = "…" * (len(gist) > _GIST_CHARS)
            self._screen.folded(f"Thought: {gist[:_GIST_CHARS]}{cut}", text)

    def _end_call(self, end: ToolExecutionEnd) -> None:
        call = self._activity.calls.pop(end.tool_call_id)
        result = end.result.model_copy(update={"is_error": end.is_error})
        steps = call.output if end.tool_name == "agent" and self._screen.interactive else ""
        self._call(call.start, end.tool_name, result, end.duration_ms, steps, call.shown_patch)

    def _call(
        self,
        call: ToolExecutionStart | StoredToolCall,
        tool_name: str,
        result: ToolResult,
        duration_ms: int | None,
        steps: str = "",
        shown_patch: str | None = None,
    ) -> None:
        screen, seconds = self._screen, (duration_ms or 0) / 1000
        details = result.details if isinstance(result.details, dict) else {}
        place = call.locations[0] if call.locations else None
        if place and isinstance(line := details.get("firstChangedLine"), int):
            place = Location(path=place.path, line=line)
        took = duration(seconds) if seconds >= 1 and screen.interactive else ""
        style = "red" if result.is_error and not result.denied else "yellow"
        screen.call(call.title, "denied" if result.denied else took, style, place)
        if isinstance(patch := details.get("patch"), str):
            if not shown_patch:
                screen.patch(patch)
        elif result.is_error or not (call.kind in ("read", "edit") or tool_name == "todo"):
            screen.output(call.title, text_of(result.content), before=steps)

    def _remark(self, envelope: Event) -> None:
        event, tell = envelope.event, self._screen.tell
        if event.type == "auto_retry_start":
            tell(event.summary(), "yellow")
        elif event.type == "compaction_end":
            self._end_compaction(event)
        elif event.type == "plan_update":
            self._plan(event.plan)
        elif event.type == "attempts_end":
            self.attempts(event.result)
        elif event.type == "job_start" or event.type == "job_end":
            tell(describe_job(event.job), "dim")
        elif event.type == "diagnostic" and event.code == "untrusted_project":
            tell(f"{event.message} /reload trust trusts it.", "yellow")
        elif event.type == "diagnostic" or event.type == "notice":
            tell(event.message, "yellow")
        elif event.type == "extension_error":
            tell(event.summary(), "red")
        elif event.type == "session_shutdown" and event.reason == "takenOver":
            tell("Another program took this session over, so a prompt starts a new one.", "yellow")
            tell(f"/resume {envelope.session_id} takeover takes it back.", "yellow")

    def attempts(self, result: AttemptsResult) -> None:
        """Prints the comparison of the attempts, and what can be done with them."""
        print_comparison(result, APPLY_PROTECTED)
        if result.error:
            self._screen.fail(result.error.message)
        if result.winner:
            self._screen.tell(f"Attempt {result.winner} was applied. /undo takes that back.")
        elif any(each.session_id for each in result.attempts):
            self._screen.tell(
                "Nothing was applied. /attempts diff N shows an attempt's work, /attempts apply N "
                "applies it, and /attempts discard throws away what is left."
            )

    def _plan(self, plan: list[PlanStep]) -> None:
        """Prints the plan. In a terminal it is in view already, so only a finished one is."""
        is_done = plan and all(step.status == "completed" for step in plan)
        if is_done or not self._screen.interactive:
            self._screen.tell(describe_plan(plan), "dim")

    def _end_compaction(self, end: CompactionEnd) -> None:
        if result := end.result:
            sizes = f"{result.tokens_before:,} tokens to about {result.estimated_tokens_after:,}"
            self._screen.folded(f"Compacted the context from {sizes}", result.summary or "")
        elif end.error_message and end.reason != "manual":
            self._screen.tell(end.error_message, "yellow")

    def _settle(self, settled: AgentSettled) -> None:
        screen = self._screen
        if screen.interactive and (files := settled.changed_files):
            named = ", ".join(files) if len(files) <= _NAMED_FILES else counted(len(files), "file")
            screen.say(f"Changed {named} (/diff, /restore)", "dim")
        if settled.error:
            screen.fail(settled.error.message)
            if screen.interactive:
                screen.say("/retry tries again.", "dim")
        elif settled.aborted:
            screen.say("Stopped.", "yellow")


def _is_printed_whole(message: Message) -> bool:
    """Tells whether to print a message. The others are shown from events of their own."""
    if message["role"] == "custom":
        return message["customType"] != "attempts"
    return message["role"] == "user"
