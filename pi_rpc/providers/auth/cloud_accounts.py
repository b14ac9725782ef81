"""Tells how the providers that are reached through a cloud account are set up.

It reads only variables and a few local files, so it imports no SDK and uses no network. A built-in
address has a part in braces, which is filled in here. An address without one is the user's own.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from os.path import isfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from pi_rpc.providers.model import Model

Variables = Mapping[str, str]

BEDROCK_API = "bedrock-converse-stream"
VERTEX_CLAUDE_API = "anthropic-vertex"
FOUNDRY_API = "anthropic-foundry"

AWS_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
SHARED_SECRETS = (
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
)
"""The values of these are hidden like any key's, but commands such as `aws` must still get them."""
GOOGLE_LOGIN_ADVICE = (
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
)

_AWS_REGION_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION")
_AWS_SIGNS = (
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_ACCESS_KEY_ID",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    *_AWS_REGION_VARIABLES,  # Nothing else shows the role of an EC2 instance.
)
_AWS_FILES = {"AWS_CONFIG_FILE": ".aws/config", "AWS_SHARED_CREDENTIALS_FILE": ".aws/credentials"}
# For each prefix of a model's id: how the regions that serve it begin, and the one to fall back on.
_GEOGRAPHIES = {
    "us": (("us-east-", "us-west-", "ca-"), "us-east-1"),
    "us-gov": (("us-gov-",), "us-gov-west-1"),
    "ca": (("ca-",), "ca-central-1"),
    "eu": (("eu-",), "eu-central-1"),
    "apac": (("ap-",), "ap-northeast-1"),
    "jp": (("ap-northeast-1", "ap-northeast-3"), "ap-northeast-1"),
    "au": (("ap-southeast-2", "ap-southeast-4", "ap-southeast-6"), "ap-southeast-2"),
    "in": (("ap-south-",), "ap-south-1"),
}
_REGION_IN_HOST = re.compile(r"\bbedrock-runtime(?:-fips)?\.([a-z]+(?:-[a-z]+)+-\d+)\.")
_REGION_IN_ARN = re.compile(r"arn:aws[a-z-]*:bedrock:([a-z0-9-]+):")
_GOOGLE_CLOUD_SIGNS = ("GCE_METADATA_HOST", "K_SERVICE", "CLOUD_RUN_JOB")
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".ai.azure.com")
_CLOUDFLARE_ID = re.compile(r"\{(CLOUDFLARE_\w+)\}")
_LABEL = re.compile(r"[\w-]+", re.ASCII)


class Account(NamedTuple):
    """Describes how one model is reached through an account."""

    base_url: str = ""
    missing: str | None = None
    """This says what the user must set first. It does not cover a key that is needed as usual."""
    login: str | None = None
    """If the machine's own credentials stand in for a key, this names them.

    They were set up for other programs, so they must never make the model a default.
    """


class _NotSetUpError(Exception):
    """Says what the user must set."""


def cloud_account(model: Model, variables: Variables, *, has_key: bool) -> Account | None:
    """Returns the model's account, or `None` if an address and a key are all that it needs."""
    find = _BY_API.get(model.api)
    if model.provider == "azure" and model.api == "openai-completions":
        find = _azure_openai
    elif model.provider == "cloudflare-ai-gateway" or "{CLOUDFLARE_" in model.base_url:
        find = _cloudflare
    try:
        return find(model, variables, has_key) if find else None
    except _NotSetUpError as error:
        return Account(missing=f"The provider {model.provider} is not set up. {error}")


def with_stored(environ: Variables, stored: Variables) -> dict[str, str]:
    """Returns the environment with the `env` of an entry in `auth.json` over it.

    An entry that names an AWS identity is not mixed with the one that the environment has.
    """
    is_identity = "AWS_PROFILE" in stored or "AWS_ACCESS_KEY_ID" in stored
    dropped = (*AWS_KEY_VARIABLES, "AWS_BEARER_TOKEN_BEDROCK") if is_identity else ()
    return {name: value for name, value in environ.items() if name not in dropped} | dict(stored)


def first_set(variables: Variables, *names: str) -> str:
    """Returns the value of the first variable that is not blank, or else an empty string."""
    return next(filter(None, (variables.get(name, "").strip() for name in names)), "")


def _label(variables: Variables, *names: str) -> str:
    """Returns a value that becomes part of an address, so it must not be able to change hosts."""
    for name in names:
        if value := first_set(variables, name):
            if not _LABEL.fullmatch(value):
                raise _NotSetUpError(f"{name} must be a name of letters, digits and hyphens.")
            return value
    return ""


def _address(model: Model, variables: Variables, *names: str) -> str:
    """Returns the address that `models.json` or else a variable gives, or an empty string."""
    configured = model.base_url.strip()
    if configured and "{" not in configured:
        return configured
    for name in names:
        if address := first_set(variables, name):
            if not address.startswith(("http://", "https://")):
                advice = f"Set {name} to an address that starts with http:// or https://."
                raise _NotSetUpError(advice)
            return address
    return ""


def _path(variables: Variables, name: str, in_home: str) -> Path | None:
    """Returns the path that a variable names, or else the usual one in the home folder."""
    path, home = first_set(variables, name) or f"~/{in_home}", first_set(variables, "HOME")
    if path.startswith("~/"):
        return Path(home, path[2:]) if home else None
    return Path(path)


def changed_at(path: Path | None) -> int:
    """Returns when a file was last written, or 0 if there is none."""
    try:
        return path.stat().st_mtime_ns if path else 0
    except OSError:
        return 0


def _bedrock(model: Model, variables: Variables, has_key: bool) -> Account:
    names = ("ANTHROPIC_BEDROCK_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
    url = _address(model, variables, *names)
    region = aws_region(model.id, url, variables)
    url = url or f"https://bedrock-runtime.{region}.amazonaws.com"
    if has_key:
        return Account(url)
    if skips_aws_auth(variables):
        return Account(url, login="AWS_BEDROCK_SKIP_AUTH")
    if not first_set(variables, *_AWS_SIGNS) and not any(
        path and isfile(path)  # noqa: PTH113  # Unlike pathlib, it takes a folder that is closed.
        for path in aws_files(variables)
    ):
        raise _NotSetUpError(
            "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_BEARER_TOKEN_BEDROCK. To use the role of an EC2 instance, set AWS_REGION."
        )
    if first_set(variables, "AWS_ACCESS_KEY_ID"):
        return Account(url, login="AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    profile = aws_profile(variables)
    return Account(url, login=f"the AWS profile {profile}" if profile else "the AWS credentials")


def skips_aws_auth(variables: Variables) -> bool:
    """Tells whether a gateway in front of Bedrock does the signing."""
    return first_set(variables, "AWS_BEDROCK_SKIP_AUTH") == "1"


def aws_profile(variables: Variables) -> str:
    return first_set(variables, "AWS_PROFILE", "AWS_DEFAULT_PROFILE")


def aws_files(variables: Variables) -> list[Path | None]:
    """Returns the paths of AWS's configuration and of its credentials."""
    return [_path(variables, name, usual) for name, usual in _AWS_FILES.items()]


def aws_region(model_id: str, base_url: str, variables: Variables) -> str:
    """Returns the region that a request goes to and is signed for."""
    if named := _REGION_IN_HOST.search(base_url) or _REGION_IN_ARN.match(model_id):
        return named[1]
    if region := _label(variables, *_AWS_REGION_VARIABLES):
        return region
    # A profile's region was chosen for other services, so it gives way to a model's own.
    beginnings, fallback = _GEOGRAPHIES.get(model_id.partition(".")[0], (("",), "us-east-1"))
    region = _profile_region(variables)
    return region if _LABEL.fullmatch(region) and region.startswith(beginnings) else fallback


def _profile_region(variables: Variables) -> str:
    config, credentials = map(_regions_in, aws_files(variables))
    profile = aws_profile(variables) or "default"
    in_config = config.get(f"profile {profile}") or config.get(profile, "")
    return credentials.get(profile) or in_config


def _regions_in(path: Path | None) -> Mapping[str, str]:
    return _read_regions(path, changed_at(path)) if path else {}


@lru_cache(maxsize=8)
def _read_regions(path: Path, _changed_at: int) -> Mapping[str, str]:
    """Returns the region of each section. botocore reports a broken file once it is needed."""
    import configparser

    parser = configparser.RawConfigParser()
    try:
        parser.read(path, encoding="utf-8")
    except (configparser.Error, UnicodeError):
        return {}
    return {name.replace('"', ""): section.get("region", "") for name, section in parser.items()}


def _vertex(model: Model, variables: Variables, has_key: bool) -> Account:
    is_claude = model.api == VERTEX_CLAUDE_API
    url = _address(model, variables, *["ANTHROPIC_VERTEX_BASE_URL"] * is_claude)
    if has_key and not is_claude:  # Gemini's keys belong to no project or location.
        return Account(url or vertex_url("global"))
    url = url or vertex_url(vertex_location(model.api, variables))
    if not vertex_project(model.api, variables):
        key = "" if is_claude else " Or set GOOGLE_CLOUD_API_KEY."
        raise _NotSetUpError(f"Set GOOGLE_CLOUD_PROJECT to the id of your project.{key}")
    if has_key:
        return Account(url)
    path = google_credentials_file(variables)
    if path is None and not first_set(variables, *_GOOGLE_CLOUD_SIGNS):
        raise _NotSetUpError(
            f"{GOOGLE_LOGIN_ADVICE} To use the service account of a machine in Google Cloud, "
            "set GCE_METADATA_HOST=metadata.google.internal."
        )
    if path and not isfile(path):  # noqa: PTH113
        raise _NotSetUpError(f"GOOGLE_APPLICATION_CREDENTIALS names {path}, which is not a file.")
    return Account(url, login=f"Google's credentials in {path}" if path else "the service account")


def google_credentials_file(variables: Variables) -> Path | None:
    """Returns the file that is named, or else the one that `gcloud` wrote, if there is one."""
    if first_set(variables, "GOOGLE_APPLICATION_CREDENTIALS"):
        return _path(variables, "GOOGLE_APPLICATION_CREDENTIALS", "")
    folder = _path(variables, "CLOUDSDK_CONFIG", ".config/gcloud")
    path = folder / "application_default_credentials.json" if folder else None
    return path if path and isfile(path) else None  # noqa: PTH113


def vertex_project(api: str, variables: Variables) -> str:
    own = ["ANTHROPIC_VERTEX_PROJECT_ID"] * (api == VERTEX_CLAUDE_API)
    return first_set(variables, *own, "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT")


def vertex_location(api: str, variables: Variables) -> str:
    own = ["CLOUD_ML_REGION"] * (api == VERTEX_CLAUDE_API)
    return _label(variables, *own, "GOOGLE_CLOUD_LOCATION") or "global"


def vertex_url(location: str) -> str:
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    prefix = "" if location == "global" else f"{location}-"
    return f"https://{prefix}aiplatform.googleapis.com"


def _foundry(model: Model, variables: Variables, _has_key: bool) -> Account:
    if url := _address(model, variables, "ANTHROPIC_FOUNDRY_BASE_URL"):
        return Account(_on_azure(url, "/anthropic"))
    if resource := _label(variables, "ANTHROPIC_FOUNDRY_RESOURCE"):
        return Account(f"https://{resource}.services.ai.azure.com/anthropic")
    raise _NotSetUpError("Set ANTHROPIC_FOUNDRY_RESOURCE or ANTHROPIC_FOUNDRY_BASE_URL.")


def _azure_openai(model: Model, variables: Variables, _has_key: bool) -> Account:
    if url := _address(model, variables, "AZURE_OPENAI_BASE_URL"):
        return Account(_on_azure(url, "/openai/v1"))
    if resource := _label(variables, "AZURE_OPENAI_RESOURCE_NAME"):
        return Account(f"https://{resource}.openai.azure.com/openai/v1")
    if url := _address(model, variables, "AZURE_OPENAI_ENDPOINT"):
        return Account(_on_azure(url, "/openai/v1"))
    raise _NotSetUpError("Set AZURE_OPENAI_RESOURCE_NAME or AZURE_OPENAI_BASE_URL.")


def _on_azure(url: str, root: str) -> str:
    """Returns the API's root for any of the addresses that Azure's portal shows for a resource."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return url
    shown = r"(/openai(/v1)?(/responses)?|/anthropic(/v1)?(/messages)?)?/*"
    if (parts.hostname or "").endswith(_AZURE_HOSTS) and re.fullmatch(shown, parts.path):
        return f"{parts.scheme}://{parts.netloc}{root}"
    return url


def _cloudflare(model: Model, variables: Variables, _has_key: bool) -> Account:
    ids = {name: _label(variables, name) for name in _CLOUDFLARE_ID.findall(model.base_url)}
    if unset := [name for name, value in ids.items() if not value]:
        raise _NotSetUpError(f"Set {' and '.join(unset)}.")
    return Account(_CLOUDFLARE_ID.sub(lambda found: ids[found[1]], model.base_url.strip()))


_BY_API: dict[str, Callable[[Model, Variables, bool], Account]] = {
    BEDROCK_API: _bedrock,
    VERTEX_CLAUDE_API: _vertex,
    "google-vertex": _vertex,
    FOUNDRY_API: _foundry,
    "azure-openai-responses": _azure_openai,
}
