"""All that extensions have added to a session."""

from pi_rpc.extensions.hooks import Hooks
from pi_rpc.tools.tool import Tool


class ExtensionSet:
    def __init__(self) -> None:
        self.hooks = Hooks()
        self.tools: dict[str, Tool] = {}
