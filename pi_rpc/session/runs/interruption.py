"""Works out what a run left undone when its session was killed or closed. It writes nothing."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pi_rpc.agent.tool_calls import OpenCall, OpenReply, result_message
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.normalize import role_of
from pi_rpc.store.run_file import RunFile
from pi_rpc.tools.titles import summarize_call
from pi_rpc.tools.tool import Tool
from pi_rpc.types.errors import NotFoundError
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import (
    Message,
    ToolCallBlock,
    ToolResultMessage,
    is_unfinished,
    tool_calls_of,
)
from pi_rpc.types.state import Interrupted, InterruptedCall
from pi_rpc.types.tools import ToolResult

_CONVERSATION = ("user", "assistant", "toolResult")
_MAY_HAVE_RUN = (
    "The session ended before this call's result was stored, and the call was not repeated. It "
    "may have run, in whole or in part: check its effects before you call it again."
)
_NEVER_BEGAN = "Not run: the session ended before this call began."


@dataclass(frozen=True, kw_only=True)
class Leftover:
    """Holds what the last run left undone at the leaf."""

    run_id: str | None
    was_stopped: bool
    """This is true if the run had been aborted, so its open calls get results and never run."""
    awaits_reply: bool
    kept: JsonObject
    reply: OpenReply | None
    uncertain: Collection[int]
    """These are the numbers of the calls that may have run."""

    def describe(self, tools: Mapping[str, Tool]) -> Interrupted:
        calls = [
            InterruptedCall(
                tool_call_id=call["id"],
                tool_name=call["name"],
                title=summarize_call(call, tools.get(call["name"])).title,
                status="mayHaveRun" if n in self.uncertain else "finished" if result else "pending",
            )
            for n, call, result in (self.reply.calls if self.reply else ())
        ]
        return Interrupted(run_id=self.run_id, tool_calls=calls)

    def closing_results(self) -> list[ToolResultMessage]:
        """Returns the results of the open calls if none of them is to run."""
        calls = self.reply.calls if self.reply else ()
        return [each.result or _error(each.call, _NEVER_BEGAN) for each in calls]


def find_leftover(
    manager: SessionManager, file: RunFile | None, tools: Mapping[str, Tool]
) -> Leftover | None:
    """Returns what is left undone, if the session stands where a run was cut short."""
    place = file.place if file else {}
    last_id, last = last_message(manager, place.values())
    reply = _unanswered(manager)
    if not (file and place and last_id == _expected_last(manager, place)):
        if not (reply and last_id and _ends_the_file(manager, last_id)):
            return None
        file = None  # Whatever it holds is about another place in the history.
    uncertain: set[int] = set()
    if reply:
        tracked = file if file and file.reply.get("id") == reply.entry_id else None
        reply = _with_results(reply, tracked, tools, uncertain)
    run = file.run if file else {}
    return Leftover(
        run_id=run.get("id"),
        was_stopped=bool(run.get("stopped")),
        awaits_reply=last is not None and _awaits_reply(last),
        kept=file.kept if file else {},
        reply=reply,
        uncertain=uncertain,
    )


def last_message(
    manager: SessionManager, of_run: Collection[object]
) -> tuple[str | None, Message | None]:
    """Returns the branch's last message, skipping shell results and notes from outside the run."""
    for entry_id, message in manager.messages_newest_first():
        if message["role"] in _CONVERSATION or entry_id in of_run:
            return entry_id, message
    return None, None


def _expected_last(manager: SessionManager, place: JsonObject) -> object:
    try:
        return manager.get_entry(str(place.get("next")))["id"]
    except NotFoundError:
        return place.get("last")


def _awaits_reply(last: Message) -> bool:
    return last["role"] != "assistant" or is_unfinished(last) or bool(tool_calls_of(last))


def _unanswered(manager: SessionManager) -> OpenReply | None:
    """Returns the last reply, if some of its calls have no result and no prompt has followed."""
    answered: list[str] = []
    for entry_id, message in manager.messages_newest_first():
        if message["role"] == "user":
            break
        if message["role"] == "toolResult":
            answered.append(message["toolCallId"])
        elif message["role"] == "assistant":
            calls = []
            for number, call in enumerate([] if is_unfinished(message) else tool_calls_of(message)):
                if call["id"] in answered:
                    answered.remove(call["id"])  # Some servers give two calls one id.
                else:
                    calls.append(OpenCall(number, call))
            return OpenReply(message, entry_id, calls) if calls else None
    return None


def _ends_the_file(manager: SessionManager, entry_id: str) -> bool:
    """Tells whether work stopped at an entry, as opposed to a branch or a fork being made there."""
    header, made = manager.header, manager.get_entry(entry_id).get("timestamp")
    if header.get("parentSession") and str(made) <= str(header.get("timestamp")):
        return False
    return not any(role_of(entry) in _CONVERSATION for entry in manager.get_entries(entry_id))


def _with_results(
    reply: OpenReply, file: RunFile | None, tools: Mapping[str, Tool], uncertain: set[int]
) -> OpenReply:
    """Gives a result to each call that must not run, and adds to `uncertain`."""
    calls = []
    for number, call, _ in reply.calls:
        result = file.result_of(number) if file else None
        only_reads = call["name"] in tools and tools[call["name"]].read_only
        if result is None and (file.has_begun(number) if file else not only_reads):
            uncertain.add(number)
            result = _error(call, _MAY_HAVE_RUN)
        elif result is None and file and file.reply.get("dropped"):
            result = _error(call, _NEVER_BEGAN)
        calls.append(OpenCall(number, call, result))
    return reply._replace(calls=calls, halted=file.reply.get("halted") if file else None)


def _error(call: ToolCallBlock, text: str) -> ToolResultMessage:
    return result_message(call, ToolResult.error(text), None)
