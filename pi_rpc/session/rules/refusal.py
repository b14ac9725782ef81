"""Defines the error of a call that the user's rules or settings keep from running."""

from collections.abc import Sequence
from typing import Self

from pi_rpc.tools.tool import DeniedError


class RefusedError(DeniedError):
    """A rule denies a call, or there is nobody to approve it. The run's end lists such calls."""

    def __init__(self, message: str, reason: str, rules: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.reason = reason
        self.rules = rules

    @classmethod
    def by_rule(cls, rule: str) -> Self:
        return cls(
            f"Not run: the user's rule {rule} denies it. Do not try another way round.",
            f"The rule {rule} denies it.",
        )
