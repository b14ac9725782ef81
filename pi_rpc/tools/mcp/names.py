"""Names an MCP server's tools as pi does, so that its sessions and tool lists carry over."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection

PREFIX = "mcp__"
_MAX_LENGTH = 64


def plain(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_]", "_", name)


def tool_names(server: str, tools: Collection[str]) -> dict[str, str]:
    """Returns our name for each tool. One that is too long or not unique ends in a hash."""
    names = {tool: plain(f"{PREFIX}{server}__{tool}") for tool in tools}
    uses = Counter(names.values())
    for tool, name in names.items():
        if uses[name] > 1 or len(name) > _MAX_LENGTH:
            digest = hashlib.sha256(f"{server}\0{tool}".encode(errors="replace")).hexdigest()
            suffix = f"_{digest[:8]}"
            names[tool] = name[: _MAX_LENGTH - len(suffix)] + suffix
    return names


def matches(name: str, pattern: str) -> bool:
    """Tells whether a name fits a pattern in which only `*` is special."""
    if "*" not in pattern:
        return name == pattern
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name, re.DOTALL))
