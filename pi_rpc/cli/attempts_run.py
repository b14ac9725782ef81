"""`pi-rpc run --attempts N` gives the prompt to several attempts, and says how to go on."""

import signal
from collections.abc import AsyncIterator
from functools import partial

from pi_rpc.cli.arguments import Arguments, command_line
from pi_rpc.cli.attempts_view import Progress, listed, print_comparison
from pi_rpc.cli.prompt_run import PromptRun
from pi_rpc.cli.terminal import STOPPED_BY, complain, counted, plain
from pi_rpc.client import Client, Event
from pi_rpc.types.attempts import Attempt, AttemptsResult
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.jsonio import JsonSchema

_FLAGS = {"check": "--check", "models": "--models", "text": "TEXT", "limits.maxCost": "--max-cost"}
_FAILURES = {
    "nonePassed": "No attempt passed, so nothing was applied.",
    "conflict": "No attempt that passed could be merged with your files, so nothing was applied.",
    "unchecked": "No attempt finished.",
    "aborted": "The attempts were stopped, and nothing was applied.",
}


class AttemptsRun(PromptRun):
    def __init__(self, arguments: Arguments) -> None:
        super().__init__(arguments)
        self._progress = Progress()
        self._is_trying = False
        self._ended: AttemptsResult | None = None
        self._said: set[str] = set()
        self._earlier_copies = 0

    async def _ask(self, client: Client, text: str, schema: JsonSchema | None) -> None:
        arguments = self._arguments
        assert arguments.attempts, "this class is chosen by that flag"
        cwd, copies = (await client.state()).cwd, await client.worktrees()
        self._earlier_copies = sum(each.source == cwd and not each.open for each in copies)
        try:
            await client.attempts(
                await self._with_piped_input(text),
                count=arguments.attempts,
                models=arguments.models,
                check=arguments.check,
                check_seconds=arguments.check_time,
                pick="first" if arguments.pick == "first" else None,
                discard_losers=arguments.discard_losers,
                wait=True,
            )
        except InvalidParamsError as error:
            field, _, problem = error.message.partition(": ")
            raise InvalidParamsError(_FLAGS.get(field, field), problem) from None
        finally:
            self._progress.close()

    async def _stop_on(self, signals: AsyncIterator[signal.Signals], client: Client) -> None:
        """Lets the attempts end in order, so that the table is true. A second signal leaves."""
        async for cause in signals:
            if self._is_trying and not self.stopped_by:
                self.stopped_by = cause
                client.notify("session/abort")
            else:
                self._stop(cause)

    def _keep_track(self, envelope: Event) -> None:
        self._last_event, event = envelope, envelope.event
        if event.type == "attempts_start":
            self._is_trying = True
        elif event.type == "attempts_end":
            self._is_trying, self._ended = False, event.result
            self._result = event.result.to_json()
            refused = (call for each in event.result.attempts for call in each.refused or ())
            self._refused = list({call.title: call for call in refused}.values())

    def _narrate(self, envelope: Event) -> None:
        event = envelope.event
        if event.type == "attempts_start":
            for attempt in event.attempts:
                self._progress.update(attempt)
        elif event.type == "attempt_update":
            self._progress.update(event.attempt)
        elif event.type == "diagnostic" or event.type == "notice":
            if event.message not in self._said:  # Each attempt repeats those of its source.
                self._said.add(event.message)
                complain(event.message)
        elif event.type == "extension_error":
            super()._narrate(envelope)

    def _narrate_beside(self, envelope: Event) -> None:
        event = envelope.event
        if event.type == "tool_execution_start":
            self._progress.note(envelope.session_id, f"> {event.title}")
        elif event.type == "auto_retry_start":
            again = f"Trying again in {event.delay_ms / 1000:g} s."
            self._progress.note(envelope.session_id, f"{again} {event.error_message}")
        else:
            self._narrate(envelope)

    def _settle(self) -> int:
        ended = self._ended
        if ended is None:
            return super()._settle()
        if ended.outcome == "applied":  # A signal that came too late changes nothing.
            return 0
        if ended.outcome == "aborted":
            return STOPPED_BY + (self.stopped_by or signal.SIGINT)
        has_choice = any(each.status == "finished" for each in ended.attempts)
        return 0 if ended.outcome == "unchecked" and has_choice else 1

    def _print_answer(self) -> None:
        if (ended := self._ended) is None:
            if self._is_trying:
                listing = command_line(self._arguments, "copies")
                complain(f"The attempts were cut short. Their work is kept: see `{listing}`.")
            return
        if any(each.session_id or each.error for each in ended.attempts):
            print_comparison(ended)
            advice = self._after_a_win(ended) if ended.winner else self._ways_to_go_on(ended)
            if count := self._earlier_copies:
                listing = command_line(self._arguments, "copies")
                kept = counted(count, "earlier copy is", "earlier copies are")
                advice.append(f"{kept} still kept, with work that was never applied:\n  {listing}")
            print(*(f"\n{plain(paragraph)}\n" for paragraph in advice), sep="", end="", flush=True)
        if self._settle() and (failure := _FAILURES.get(ended.outcome or "")):
            complain(failure)

    def _after_a_win(self, ended: AttemptsResult) -> list[str]:
        winner = next(each for each in ended.attempts if each.number == ended.winner)
        advice = [f"Attempt {winner.number} passed, and your files have all its work already."]
        if ended.applied:
            advice = [
                f"Attempt {winner.number} was applied:{listed(ended.applied)}",
                f"To undo that:\n  {self._on_copies('undo', winner)}",
            ]
        losers = [each for each in _with_work(ended) if each.number != ended.winner]
        if losers and not self._arguments.discard_losers:
            discard = self._on_copies("discard", *losers)
            advice.append(f"The work of the others is kept. To throw it away:\n  {discard}")
        return advice

    def _ways_to_go_on(self, ended: AttemptsResult) -> list[str]:
        advice, with_work = [], _with_work(ended)
        opened = [each for each in ended.attempts if each.session_id]
        if opened:
            chat = partial(command_line, self._arguments, "chat", "--session")
            chats = (f"\n  {each.number}: {chat(str(each.session_id))}" for each in opened)
            advice.append(f"To go on with an attempt:{''.join(chats)}")
        if ended.outcome == "conflict":
            advice.append(
                "To settle a conflict, change that file in your project or in the attempt's copy, "
                "so that the two agree or touch different lines. Then apply the attempt."
            )
        if with_work:
            example = min(with_work, key=lambda each: each.status not in ("passed", "finished"))
            advice.append(
                f"To see or apply the work of one, such as attempt {example.number}:\n"
                f"  {self._on_copies('diff', example)}\n  {self._on_copies('apply', example)}"
            )
            advice.append(f"To throw all of it away:\n  {self._on_copies('discard', *with_work)}")
        return advice

    def _on_copies(self, action: str, *attempts: Attempt) -> str:
        ids = (str(each.session_id) for each in attempts)
        return command_line(self._arguments, "copies", action, *ids)


def _with_work(ended: AttemptsResult) -> list[Attempt]:
    """Returns the attempts that changed files, or may have."""
    return [
        each for each in ended.attempts if each.session_id and (not each.size or each.size.files)
    ]
