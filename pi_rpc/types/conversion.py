"""What the model is shown of each kind of message."""

import re
from collections.abc import Iterable

from pi_rpc.types.messages import (
    BashExecutionMessage,
    LlmMessage,
    Message,
    UserBlock,
    UserMessage,
    text_block,
)

_COMPACTION_LEAD = "The start of this conversation no longer fits. These notes stand in for it:"
_BRANCH_LEAD = "Another line of work was tried from this point and left. These notes record it:"


def convert_to_llm(messages: Iterable[Message]) -> list[LlmMessage]:
    """Project a transcript onto the three roles that a model knows."""
    return [converted for message in messages if (converted := _convert(message)) is not None]


def describe_bash_execution(message: BashExecutionMessage) -> str:
    """A user's shell command and what came of it, as prose."""
    parts = ["I ran this command myself:", fenced(message["command"])]
    parts += (
        ["Output:", fenced(message["output"])] if message["output"] else ["It printed nothing."]
    )
    if message["cancelled"]:
        parts.append("I stopped it before it finished.")
    elif exit_code := message.get("exitCode"):
        parts.append(f"Exit code: {exit_code}")
    if message["truncated"]:
        path = message.get("fullOutputPath")
        parts.append("Only the end is shown." + (f" The rest is in {path}" if path else ""))
    return "\n".join(parts)


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that the text cannot close from inside."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    line_end = "" if text.endswith("\n") or not text else "\n"
    return f"{fence}{language}\n{text}{line_end}{fence}"


def _convert(message: Message) -> LlmMessage | None:
    content: str | list[UserBlock]
    if message["role"] == "custom":
        content = message["content"]
    elif message["role"] == "compactionSummary":
        content = _summary(_COMPACTION_LEAD, message["summary"])
    elif message["role"] == "branchSummary":
        content = _summary(_BRANCH_LEAD, message["summary"])
    elif message["role"] == "bashExecution":
        if message.get("excludeFromContext"):
            return None
        content = [text_block(describe_bash_execution(message))]
    else:
        return message
    return UserMessage(role="user", content=content, timestamp=message["timestamp"])


def _summary(lead: str, summary: str) -> list[UserBlock]:
    return [text_block(f"{lead}\n\n<summary>\n{summary}\n</summary>")]
