"""Our errors under the codes that ACP gives them."""

from pi_rpc.types.errors import (
    AbortedError,
    AuthRequiredError,
    NoModelError,
    NotFoundError,
    PiRpcError,
)


class AuthenticationRequiredError(PiRpcError):
    code = -32000


class ResourceNotFoundError(PiRpcError):
    code = -32002


class RequestCancelledError(PiRpcError):
    code = -32800


class RunFailedError(PiRpcError):
    """ACP has no stop reason for a failure, and no code but that of an internal error."""


_COUNTERPARTS: dict[type[PiRpcError], type[PiRpcError]] = {
    AuthRequiredError: AuthenticationRequiredError,
    NoModelError: AuthenticationRequiredError,
    NotFoundError: ResourceNotFoundError,
    AbortedError: RequestCancelledError,
}


def to_acp(error: PiRpcError) -> PiRpcError:
    counterpart = _COUNTERPARTS.get(type(error))
    return counterpart(error.message, **error.data) if counterpart else error
