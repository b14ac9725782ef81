"""These commands show and copy things, and change nothing in the session."""

from pi_rpc.cli.chat import clipboard, markdown
from pi_rpc.cli.chat.chat import Chat
from pi_rpc.cli.chat.commands.command import SlashCommand, among, number_in, options_in
from pi_rpc.cli.terminal import counted
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.messages import text_of
from pi_rpc.types.plan import describe_plan
from pi_rpc.types.state import FileDiff
from pi_rpc.types.usage import cost_text

_HISTORY_MESSAGES = 200
_ANY_NUMBER = 10**9


async def _diff(chat: Chat, argument: str) -> None:
    """[all] show what the last run, or the whole session, did to files"""
    from_start = bool(options_in(argument, "all"))
    files = await chat.client.diff(from_start=from_start)
    show_files(chat, files, f"The {'session' if from_start else 'last run'} changed no file.")


def show_files(chat: Chat, files: list[FileDiff], otherwise: str) -> None:
    for file in files:
        chat.screen.say(f"{file.status} {file.path}", "bold")
        if file.patch:
            chat.screen.patch(file.patch)
    if not files:
        chat.screen.say(otherwise)


async def _show(chat: Chat, number: str) -> None:
    """[N] unfold long output, thinking, a summary or the calls of a child agent"""
    if not chat.screen.unfold((number_in(number, _ANY_NUMBER) or 0) if number else None):
        raise InvalidParamsError(number or "/show", "there is no such fold.")


async def _history(chat: Chat, number: str) -> None:
    """[N] print the last N messages again, compacted ones included"""
    if not (limit := number_in(number or str(_HISTORY_MESSAGES), _ANY_NUMBER)):
        raise InvalidParamsError(number, "must be a number of messages.")
    page = await chat.client.history(limit=limit)
    if page.next_cursor:
        chat.screen.say(f"/history {limit * 2} goes further back.", "dim")
    chat.transcript.replay(page.messages, page.tool_calls)


async def _plan(chat: Chat, _: str) -> None:
    """show the model's whole plan"""
    plan = (await chat.refresh()).plan
    chat.screen.tell(describe_plan(plan) if plan else "There is no plan.")


async def _copy(chat: Chat, argument: str) -> None:
    """[code] copy the last reply, or its last block of code, to the clipboard"""
    wants_code = bool(options_in(argument, "code"))
    if not chat.user:
        raise InvalidParamsError("/copy", "works only in a terminal.")
    messages = (await chat.client.history(limit=_HISTORY_MESSAGES)).messages
    texts = [text_of(each["content"]) for each in messages if each["role"] == "assistant"]
    text = next((each for each in reversed(texts) if each.strip()), "")
    if not (text := markdown.last_code(text) if wants_code else text):
        problem = "the last reply has no code." if wants_code else "there is no reply yet."
        raise InvalidParamsError("/copy", problem)
    size = counted(len(text.splitlines()), "line")
    if await clipboard.copy_on_desktop(text):
        chat.screen.say(f"Copied {size}.")
    else:
        chat.screen.send_to_terminal(clipboard.request_to_copy(text))
        chat.screen.say(f"Asked the terminal to copy {size}.")


async def _stats(chat: Chat, _: str) -> None:
    """show tokens and cost"""
    stats, say = await chat.client.stats(), chat.screen.say
    tokens = stats.tokens
    fresh = tokens.input + tokens.cache_write
    counts = [
        counted(stats.user_messages, "prompt"),
        counted(stats.assistant_messages, "reply", "replies"),
        counted(stats.tool_calls, "tool call"),
    ]
    say(", ".join(counts))
    say(f"{fresh:,} tokens in, {tokens.cache_read:,} cached, {tokens.output:,} out")
    for share in stats.breakdown:
        say(f"  {cost_text(share.cost, share.cost_unknown)}  {share.key}")
    say(f"{cost_text(stats.cost, stats.cost_unknown)} in all")


COMMANDS = {
    "/diff": SlashCommand(_diff, among([("all", "the whole session")])),
    "/show": SlashCommand(_show),
    "/history": SlashCommand(_history),
    "/plan": SlashCommand(_plan),
    "/copy": SlashCommand(_copy, among([("code", "only the last block of code")])),
    "/stats": SlashCommand(_stats),
}
