"""Errors in the shape that the API gives them."""

from pi_rpc.types.jsonio import JsonObject

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class RefusalError(Exception):
    """The real API would not take this request."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def require(condition: object, place: str, rule: str) -> None:
    if not condition:
        raise RefusalError(f"{place}: {rule}")


def error_body(status: int, message: str, error_type: str | None = None) -> JsonObject:
    usual = _TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    return {"type": "error", "error": {"type": error_type or usual, "message": message}}
