"""Tells whether a host is this machine or near it, and which proxy reaches the others.

httpx2 reads the proxy variables too, but fails every request over one entry that it cannot use,
and does not know the ranges in `NO_PROXY`.
"""

import re
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from pi_rpc.types.urls import DEFAULT_PORTS

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
_LOCAL_DOMAINS = (".local", ".lan", ".internal", ".home.arpa", ".ts.net")


class UnusableProxyError(ValueError):
    """The proxy that is set for an address cannot be used. The message holds no password."""


def is_this_machine(host: str) -> bool:
    try:
        address = ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host.removesuffix(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def is_nearby(host: str) -> bool:
    """Tells whether a host is this machine, or on the user's own network."""
    try:
        return not ip_address(host).is_global
    except ValueError:
        return is_this_machine(host) or "." not in host or host.endswith(_LOCAL_DOMAINS)


def is_web_address(url: str) -> bool:
    """Tells whether a text is an http or https address with a host and a valid port."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        return is_http and url.isprintable()
    return False


def is_safe_for_tokens(url: str) -> bool:
    """Tells whether an address is reached over https or is on this machine."""
    if not is_web_address(url):
        return False
    parts = urlsplit(url)
    return parts.scheme == "https" or is_this_machine(parts.hostname or "")


def proxy_for(url: str) -> str | None:
    """Returns the proxy that the environment sets for an address. This machine needs none."""
    target = urlsplit(url)
    host = (target.hostname or "").removesuffix(".")
    if is_this_machine(host):
        return None
    from urllib.request import getproxies

    proxies, port = getproxies(), target.port or DEFAULT_PORTS.get(target.scheme)
    kind = target.scheme if target.scheme in proxies else "all"
    exempt = re.findall(r"[^\s,;]+", proxies.get("no", "").lower())
    if not proxies.get(kind, "").strip() or any(_covers(each, host, port) for each in exempt):
        return None
    return _checked(proxies[kind].strip(), f"{kind.upper()}_PROXY")


def _covers(entry: str, host: str, port: int | None) -> bool:
    """Tells whether an entry of `NO_PROXY`, which is a domain, address or range, has the host."""
    entry = entry.rpartition("://")[2].removesuffix("/")
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):(\d+)", entry):
        return int(with_port[2]) == port and _covers(with_port[1], host, port)
    try:
        return ip_address(host) in ip_network(re.sub(r"[\[\]]", "", entry), strict=False)
    except ValueError:
        domain = entry.lstrip("*.").removesuffix(".")
        return entry == "*" or f".{host}".endswith(f".{domain}")


def _checked(proxy: str, variable: str) -> str:
    scheme, _, rest = proxy.partition("://") if "://" in proxy else ("http", "", proxy)
    scheme = "socks5" if scheme.lower() == "socks" else scheme.lower()  # As GNOME writes it.
    try:
        address = urlsplit(f"//{rest}")
        # Reading the port is what checks it.
        if scheme in _PROXY_SCHEMES and address.hostname and address.port != 0:
            return f"{scheme}://{rest}"
    except ValueError:
        pass
    kinds = ", ".join(f"{each}://" for each in _PROXY_SCHEMES)
    raise UnusableProxyError(f"{variable} must be an address that starts with one of {kinds}.")
