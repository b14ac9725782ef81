"""Checks what attempts are asked to do, so that bad input is refused before any work."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from pi_rpc.providers.model import Model
from pi_rpc.runtime.open_sessions import OpenSessions
from pi_rpc.runtime.session_table import MAX_OPEN_SESSIONS
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.runs.limit_choice import choose_limits
from pi_rpc.types.attempts import CHECK_SECONDS, MAX_ATTEMPTS, Pick
from pi_rpc.types.errors import InvalidParamsError, TooLargeError
from pi_rpc.types.limits import GivenLimits, Limits, checked_limits


@dataclass(frozen=True)
class Check:
    command: str
    seconds: float


@dataclass(frozen=True)
class AttemptTerms:
    models: Sequence[Model]
    """There is one for each attempt."""
    limits: Limits | None
    """These are the limits of each attempt."""
    check: Check | None
    pick: Pick
    discard_losers: bool


def checked_terms(
    sessions: OpenSessions,
    source: AgentSession,
    *,
    count: int,
    models: Sequence[str | Model],
    check: str | None,
    check_seconds: float | None,
    pick: Pick | None,
    discard_losers: bool,
    limits: GivenLimits | None,
) -> AttemptTerms:
    if type(count) is not int or not 1 <= count <= MAX_ATTEMPTS:
        raise InvalidParamsError("count", f"must be a whole number from 1 to {MAX_ATTEMPTS}")
    if len(sessions.sessions) + count > MAX_OPEN_SESSIONS:
        problem = f"With {count} attempts, over {MAX_OPEN_SESSIONS} sessions would be open."
        raise TooLargeError(f"{problem} Close some.", MAX_OPEN_SESSIONS)
    if pick not in (None, *get_args(Pick)):
        raise InvalidParamsError("pick", "must be 'smallest' or 'first'")
    given = {"pick": pick, "checkSeconds": check_seconds, "discardLosers": discard_losers}
    if check is None and (idle := next((name for name in given if given[name]), None)):
        raise InvalidParamsError(idle, "needs a check")
    checked = None if check is None else _checked(source, check, check_seconds)
    chosen = _models(source, models, count)
    return AttemptTerms(
        models=[chosen[index % len(chosen)] for index in range(count)],
        limits=_limits_of_each(sessions, source, chosen, checked_limits(limits), count),
        check=checked,
        pick=pick or "smallest",
        discard_losers=discard_losers,
    )


def _checked(source: AgentSession, command: str, seconds: float | None) -> Check:
    if not isinstance(command, str) or not command.strip():
        raise InvalidParamsError("check", "is blank, so that every attempt would pass")
    if "\0" in command:
        raise InvalidParamsError("check", "has a NUL character")
    if seconds is not None and not (type(seconds) in (int, float) and 0 < seconds < math.inf):
        raise InvalidParamsError("checkSeconds", "must be a number above 0")
    state = source.state()
    if state.permissions == "readOnly" or (state.sandbox and state.sandbox.mode == "readOnly"):
        raise InvalidParamsError("check", "has nothing to judge, since the session is read-only")
    return Check(command, seconds or CHECK_SECONDS)


def _models(source: AgentSession, names: Sequence[str | Model], count: int) -> list[Model]:
    """Returns the models that are named, or else the source's. All of them are usable."""
    choice = source.lifecycle.models
    models: list[Model] = []
    if isinstance(names, str):
        raise InvalidParamsError("models", "must be a list")
    for name in names:
        if isinstance(name, str) and not name.strip():
            raise InvalidParamsError("models", "has a blank name")
        is_glob = isinstance(name, str) and not set(name).isdisjoint("*?")
        found = source.services.model_runtime.match([str(name)]) if is_glob else []
        models += map(choice.resolve, found) if found else [choice.resolve(name)]
    if len(models) > count:
        listed = ", ".join(model.key for model in models[: MAX_ATTEMPTS + 1])
        raise InvalidParamsError("models", f"names more models than there are attempts: {listed}")
    return models or [choice.require_usable()]


def _limits_of_each(
    sessions: OpenSessions,
    source: AgentSession,
    models: Sequence[Model],
    own: Limits | None,
    count: int,
) -> Limits | None:
    """Shares out the cost limit, so that a prompt costs no more for being tried many times."""
    of_flags, limits = checked_limits(sessions.factory.limits), None
    for model in models:  # Each must have a price, if there is a cost limit.
        limits = choose_limits(source.services, model, of_flags, own)
    if limits is None or limits.max_cost is None:
        return own
    share = limits.max_cost / count
    return (own or Limits()).model_copy(update={"max_cost": int(share * 1e4) / 1e4 or share})
