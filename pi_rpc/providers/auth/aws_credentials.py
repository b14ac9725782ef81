"""Loads AWS credentials and keeps them fresh, with botocore.

Importing this module needs the extra `aws`.
"""

from functools import partial
from typing import Any, NamedTuple

import anyio
from botocore import exceptions
from botocore.credentials import create_credential_resolver
from botocore.session import Session

from pi_rpc.providers.auth.cloud_accounts import (
    AWS_KEY_VARIABLES,
    Variables,
    aws_files,
    aws_profile,
    changed_at,
    first_set,
)
from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.failures import network_failure
from pi_rpc.providers.reply import Failure, RequestFailedError
from pi_rpc.workspace.threads import run_in_daemon_thread

_NONE_FOUND = (
    "No AWS credentials were found. Run `aws configure` or `aws sso login`, or set AWS_PROFILE, "
    "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_BEARER_TOKEN_BEDROCK."
)


class AwsKeys(NamedTuple):
    id: str
    secret: str
    token: str | None


class AwsLogins:
    """Keeps the credentials of each profile, until AWS's files change or they are refused."""

    def __init__(self) -> None:
        self._loaded: dict[object, Any] = {}
        self._lock = anyio.Lock()

    async def keys(self, access: Access, region: str) -> AwsKeys:
        """Returns keys that are valid now, or raises a failure."""
        variables = access.variables
        keys = _keys_in(variables)
        if keys is None:
            files = tuple((path, changed_at(path)) for path in aws_files(variables))
            identity = (aws_profile(variables), files)
            async with self._lock:
                # If this is cancelled, a thread that is stuck keeps those credentials to itself.
                known = self._loaded.pop(identity, None)
                refresh = partial(_refreshed, known, variables, region)
                self._loaded[identity], keys = await run_in_daemon_thread(refresh, may_wait=True)
        for secret in filter(None, (keys.secret, keys.token)):
            access.note_secret(secret)
        return keys

    def forget(self) -> None:
        self._loaded.clear()


def _keys_in(variables: Variables) -> AwsKeys | None:
    id, secret, token = (first_set(variables, name) for name in AWS_KEY_VARIABLES)
    if id and not secret:
        raise _refused("AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not.")
    return AwsKeys(id, secret, token or None) if id else None


def _refreshed(credentials: Any, variables: Variables, region: str) -> tuple[Any, AwsKeys]:
    try:
        credentials = credentials or _load(variables, region)
        frozen = credentials.get_frozen_credentials()
    except RequestFailedError:
        raise
    except Exception as error:  # A profile's own program can make botocore raise anything.
        raise credentials_failure(error, aws_profile(variables)) from None
    return credentials, AwsKeys(frozen.access_key, frozen.secret_key, frozen.token)


def _load(variables: Variables, region: str) -> Any:
    profile = aws_profile(variables)
    session = Session(profile=profile or None)
    for name, path in zip(("config_file", "credentials_file"), aws_files(variables), strict=True):
        if path:
            session.set_config_variable(name, str(path))
    _refuse_prompt(session.full_config["profiles"], profile or "default")
    resolver = create_credential_resolver(session, region_name=region)
    resolver.remove("env")  # It would read the process's keys, which `variables` may have dropped.
    if credentials := resolver.load_credentials():
        return credentials
    raise _refused(_NONE_FOUND)


def _refuse_prompt(profiles: dict[str, dict[str, str]], profile: str) -> None:
    """Keeps botocore from asking for an MFA code on a terminal that is the editor's or ours."""
    name = profile
    for _ in profiles:
        settings = profiles.get(name, {})
        if "role_arn" not in settings:
            return
        if "mfa_serial" in settings:
            raise _refused(
                f"The AWS profile {name} asks for an MFA code, which pi-rpc cannot take. Start it "
                f"with the variables that `aws configure export-credentials --profile {profile} "
                "--format env` prints."
            )
        name = settings.get("source_profile", "")


def credentials_failure(error: Exception, profile: str) -> RequestFailedError:
    """Returns the failure that an error of botocore's stands for."""
    reason = str(error).strip().removesuffix(".")
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return network_failure(f"Could not get AWS credentials: {reason}.")
    option = f" --profile {profile}" if profile else ""
    if isinstance(error, exceptions.SSOError | exceptions.TokenRetrievalError):
        advice = f"Run `aws sso login{option}`, and send the prompt again."
    elif isinstance(error, exceptions.ProfileNotFound):
        advice = "Set AWS_PROFILE to one that `aws configure list-profiles` lists."
    else:
        advice = f"Try `aws sts get-caller-identity{option}` in a shell."
    return _refused(f"The AWS credentials could not be loaded: {reason}. {advice}")


def _refused(message: str) -> RequestFailedError:
    return RequestFailedError(Failure("auth", message))
