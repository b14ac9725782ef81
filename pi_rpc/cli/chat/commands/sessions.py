"""These commands open, name and export sessions."""

from pi_rpc.api.results import Switched
from pi_rpc.cli.chat.chat import Chat
from pi_rpc.cli.chat.commands.branches import prompt_choices, prompt_id
from pi_rpc.cli.chat.commands.command import VETOED, Rows, SlashCommand, ending_in
from pi_rpc.cli.terminal import one_line
from pi_rpc.client import Client
from pi_rpc.types.errors import ConflictError, SessionLockedError

_RECENT_SESSIONS = 15


async def _fork(chat: Chat, number: str) -> None:
    """[N] go on in a copy of the session, from here or from before prompt N"""
    entry_id = await prompt_id(chat.client, number) if number else None
    forked = await chat.client.fork(entry_id, position="before" if number else "at")
    await _enter(chat, forked)
    if forked.editor_text and not chat.user:
        chat.screen.say(forked.editor_text)


async def _resume(chat: Chat, argument: str) -> None:
    """[N|ID [takeover|fork]] list this directory's sessions, or open one"""
    which, way = ending_in(argument, "takeover", "fork")
    if not which:
        await _list_sessions(chat)
        return
    listed = {str(number): path for number, path in enumerate(chat.listed_sessions, 1)}
    session = listed.get(which, which)
    try:
        if way == "fork":
            opened = await chat.client.fork(session=session)
        else:
            opened = await chat.client.resume(session, take_over=bool(way))
    except SessionLockedError:
        ways = f"/resume {which} takeover takes it over, and /resume {which} fork opens a copy."
        chat.screen.tell(ways, "dim")
        raise
    await _enter(chat, opened, replay=True)


async def _list_sessions(chat: Chat) -> None:
    sessions = (await chat.client.list_sessions(limit=_RECENT_SESSIONS)).sessions
    chat.listed_sessions = [session.path for session in sessions]
    for number, session in enumerate(sessions, 1):
        about = one_line(session.name or session.first_message)[:70]
        chat.screen.say(f"{number:>2}. {session.modified[:10]}  {about}{' (open)' * session.open}")
    chat.screen.say(
        "/resume N opens one." if sessions else "There are no sessions here yet.", "dim"
    )


async def _found_sessions(client: Client, typed: str) -> Rows:
    if typed.strip().isdecimal():  # It is a number from the list.
        return []
    found = await client.list_sessions(query=typed.strip() or None, limit=_RECENT_SESSIONS)
    return [(each.session_id, each.name or each.first_message) for each in found.sessions]


async def _new(chat: Chat, _: str) -> None:
    """start an empty session"""
    await _enter(chat, await chat.client.new_session())


async def _enter(chat: Chat, switched: Switched, *, replay: bool = False) -> None:
    if switched.vetoed:
        chat.screen.say(VETOED)
    else:
        await chat.enter(switched.state, replay=replay)


async def _rename(chat: Chat, name: str) -> None:
    """[NAME] show or change the session's name"""
    if name:
        await chat.client.rename(name)
    named = (await chat.refresh()).name
    chat.screen.say(f"The session is named {named}." if named else "The session has no name.")


async def _export(chat: Chat, argument: str) -> None:
    """[PATH] [force] write the session as .html, .md or .jsonl"""
    path, force = ending_in(argument, "force")
    path = path or f"pi-session-{(await chat.refresh()).session_id[-8:]}.html"
    try:
        exported = await chat.client.export(path, overwrite=bool(force))
    except ConflictError:
        if force:
            raise
        chat.screen.fail(f"{path} exists. /export {path} force replaces it.")
    else:
        chat.screen.say(f"Exported to {exported.path}")


COMMANDS = {
    "/fork": SlashCommand(_fork, prompt_choices, switches=True),
    "/new": SlashCommand(_new, switches=True),
    "/resume": SlashCommand(_resume, _found_sessions, switches=True),
    "/rename": SlashCommand(_rename),
    "/export": SlashCommand(_export),
}
