"""Loads Google's application default credentials and keeps their token fresh, with google-auth.

Importing this module needs the extra `google`.
"""

import warnings
from pathlib import Path
from typing import Any

import anyio
import google.auth
from google.auth import compute_engine, exceptions
from google.auth.transport.requests import Request

from pi_rpc.providers.auth.cloud_accounts import (
    GOOGLE_LOGIN_ADVICE,
    changed_at,
    google_credentials_file,
)
from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.failures import network_failure
from pi_rpc.providers.reply import Failure, RequestFailedError
from pi_rpc.workspace.threads import run_in_daemon_thread

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class GoogleLogins:
    """Keeps the credentials of each file, until that file changes or they are refused."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[Path | None, int], Any] = {}
        self._lock = anyio.Lock()

    async def credentials(self, access: Access) -> Any:
        """Returns google-auth's credentials with a valid `token`, or raises a failure."""
        path = google_credentials_file(access.variables)
        async with self._lock:
            identity = (path, changed_at(path))
            found = self._loaded.pop(identity, None)
            if not (found and found.valid):
                found = await run_in_daemon_thread(lambda: _refreshed(found, path), may_wait=True)
            self._loaded[identity] = found
        access.note_secret(found.token)
        return found

    def forget(self) -> None:
        """Makes the next request get a new token."""
        self._loaded.clear()


def _refreshed(credentials: Any, path: Path | None) -> Any:
    try:
        credentials = credentials or _load(path)
        credentials.refresh(Request())
    except (exceptions.GoogleAuthError, OSError, ValueError, AttributeError) as error:
        reason = str(error.args[0] if error.args else error).strip().removesuffix(".")
        if isinstance(error, exceptions.TransportError) or getattr(error, "retryable", False):
            raise network_failure(f"Could not get a token from Google: {reason}.") from None
        whose = f"The credentials in {path}" if path else "The machine's service account"
        message = f"{whose} gave no token: {reason}. {GOOGLE_LOGIN_ADVICE}"
        raise RequestFailedError(Failure("auth", message)) from None
    return credentials


def _load(path: Path | None) -> Any:
    if path is None:
        return compute_engine.Credentials(scopes=_SCOPES)  # type: ignore[no-untyped-call]
    # `google.auth.default` makes this call too, but takes the path only from the process's own
    # environment. The warning is about files that come from strangers.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return google.auth.load_credentials_from_file(str(path), _SCOPES)[0]  # type: ignore[no-untyped-call]
