"""The keys that we have seen, so that they can be kept out of everything we write."""

import re

_SCHEME = re.compile(r"^(?:Bearer|Basic)\s+", re.IGNORECASE)

ALL_SECRETS: set[str] = set()
"""Those of every model runtime in the process, for its log."""


class Secrets:
    """Only ever grows: a key that was replaced may still be valid."""

    def __init__(self) -> None:
        self.values: set[str] = set()
        self.variables: set[str] = set()
        """The environment variables that they came from."""

    def add(self, value: str) -> None:
        secret = _SCHEME.sub("", value.strip())
        # Local servers are given words such as "ollama" or "placeholder", and blanking those
        # out of tool output would damage ordinary text.
        if len(secret) >= (8 if any(map(str.isdigit, secret)) else 12):
            self.values.add(secret)
            ALL_SECRETS.add(secret)
