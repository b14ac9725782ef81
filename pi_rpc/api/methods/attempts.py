"""This method gives one prompt to several attempts."""

from typing import Annotated

from pydantic import Field

from pi_rpc.api.connection import Call, method
from pi_rpc.api.params import AttachmentParams, CursorParams, Image, LimitsParams, SessionParams
from pi_rpc.types.attempts import MAX_ATTEMPTS, AttemptsResult, Pick
from pi_rpc.types.errors import (
    AuthRequiredError,
    BusyError,
    NoModelError,
    NotFoundError,
    TooLargeError,
)


class AttemptsParams(SessionParams):
    """A prompt for several attempts, and how to choose among them."""

    text: str = ""
    """May be blank only if there are images or attachments."""
    images: list[Image] = Field(default_factory=list)
    """As in `session/prompt`."""
    attachments: list[AttachmentParams] = Field(default_factory=list)
    """As in `session/prompt`."""
    cursor: CursorParams | None = None
    """As in `session/prompt`."""
    count: Annotated[int, Field(ge=1, le=MAX_ATTEMPTS)]
    """The number of attempts."""
    models: list[str] = Field(default_factory=list)
    """Names or globs, which the attempts take in turn. Default: the session's model."""
    check: str | None = None
    """A shell command that passes with the status 0. Without it, nothing is applied."""
    check_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The time after which a check is killed and has failed. Default: 600."""
    pick: Pick | None = None
    """`smallest` (the default) waits for all, and applies the smallest change that passed. `first`
    applies the first to pass, and stops the others."""
    discard_losers: bool = False
    """Once one is applied, throw away the work of the others. Their histories stay."""
    limits: LimitsParams | None = None
    """`maxCost` is for all together, in equal shares. The others are for each attempt."""
    wait: bool = False
    """Answer when all is over rather than at once."""


@method(
    "session/attempts",
    errors=[BusyError, NoModelError, AuthRequiredError, NotFoundError, TooLargeError],
)
async def attempts(call: Call, params: AttemptsParams) -> AttemptsResult:
    """Give a prompt to several forks at once, each in a private copy, and apply one that passes."""
    from pi_rpc.runtime.attempts.group import start_attempts  # Most connections never ask.
    from pi_rpc.runtime.attempts.terms import checked_terms

    source = await call.session()
    terms = checked_terms(
        call.sessions,
        source,
        count=params.count,
        models=params.models,
        check=params.check,
        check_seconds=params.check_seconds,
        pick=params.pick,
        discard_losers=params.discard_losers,
        limits=params.limits,
    )
    images = [image.to_block() for image in params.images]
    attachments = [each.to_attachment() for each in params.attachments]
    started = await start_attempts(
        call.sessions, source, terms, params.text, images, attachments, params.cursor, call.signal
    )
    if not params.wait:
        return started.result
    call.let_others_in()
    with call.signal.calling(started.abort):
        return await started.wait()
