"""Follows a run from its events, as one of pi's front ends sees it.

Most of them take `agent_end` for the end of the work, since pi settles within the same instant.
We first sync the file and finish the checkpoint, so their next command must wait for that.
"""

import anyio

from pi_rpc.types.events import SessionEvent

# An extension's hook may delay the end for minutes, and front ends give up on a command at 10 s.
_LONGEST_HOLD = 5.0
_GOING_ON = ("agent_start", "auto_retry_start", "compaction_start", "agent_settled")


class RunProgress:
    def __init__(self) -> None:
        self.compacting = False
        self.waiting_to_retry = False
        self.is_in_loop = False
        """This is true from an `agent_start` to its `agent_end`."""
        self.seems_over = False
        """This is true from an `agent_end` until the run settles or shows that it goes on."""
        self.has_begun = False
        self.last_reply_failed = False
        self._settling: anyio.Event | None = None

    def note(self, event: SessionEvent) -> None:
        if event.type in _GOING_ON:
            self.stop_holding()
        if event.type in ("compaction_start", "compaction_end"):
            self.compacting = event.type == "compaction_start"
        elif event.type == "message_end" and event.message["role"] == "assistant":
            self.last_reply_failed = event.message["stopReason"] == "error"
        elif event.type == "agent_end":
            self.is_in_loop, self.seems_over = False, not event.will_retry
            self._settling = anyio.Event()
        elif event.type in ("auto_retry_start", "agent_start", "agent_settled"):
            self.waiting_to_retry = event.type == "auto_retry_start"
            self.is_in_loop = event.type == "agent_start"
            self.has_begun = event.type != "agent_settled"
            self.seems_over = self.last_reply_failed = False

    async def wait_until_settled(self) -> None:
        """Waits if the run has sent `agent_end`, and has neither settled nor gone on."""
        if settling := self._settling:
            with anyio.move_on_after(_LONGEST_HOLD):
                await settling.wait()
            if settling is self._settling:
                self.stop_holding()

    def stop_holding(self) -> None:
        if self._settling:
            self._settling.set()
            self._settling = None
