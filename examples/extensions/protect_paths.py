"""Keep the edit and write tools away from secrets, lock files and git's own folder."""

from fnmatch import fnmatch
from pathlib import Path

from pi_rpc.extensions import ExtensionAPI, ExtensionContext, ToolCallEvent, ToolCallResult

PROTECTED = (".env", ".env.*", "*.pem", "*.lock", ".git")


def setup(pi: ExtensionAPI) -> None:
    @pi.on("tool_call")
    def protect(event: ToolCallEvent, ctx: ExtensionContext) -> ToolCallResult | None:
        if event.tool_name not in ("edit", "write"):
            return None
        # The tools drop a leading @, and a link can lead to a protected file under another name.
        named = ctx.cwd / Path(event.input["path"].removeprefix("@")).expanduser()
        names = [part.lower() for part in (*named.parts, *named.resolve().parts)]
        if any(fnmatch(name, pattern) for name in names for pattern in PROTECTED):
            return ToolCallResult(
                block=True, reason=f"{named} is protected. Ask the user to do it."
            )
        return None
