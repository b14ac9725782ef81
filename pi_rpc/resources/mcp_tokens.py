"""Tells an MCP server's tokens from the ordinary values beside them.

A value is a token if its name says so, as `GITHUB_TOKEN` and `--api-key` do, or if it looks
random. Passwords and tokens inside a URL count too. Paths never do.
"""

import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from pi_rpc.providers.auth import config_values

_SECRET_NAME = re.compile(
    r"(?:token|secret|password|passwd|passphrase|credential|apikey|accesskey|cookie)s?(?:_|$)"
    r"|(?:^|_)(?:keys?|auth|authorization|bearer|pat|pass|sig|signature|jwt)(?:_|$)|_pwd$"
)
_ORDINARY_NAME = re.compile(
    r"(?:^|_)(?:url|uri|endpoint|host|domain|file|path|dir|sock|mode|type|method|provider|scopes?"
    r"|header|name|user|username|email|ids?|region|version|sha|commit|revision|hash|digest|ttl"
    r"|timeout|limit|max_\w+|(?:project|sort|primary|partition|public|cache)_key)$"
)
# A "key" may also be an object's or a file's name, unless the word before it says otherwise.
_ANY_KEY = re.compile(
    r"(?<!api)(?<!access)(?<!private)(?<!master)(?<!encryption)(?<!signing)_keys?$"
)
_PLAIN_NAME = re.compile(r"[A-Za-z][a-z]{1,14}\d?(?:[_.:/-][a-z]{2,14}\d{0,5})?")
_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]+")
_PATH = re.compile(r"(?:~|\.{0,2})/.*|[\w./-]+\.(?:json|pem|key|txt|ya?ml|toml|env|p12)")
_BASE64 = re.compile(r"(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+/]{32,}=*")
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d[A-Za-z0-9]*[A-Za-z]\d)[A-Za-z0-9]{20,}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_ONE_WORD = re.compile(r"[\w.+/~-]+=*")
_URL = re.compile(r"\b\w+://(?:([^\s/@:]*)(?::([^\s/]*))?@)?[^\s/?#]*([^\s?#]*)")
# As in a query, a connection string, JSON, `--flag=value` or `--header "Name: value"`.
_PAIR = re.compile(
    r"""(?<![\w-])(?=([\w-]+)["']?[=:][ \t]*["']?(?:(?i:bearer|basic|token)\ )?([^\s"'&;,]+))"""
)


def tokens_in_entry(entry: object) -> Iterator[str]:
    """Yields the tokens of an entry as it was written, even if it is invalid or turned off."""
    if not isinstance(entry, dict):
        return
    for field in ("env", "headers", "oauth", "auth"):
        for name, text in entry[field].items() if isinstance(entry.get(field), dict) else ():
            if isinstance(text, str) and not config_values.is_command(text):
                yield from _tokens_in_setting(name, text)
    if isinstance(url := entry.get("url"), str):
        yield from _embedded(url)
    args = [str(each) for each in entry["args"]] if isinstance(entry.get("args"), list) else []
    for before, argument in zip(["", *args], args, strict=False):
        is_flag = before.startswith("-") and "=" not in before and not argument.startswith("-")
        yield from _tokens(before if is_flag else "", argument)
        for variable in _VARIABLE.findall(argument):  # As in Docker's `-e NAME`.
            yield from _tokens(variable, os.environ.get(variable, ""))


def tokens_in_values(values: Mapping[str, str]) -> Iterator[str]:
    """Yields the tokens among variables or headers that have been filled in."""
    for name, value in values.items():
        yield from _tokens(name, value)


def is_path(value: str) -> bool:
    return bool(_PATH.fullmatch(value)) and not _is_base64(value)


def _is_base64(value: str) -> bool:
    """Returns whether a value is base64 and not a path. One key in 64 starts with a slash."""
    return bool(_BASE64.fullmatch(value)) and not os.path.lexists("/" + value[1:].split("/")[0])


def _tokens_in_setting(name: str, text: str) -> Iterator[str]:
    for variable in config_values.variables_in(text):
        yield from _tokens(variable, os.environ.get(variable, ""))
    if not config_values.unset_variables(text, os.environ):
        yield from _tokens(name, config_values.expand(text, os.environ))


def _tokens(name: str, value: str) -> Iterator[str]:
    if _is_token(name, value):
        yield value
    yield from _embedded(value)


def _is_token(name: str, value: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
    if _ORDINARY_NAME.search(name) or is_path(value) or _URL.match(value):
        return False
    if _SECRET_NAME.search(_ANY_KEY.sub("", name) if _PLAIN_NAME.fullmatch(value) else name):
        return True
    word = re.sub(r"^(?i:bearer|basic|token) ", "", value)
    return bool(_ONE_WORD.fullmatch(word) and _RANDOM.search(word))


def _embedded(text: str) -> Iterator[str]:
    found = [value for name, value in _PAIR.findall(text) if _is_token(name, value)]
    for user, password, path in _URL.findall(text):
        parts = (user, *path.split("/"))
        found += [password, *(each for each in parts if _RANDOM.search(each) or _UUID.match(each))]
    for token in found:
        yield from {token, unquote(token)}
