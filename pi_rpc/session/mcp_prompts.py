"""Offers the prompts of MCP servers as slash commands."""

import re
from collections.abc import Sequence

from pi_rpc.resources.skills_and_templates import split_arguments
from pi_rpc.session.mcp_servers import McpServers
from pi_rpc.tools.mcp.names import PREFIX
from pi_rpc.tools.mcp.server import McpPrompt
from pi_rpc.tools.tool import ToolError
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.messages import UserBlock

_QUOTED_VALUE = re.compile(r"""(?<!\S)([\w.-]+=)(["'])""")


def usage(prompt: McpPrompt) -> str:
    """Returns what to type after the name, with the optional arguments in square brackets."""
    return " ".join(f"<{n}>" if needed else f"[{n}]" for n, needed in prompt.arguments.items())


def may_name_prompt(text: str) -> bool:
    """Tells whether sending a text may have to wait for a server."""
    return text.startswith(f"/{PREFIX}")


async def fill_prompt(servers: McpServers, text: str) -> Sequence[UserBlock] | None:
    """Returns the content of the server's prompt that a text names, if it names one."""
    if not may_name_prompt(text):
        return None
    name, *rest = text[1:].split(maxsplit=1)
    if name not in servers.prompts:
        await servers.wait_for_prompts()
    if (prompt := servers.prompts.get(name)) is None:
        return None
    try:
        return await prompt.get(_arguments(name, prompt, "".join(rest).strip()))
    except ToolError as error:
        raise InvalidParamsError("text", str(error)) from None


def _arguments(name: str, prompt: McpPrompt, typed: str) -> dict[str, str]:
    """Reads `name=value` and values in order. The last argument takes all the words left over."""
    given, words = {}, []
    # Quotes count only at the start of a word, so `name="a b"` is read as `"name=a b"`.
    for word in split_arguments(_QUOTED_VALUE.sub(r"\2\1", typed)):
        key, equals, value = word.partition("=")
        if equals and key in prompt.arguments:
            given[key] = value
        else:
            words.append(word)
    unnamed = [each for each in prompt.arguments if each not in given]
    if len(prompt.arguments) == len(unnamed) == 1 and len(words) > 1:
        return {unnamed[0]: typed}  # Free text keeps its quotes and lines.
    if unnamed and len(words) > len(unnamed):
        words[len(unnamed) - 1 :] = [" ".join(words[len(unnamed) - 1 :])]
    given |= zip(unnamed, words, strict=False)
    missing = [each for each, needed in prompt.arguments.items() if needed and each not in given]
    if missing or len(words) > len(unnamed):
        problem = f"lacks the argument {missing[0]}" if missing else "has too many arguments"
        raise InvalidParamsError("text", f"{problem}. Type: /{name} {usage(prompt)}".strip())
    return given
