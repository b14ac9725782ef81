"""Prints the chat's finished output to the scrollback, and previews what is in progress."""

import time
from collections.abc import Callable

from rich.segment import Segments
from rich.table import Table
from rich.text import Text

from pi_rpc.cli.chat import markdown
from pi_rpc.cli.chat.markdown import Paragraphs
from pi_rpc.cli.terminal import console, one_line, plain
from pi_rpc.client import Event
from pi_rpc.types.attachments import typed_text
from pi_rpc.types.events import AgentSettled, CompactionEnd, ToolExecutionEnd, ToolExecutionStart
from pi_rpc.types.jobs import describe_job
from pi_rpc.types.messages import AssistantMessageEvent, Message, text_of
from pi_rpc.types.plan import describe_plan
from pi_rpc.types.state import Phase, QueueItem

_PREVIEW_LINES = 6
_PREVIEW_CHARS = 2000
_OUTPUT_LINES = 6
_COLOURING_SECONDS = 0.1
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Screen:
    """Every text from a model, a file or a command goes through `plain`."""

    def __init__(self, *, interactive: bool) -> None:
        self.phase: Phase = "idle"
        self.queue: list[QueueItem] = []
        self.failed = False
        self.approved: set[str] = set()
        """These are the ids of the calls whose patch the user has already seen."""
        self.to_input_line: Callable[[str], None] | None = None
        """This puts undelivered text back on the input line, while there is one."""
        self._handed_back: set[str] = set()
        self._interactive = interactive
        self._console = console(plain=not interactive)
        self._reply = Paragraphs(cut_long=interactive)
        self._tools: dict[str, ToolExecutionStart] = {}
        self._others: set[str] = set()
        """These sessions, such as children, are open beside the chat's and are not shown."""
        self._activity = ""
        self._burst_seconds = self._last_drawn = 0.0

    @property
    def running_commands(self) -> list[str]:
        """The ids of the calls of bash that have not ended."""
        return [id for id, start in self._tools.items() if start.tool_name == "bash"]

    def say(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(plain(text), style), soft_wrap=True)

    def tell(self, text: str, style: str = "") -> None:
        """Prints prose wrapped between words, since a terminal would break it inside them."""
        self._console.print(Text(plain(text), style), soft_wrap=not self._interactive)

    def fail(self, message: str) -> None:
        self.failed = True
        self.tell(message, "red")

    def table(self, rows: list[tuple[str, str]]) -> None:
        grid = Table.grid(padding=(0, 2))
        for row in rows:
            grid.add_row(*(Text(one_line(cell)) for cell in row))
        self._console.print(grid)

    def patch(self, patch: str) -> None:
        lines = plain(patch).removesuffix("\n").split("\n")
        coloured = (Text(line, _DIFF_STYLES.get(line[:1], "")) for line in lines)
        self._console.print(Text("\n").join(coloured), soft_wrap=True)

    def message(self, message: Message) -> None:
        """Prints a message from the session's history."""
        if message["role"] == "user":
            content = message["content"]
            self.say(f"> {typed_text(content)}", "bold cyan")
            for block in () if isinstance(content, str) else content:
                if block["type"] == "text" and (attachment := block.get("attachment")):
                    self.say(f"  Attached {one_line(attachment['title'])}", "dim")
        elif message["role"] == "assistant":
            self._add_to_reply(text_of(message["content"]))
            self._prose(self._reply.finish())
        elif message["role"] == "custom" and message["display"]:
            self.say(text_of(message["content"]), "magenta")

    def preview(self) -> str:
        """Returns a few lines that show what is in progress."""
        running = [f"● {one_line(start.title)}" for start in self._tools.values()]
        queued = [f"(queued) {one_line(item.text)}" for item in self.queue[:_PREVIEW_LINES]]
        lines = [
            *self._last_rows(self._reply.preview(_PREVIEW_LINES)),
            *map(self._one_row, running),
            *self._last_rows(self._activity),
            *map(self._one_row, queued),
        ]
        return "".join(f"{line}\n" for line in lines)

    def _last_rows(self, text: str) -> list[str]:
        rows = Text(plain(text).rstrip()).wrap(self._console, self._console.width - 1)
        return [row.plain for row in rows][-_PREVIEW_LINES:] if text.strip() else []

    def _one_row(self, line: str) -> str:
        row = Text(line[:_PREVIEW_CHARS])
        row.truncate(self._console.width - 1, overflow="ellipsis")
        return row.plain

    def on_event(self, envelope: Event) -> None:
        event = envelope.event
        if event.type == "session_open" or envelope.session_id in self._others:
            self._others.add(envelope.session_id)
            if event.type == "session_shutdown":
                self._others.remove(envelope.session_id)
        elif event.type == "message_update":
            self._piece(event.assistant_message_event)
        elif event.type == "message_end":
            self._end_message(event.message)
        elif event.type == "tool_execution_start":
            self._tools[event.tool_call_id] = event
        elif event.type == "tool_execution_update" or event.type == "bash_execution_update":
            self._note_activity(event.delta)
        elif event.type == "tool_execution_end":
            self._end_tool(self._tools.pop(event.tool_call_id), event)
        elif event.type == "phase_changed":
            self.phase, self._activity = event.phase, ""
        elif event.type == "queue_update":
            self.queue = event.items
        elif event.type == "agent_settled":
            self._settle(event)
        elif event.type == "session_shutdown":
            self.say_undelivered(event.cleared or [])
        else:
            self._remark(envelope)

    def _remark(self, envelope: Event) -> None:
        event = envelope.event
        if event.type == "auto_retry_start":
            self.tell(
                f"{event.error_message} Trying again in {event.delay_ms / 1000:g} s.", "yellow"
            )
        elif event.type == "compaction_end":
            self._end_compaction(event)
        elif event.type == "plan_update":
            self.tell(describe_plan(event.plan), "dim")
        elif event.type == "job_start" or event.type == "job_end":
            self.tell(describe_job(event.job), "dim")
        elif event.type == "diagnostic" or event.type == "notice":
            self.tell(event.message, "yellow")
        elif event.type == "extension_error":
            self.tell(f"{event.extension_path} failed in {event.event}: {event.error}", "red")

    def _piece(self, piece: AssistantMessageEvent) -> None:
        if piece["type"] == "text_delta":
            self._add_to_reply(piece["delta"])
        elif piece["type"] == "text_end":
            self._prose(self._reply.finish())
        elif piece["type"] == "thinking_delta":
            self._note_activity(piece["delta"])
        elif piece["type"] == "thinking_end":
            self._activity = ""

    def _note_activity(self, text: str) -> None:
        self._activity = (self._activity + text)[-_PREVIEW_CHARS:]

    def _add_to_reply(self, text: str) -> None:
        for part in self._reply.add(text):
            self._prose(part, ends_block=part.endswith("\n"))

    def _prose(self, text: str, *, ends_block: bool = True) -> None:
        if not text.strip():
            return
        if not self._interactive:
            self.say(text)
            return
        # Keys wait while code is coloured, so the rest of a long burst goes without.
        now = time.monotonic()
        if now - self._last_drawn > _COLOURING_SECONDS:
            self._burst_seconds = 0.0
        colour = self._burst_seconds < _COLOURING_SECONDS
        segments = Segments(markdown.render(text, self._console, colour_code=colour))
        self._console.print(segments, crop=False)
        if ends_block:
            self._console.line()
        self._last_drawn = time.monotonic()
        self._burst_seconds += self._last_drawn - now

    def _end_message(self, message: Message) -> None:
        self._activity = ""
        if message["role"] == "assistant":
            self._prose(self._reply.finish())  # A reply that is cut short has no `text_end`.
        else:
            self.message(message)

    def _end_tool(self, start: ToolExecutionStart, end: ToolExecutionEnd) -> None:
        self._activity = ""
        self.say(f"● {one_line(start.title)}", "red" if end.is_error else "yellow")
        details = end.result.details
        patch = details.get("patch") if isinstance(details, dict) else None
        if isinstance(patch, str) and start.tool_call_id not in self.approved:
            self.patch(patch)
        elif end.is_error or start.kind not in ("read", "edit"):
            lines = text_of(end.result.content).strip().split("\n")
            hidden = [f"({len(lines) - _OUTPUT_LINES} earlier lines)"] * (
                len(lines) > _OUTPUT_LINES
            )
            shown = (f"  {line[:200]}" for line in hidden + lines[-_OUTPUT_LINES:])
            self.say("\n".join(shown), "dim")

    def _end_compaction(self, end: CompactionEnd) -> None:
        if result := end.result:
            sizes = f"{result.tokens_before:,} tokens to about {result.estimated_tokens_after:,}"
            self.say(f"Compacted the context from {sizes}.", "dim")
        elif end.error_message and end.reason != "manual":
            self.tell(end.error_message, "yellow")

    def _settle(self, settled: AgentSettled) -> None:
        if settled.error:
            self.fail(settled.error.message)
        elif settled.aborted:
            self.say("Stopped.", "yellow")
        self.approved.clear()
        self.hand_back(settled.cleared or [])

    def hand_back(self, items: list[QueueItem]) -> None:
        """Returns undelivered messages to the user, once each.

        An abort's answer and the end of its run name the same items.
        """
        new = [item for item in items if item.id not in self._handed_back]
        self._handed_back.update(item.id for item in new)
        if self.to_input_line is None:
            self.say_undelivered(new)
            return
        for item in new:
            self.to_input_line(item.text)
            if item.images or item.attachments:
                self.tell("The input line cannot hold that message's images or files.", "yellow")

    def say_undelivered(self, items: list[QueueItem]) -> None:
        for item in items:
            self.say(f"Not sent: {item.text}")
