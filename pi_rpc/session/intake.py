"""Takes the user's input to where it belongs: an extension's command, a new run, or a queue."""

from collections.abc import Sequence
from dataclasses import dataclass

from pi_rpc.session import prompt_input
from pi_rpc.session.output_schema import GivenSchema
from pi_rpc.session.phase import Phases
from pi_rpc.session.queues import Input, Queues, Submission
from pi_rpc.session.runs.driver import RunDriver
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.attachments import Attachment, GivenCursor, checked_cursor
from pi_rpc.types.limits import GivenLimits
from pi_rpc.types.messages import ImageBlock, user_message
from pi_rpc.types.state import StreamingBehavior
from pi_rpc.workspace.workspace import Workspace


@dataclass(frozen=True, eq=False)
class Intake:
    services: AgentSessionServices
    workspace: Workspace
    phases: Phases
    queues: Queues
    runs: RunDriver

    async def submit(
        self,
        text: str,
        images: Sequence[ImageBlock],
        attachments: Sequence[Attachment],
        cursor: GivenCursor | None,
        behavior: StreamingBehavior | None,
        limits: GivenLimits | None,
        schema: GivenSchema | None,
        run_id: str | None,
        signal: AbortSignal | None,
    ) -> Submission:
        self.runs.require_running(run_id)
        terms = prompt_input.checked_terms(limits, schema)
        if await prompt_input.run_command(self.services, self.phases, text, terms, signal):
            return Submission("handled")
        given = await prompt_input.prepare_input(
            self.services,
            self.workspace,
            self.phases,
            text,
            images,
            attachments,
            checked_cursor(cursor),
            terms,
            behavior,
            signal,
        )
        if given is None:
            return Submission("handled")
        self.runs.require_running(run_id)
        return self.runs.accept(given, behavior)

    def next_turn(self, text: str) -> Submission:
        self.phases.require_open()
        prompt_input.require_content(text)
        message = user_message(prompt_input.expand(self.services, text))
        return self.queues.add("nextTurn", Input(message, text))
