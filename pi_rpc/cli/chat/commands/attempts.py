"""`/attempts` tries a prompt several times at once, and compares and applies the results."""

import re
from contextlib import suppress

from pi_rpc.cli.attempts_view import conflict_advice
from pi_rpc.cli.chat.chat import Chat
from pi_rpc.cli.chat.commands.command import SlashCommand, among, number_in
from pi_rpc.cli.chat.commands.showing import show_files
from pi_rpc.cli.chat.transcript import APPLY_PROTECTED
from pi_rpc.cli.terminal import counted
from pi_rpc.client import Client
from pi_rpc.types.attempts import MAX_ATTEMPTS, AttemptsResult
from pi_rpc.types.errors import ConflictError, InvalidParamsError, NotFoundError

_OPTION = re.compile(r"""--(check|models)[= ]\s*(?:"([^"]*)"|'([^']*)'|([^\s"']\S*))\s*""")
_USAGE = 'takes a count and a prompt, as in /attempts 3 --check "pytest -q" Fix the test.'
_ACTIONS = {
    "diff": "N show the work of an attempt",
    "apply": "N apply it to your files",
    "discard": "throw away the work that was not applied",
}


async def _attempts(chat: Chat, argument: str) -> None:
    """N [--check CMD] [--models A,B] TEXT try N times at once; also diff N, apply N, discard"""
    match argument.split():
        case []:
            chat.transcript.attempts(_last(chat))
        case ["diff", number]:
            show_files(chat, await _attempt(chat, number).diff(), "It has no unapplied work.")
        case ["apply", number]:
            await _apply(chat, number, allow_protected=False)
        case ["apply", number, "protected"]:
            await _apply(chat, number, allow_protected=True)
        case ["discard"]:
            await _discard(chat)
        case [count, *_] if count.isdecimal():
            await _start(chat, count, argument.removeprefix(count).strip(), f"/attempts {argument}")
        case _:
            raise InvalidParamsError("/attempts", _USAGE)


async def _start(chat: Chat, count: str, text: str, line: str) -> None:
    options = {}
    while option := _OPTION.match(text):
        options[option[1]], text = option[2] or option[3] or option[4], text[option.end() :]
    if not text or text.startswith("--"):
        raise InvalidParamsError("/attempts", _USAGE)
    if not (number := number_in(count, MAX_ATTEMPTS)):
        raise InvalidParamsError(count, f"must be from 1 to {MAX_ATTEMPTS}.")
    models = [each for each in (options.get("models") or "").split(",") if each]
    await chat.send(
        line,
        lambda attachments, images: chat.client.attempts(
            text,
            count=number,
            check=options.get("check"),
            models=models,
            attachments=attachments,
            images=images,
        ),
    )


async def _apply(chat: Chat, number: str, *, allow_protected: bool) -> None:
    try:
        applied = (await _attempt(chat, number).apply(allow_protected=allow_protected)).applied
    except ConflictError as conflict:
        chat.screen.fail(conflict_advice(conflict.message, APPLY_PROTECTED.format(number)))
        return
    chat.after_restore = None
    done = f"Applied: {', '.join(applied)}. /undo takes that back."
    chat.screen.say(done if applied else "It has no unapplied work.")


async def _discard(chat: Chat) -> None:
    result, closed = _last(chat), 0
    for session_id in filter(None, (each.session_id for each in result.attempts)):
        with suppress(NotFoundError):  # It is closed already.
            await chat.client.for_session(session_id).discard()
            await chat.client.for_session(session_id).close_session()
            closed += 1
    chat.activity.last_attempts = None
    kept = " `pi-rpc copies` lists the work that is kept." * bool(result.winner)
    chat.screen.say(f"Closed {counted(closed, 'attempt')}.{kept}")


def _last(chat: Chat) -> AttemptsResult:
    if not chat.activity.last_attempts:
        raise InvalidParamsError("/attempts", f"none have ended in this chat. It {_USAGE}")
    return chat.activity.last_attempts


def _attempt(chat: Chat, number: str) -> Client:
    result = _last(chat)
    chosen = number_in(number, len(result.attempts))
    if not (session_id := chosen and result.attempts[chosen - 1].session_id):
        raise InvalidParamsError(number, "must be the number of an attempt that started.")
    if result.winner:
        way = f"`pi-rpc copies diff {session_id}` shows work that is kept"
        raise InvalidParamsError(number, f"was closed when attempt {result.winner} won. {way}.")
    return chat.client.for_session(session_id)


COMMANDS = {"/attempts": SlashCommand(_attempts, among(_ACTIONS.items()))}
