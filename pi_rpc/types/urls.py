"""Reads URLs, and the patterns of `fetch(...)` rules.

A URL is read once, into one spelling. The rules judge that spelling and the request is made from
it, so no second parser can see another host or path.
"""

import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Self, TypeAlias
from urllib.parse import quote, unquote, urlsplit

Address: TypeAlias = IPv4Address | IPv6Address

MAX_URL_CHARS = 4000
DEFAULT_PORTS = {"http": 80, "https": 443}
_SAFE = "/?:@!$&'()*+,;=%[]"
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_PATTERN = re.compile(r"(?:(https?)://)?(\[.*\]|[^/:@]+)(?::(\d{1,5}))?(/[^?#\s]*)?", re.IGNORECASE)
_NAT64 = IPv6Network("64:ff9b::/96")


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str
    """This is a name in lower-case ASCII, or an address in its usual spelling."""
    port: int
    path: str
    query: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `ValueError`, with the cause, for what is not a URL that can be fetched."""
        if len(text) > MAX_URL_CHARS:
            raise ValueError(f"it is longer than {MAX_URL_CHARS} characters")
        parts = urlsplit(text.strip())
        if parts.scheme not in DEFAULT_PORTS:
            raise ValueError("it must start with https:// or http://")
        if "@" in parts.netloc:
            raise ValueError("it holds a user name or password, and those are never sent")
        if parts.port == 0:
            raise ValueError("there is no port 0")
        host, port = _host(parts.hostname or ""), parts.port or DEFAULT_PORTS[parts.scheme]
        return cls(parts.scheme, host, port, _path(parts.path), quote(parts.query, _SAFE))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.site}{self.path}{'?' * bool(self.query)}{self.query}"

    @property
    def site(self) -> str:
        """Returns the host, with the port unless it is the usual one."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def address(self) -> Address | None:
        """Returns the host if it is an address and not a name."""
        try:
            return ip_address(self.host)
        except ValueError:
            return None


@dataclass(frozen=True)
class UrlPattern:
    """Stands for `[SCHEME://]HOST[:PORT][/PATH]`, or for a range of addresses."""

    host: str | IPv4Network | IPv6Network
    scheme: str | None = None
    port: int | None = None
    path: str = "/"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `ValueError`, with the cause."""
        if re.fullmatch(r"(\d+(\.\d+){3}|[\da-fA-F]*:[\da-fA-F.]*:[\da-fA-F:.]*)(/\d+)?", text):
            return cls(ip_network(text, strict=False))
        if not (found := _PATTERN.fullmatch(text)):
            raise ValueError(
                "write a host, a URL without a query, or a range of addresses, "
                "as in fetch(docs.python.org) or fetch(https://github.com/python/)"
            )
        scheme, name, port, path = found.groups()
        if port and not 0 < int(port) < 2**16:
            raise ValueError(f"there is no port {port}")
        if "*" in name.removeprefix("*.") and name != "*":
            raise ValueError("a host can have * only at its start, as in *.python.org")
        host: str | IPv4Network | IPv6Network = name
        if name != "*":
            host = "*." * name.startswith("*.") + _host(name.removeprefix("*.").strip("[]"))
            with suppress(ValueError):
                host = ip_network(host)
        return cls(host, scheme and scheme.lower(), int(port) if port else None, _path(path or ""))

    def allows(self, url: Url) -> bool:
        """Tells whether the URL is surely one of these, however a server reads its path."""
        port = self.port or DEFAULT_PORTS.get(self.scheme or "", url.port)
        return (
            (self.scheme or url.scheme, port) == (url.scheme, url.port)
            and self._has_host(url)
            and _is_under(url.path, self.path)
            and _is_under(_loosely(url.path), _loosely(self.path))
        )

    def restricts(self, url: Url) -> bool:
        """Tells whether the URL may be one of these. Subdomains and either scheme count."""
        if isinstance(self.host, str):
            has_host = self._has_host(url) or url.host.endswith(f".{self.host}")
        else:
            has_host = any(each in self.host for each in addresses_in(url.address))
        is_under = _is_under(url.path, self.path) or _is_under(
            _loosely(url.path).lower(), _loosely(self.path).lower()
        )
        return has_host and self.port in (None, url.port) and is_under

    def _has_host(self, url: Url) -> bool:
        if not isinstance(self.host, str):
            return url.address is not None and url.address in self.host
        if self.host.startswith("*"):
            return url.host.endswith(self.host[1:])
        return url.host == self.host


def addresses_in(address: Address | None) -> list[Address]:
    """Returns an address, followed by the IPv4 address that it is a way to reach, if any."""
    if not isinstance(address, IPv6Address):
        return [address] if address else []
    inner = address.ipv4_mapped or address.sixtofour
    is_isatap = address.packed[8:12] in (b"\0\0\x5e\xfe", b"\2\0\x5e\xfe")
    if not inner and (address in _NAT64 or is_isatap):
        inner = IPv4Address(address.packed[12:])
    return [address, inner] if inner else [address]


def _host(text: str) -> str:
    if ":" in text and "%" not in text:
        address = IPv6Address(text)
        return str(address.ipv4_mapped or address)
    if not text.isascii():
        import idna

        text = idna.encode(text, uts46=True).decode()
    name = text.lower().removesuffix(".")
    if not _NAME.fullmatch(name):
        raise ValueError(f"{text!a} is not the name of a host")
    if not re.fullmatch(r"\d+|0x[\da-f]*", name.rpartition(".")[2]):
        return name
    try:  # A resolver would take 127.1, 0x7f000001 and the like for addresses.
        return socket.inet_ntoa(socket.inet_aton(name))
    except OSError:
        raise ValueError(f"{text!a} is not an address") from None


def _path(text: str) -> str:
    """Returns a path with needless escapes undone, and with `.` and `..` resolved."""

    def plain(escape: re.Match[str]) -> str:
        character = unquote(escape[0])
        return character if re.fullmatch(r"[\w.~-]", character, re.ASCII) else escape[0].upper()

    escaped = quote(re.sub(r"%(?![\da-fA-F]{2})", "%25", text), _SAFE)
    segments = re.sub(r"%[\da-fA-F]{2}", plain, escaped).split("/")[1:]
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments and segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)


def _loosely(path: str) -> str:
    """Returns a path as the most lenient of servers would read it."""
    return _path(re.sub(r"[/\\]+", "/", re.sub(r";[^/]*", "", unquote(path))))


def _is_under(path: str, pattern: str) -> bool:
    """Tells whether a path is the pattern's, or lies below it."""
    first, *others = pattern.removesuffix("/*").removesuffix("/").split("*")
    if not others:
        return f"{path}/".startswith(f"{first}/")
    rest = f"{path}/"
    if not rest.startswith(first):
        return False
    rest, others[-1] = rest[len(first) :], f"{others[-1]}/"
    for piece in others:
        if piece not in rest:
            return False
        rest = rest[rest.index(piece) + len(piece) :]
    return True
