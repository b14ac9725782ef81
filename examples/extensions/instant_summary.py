"""Compact without a model: keep the user's requests word for word, and the files changed."""

from pi_rpc.extensions import (
    CompactionDraft,
    ExtensionAPI,
    ExtensionContext,
    SessionBeforeCompactEvent,
    SessionBeforeCompactResult,
)

LONGEST = 20_000


def setup(pi: ExtensionAPI) -> None:
    @pi.on("session_before_compact")
    def summarize(
        event: SessionBeforeCompactEvent, ctx: ExtensionContext
    ) -> SessionBeforeCompactResult | None:
        plan = event.preparation
        lines = [plan.previous_summary] if plan.previous_summary else []
        for message in [*plan.messages_to_summarize, *plan.turn_prefix_messages]:
            if message["role"] == "user" and not isinstance(message["content"], str):
                texts = (block["text"] for block in message["content"] if block["type"] == "text")
                lines += [f"The user asked: {text}" for text in texts]
        lines += [f"Changed: {path}" for path in plan.file_ops.modified_files]
        summary = "\n".join(lines)
        if event.custom_instructions or not 0 < len(summary) <= LONGEST:
            return None  # That takes a model.
        return SessionBeforeCompactResult(compaction=CompactionDraft(summary=summary))
