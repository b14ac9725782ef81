"""Turns an entry of `mcp.json` into an endpoint, with its variables and credentials filled in."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from pi_rpc.providers.auth import config_values
from pi_rpc.providers.auth.secrets import is_dummy
from pi_rpc.providers.auth.server_sign_ins import ServerSignIn
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.providers.reply import RequestFailedError
from pi_rpc.resources.mcp_config import ServerConfig, ServerEntry
from pi_rpc.resources.mcp_tokens import is_path, tokens_in_values
from pi_rpc.resources.paths import is_file, is_folder
from pi_rpc.tools.mcp.endpoints import (
    Endpoint,
    HttpTarget,
    OAuth,
    ServerError,
    StdioTarget,
)
from pi_rpc.workspace.hosts import is_web_address
from pi_rpc.workspace.locations import absolute

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NAMES_DIRECTORIES = re.compile(r"ALLOW|ROOT|WORKSPACE")
_SHORTEST_POSSIBLE_TOKEN = 12


async def resolve(server: ServerConfig, cwd: Path, runtime: ModelRuntime) -> Endpoint:
    """Fills in the variables and runs the `!commands`, or raises `ServerError`.

    A child process inherits no variable that holds a model's key, though its entry may pass one on.
    """
    entry = server.entry
    written = entry.env if entry.is_stdio else entry.headers
    values = {name: await _value(name, text) for name, text in written.items()}
    target: StdioTarget | HttpTarget
    if entry.is_stdio:
        target = _command(entry, values, cwd, runtime.secret_variables)
    else:
        if entry.auth and not entry.has_authorization:
            values["Authorization"] = f"Bearer {await _key_of(entry.auth.provider, runtime)}"
        target = _address(entry, values, await oauth_for(server, runtime))
    return Endpoint(
        target=target,
        roots=_roots(entry, target, cwd),
        timeout=entry.timeout,
        stateless=entry.protocol != "auto",
        tokens=set(tokens_in_values(values)),
        possible_tokens=_possible_tokens(entry, written.values(), values.values()),
    )


def sign_in_for(server: ServerConfig, runtime: ModelRuntime) -> ServerSignIn | None:
    """Returns where a server's sign-in is stored, if it takes one."""
    if not server.entry.takes_sign_in:
        return None
    return runtime.credentials.stored.servers.of(server.name, server.entry.url or "")


async def oauth_for(server: ServerConfig, runtime: ModelRuntime) -> OAuth | None:
    if (stored := sign_in_for(server, runtime)) is None:
        return None
    given = server.entry.oauth
    secret = given.client_secret and await _value("oauth.clientSecret", given.client_secret)
    runtime.add_secrets([secret or ""])
    uses_document = given.client_registration != "dcr"
    return OAuth(
        stored=stored,
        client_name=given.client_name,
        client_id=given.client_id,
        client_secret=secret,
        client_metadata_url=given.client_metadata_url if uses_document else None,
        scopes=given.scope.split() or None,
        server_metadata_url=given.auth_server_metadata_url,
    )


async def _key_of(provider: str, runtime: ModelRuntime) -> str:
    try:
        key = await runtime.credentials.api_key(provider, runtime.providers.get(provider))
    except RequestFailedError as error:
        raise ServerError(f"was not started. {error.failure.message}") from None
    if key is None:
        advice = f"Run `pi-rpc login {provider}`, then reload."
        raise ServerError(f"was not started: it needs an API key of {provider}. {advice}")
    return key


def _roots(entry: ServerEntry, target: StdioTarget | HttpTarget, cwd: Path) -> list[Path]:
    """Returns no root for a server that is given directories, since a root would replace them."""
    if entry.roots is not None:
        return [absolute(root, cwd) for root in entry.roots]
    if isinstance(target, HttpTarget):
        return [cwd]
    texts = [
        *target.argv[1:],
        *(target.environment[n] for n in entry.env if _NAMES_DIRECTORIES.search(n)),
    ]
    # A directory may also stand in a script, after `--flag=`, in a list or in a Docker mount.
    words = {*texts, *(word for text in texts for word in re.split(r"""[\s=,:;"']+""", text))}
    for word in (each for each in words if each and not each.startswith("//")):
        path = absolute(word, target.cwd)
        if is_folder(path) or (word.startswith(("/", "~/")) and not is_file(path)):
            return []
    return [cwd]


async def _value(name: str, text: str) -> str:
    if unset := config_values.unset_variables(text, os.environ):
        raise ServerError(f"was not started: {name} needs ${unset[0]}, which is not set.")
    if not config_values.is_command(text):
        return config_values.expand(text, os.environ)
    try:
        return await config_values.run_command(text, os.environ)
    except config_values.CommandError as error:
        raise ServerError(f"was not started: the command for {name} {error}.") from None


def _command(
    entry: ServerEntry, env: Mapping[str, str], cwd: Path, withheld: Collection[str]
) -> StdioTarget:
    argv = [
        os.path.expanduser(each) if each.partition("/")[0] == "~" else each  # noqa: PTH111
        for each in (entry.command or "", *entry.args)
    ]
    directory = absolute(entry.cwd or ".", cwd)
    if not is_folder(directory):
        raise ServerError(f"was not started: its cwd {directory} is not a directory.")
    inherited = {name: value for name, value in os.environ.items() if name not in withheld}
    return StdioTarget(argv, directory, {**inherited, **env})


def _address(entry: ServerEntry, headers: Mapping[str, str], oauth: OAuth | None) -> HttpTarget:
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise ServerError(f"was not started: HTTP cannot carry its header {name!r}.")
    if entry.type is None:
        return HttpTarget(entry.url or "", headers, "either", oauth)
    return HttpTarget(
        entry.url or "", headers, "sse" if entry.type == "sse" else "streamable", oauth
    )


def _possible_tokens(
    entry: ServerEntry, written: Collection[str], values: Collection[str]
) -> set[str]:
    """Returns the long values that nothing shows to be either a token or harmless."""
    variables = [os.environ[name] for text in written for name in config_values.variables_in(text)]
    candidates = {*variables, *values, *(value.rpartition(" ")[2] for value in values)}
    address = urlsplit(entry.url if entry.url and not entry.is_stdio else "")
    unknown = {each for each in candidates if not (is_path(each) or is_web_address(each))}
    return {
        each
        for each in (*unknown, address.path, address.query)
        if len(each) >= _SHORTEST_POSSIBLE_TOKEN and not is_dummy(each)
    }
