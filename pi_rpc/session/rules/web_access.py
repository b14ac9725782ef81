"""Decides where `fetch` may connect. Whether the user is asked first is up to `permissions.py`.

An address that is not public needs an `allow` rule that names it. A rule for a public name is not
enough, since whoever owns the name decides which address it has.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv6Address, ip_network
from urllib.parse import unquote

from pi_rpc.session.rules.refusal import RefusedError
from pi_rpc.types.permission_rules import parse_rule, patterns_of
from pi_rpc.types.urls import Address, Url, UrlPattern, addresses_in
from pi_rpc.workspace.hosts import is_nearby
from pi_rpc.workspace.redaction import REDACTED, secrets_in

# Some versions of Python call these global. The last is how an Azure machine reaches its host.
_NOT_PUBLIC = tuple(
    map(
        ip_network,
        ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20", "168.63.129.16/32"),
    )
)
_GLOBAL_UNICAST = ip_network("2000::/3")
_TRANSLATED = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"))


def is_public(address: Address) -> bool:
    outer, *inner = addresses_in(address)
    if inner and not is_public(inner[0]):
        return False
    if isinstance(outer, IPv6Address) and outer not in _GLOBAL_UNICAST:
        return any(outer in each for each in _TRANSLATED)
    return outer.is_global and not outer.is_multicast and not any(outer in n for n in _NOT_PUBLIC)


@dataclass(frozen=True)
class WebAccess:
    """Implements the tool's `Permit` for one URL, with the rules as they were at one moment."""

    url: Url
    allow: Sequence[str]
    deny: Sequence[str]

    @property
    def is_allowed(self) -> bool:
        return bool(self._allowing(self.url))

    @property
    def is_named(self) -> bool:
        return any(each.host != "*" for each in self._allowing(self.url))

    def check_url(self, secrets: Collection[str]) -> None:
        """Raises for what can be refused without a lookup, which would itself carry data out."""
        url = self.url
        spellings = f"{url} {unquote(str(url))} {unquote(unquote(str(url)))}".lower()
        if secrets_in(spellings, [each.lower() for each in (REDACTED, *secrets)]):
            raise RefusedError(
                "Not fetched: the URL holds an API key, or the placeholder for one.",
                "The URL holds an API key.",
            )
        if url.address:
            self.check_address(url.address)
        elif is_nearby(url.host) and not self.is_named:
            raise _not_public(f"{url.host} is not a public host", url)

    def check_address(self, address: Address) -> None:
        url, there = self.url, replace(self.url, host=str(address))
        for rule in map(parse_rule, self.deny):
            pattern = rule.tool == "fetch" and rule.pattern
            if pattern and UrlPattern.parse(pattern).restricts(there):
                raise RefusedError.by_rule(rule.text)
        if is_public(address) or any(not isinstance(p.host, str) for p in self._allowing(there)):
            return
        # No stranger can own a name such as localhost. Clouds keep credentials at link-local ones.
        is_link_local = any(each.is_link_local for each in addresses_in(address))
        if url.address or is_link_local or not (is_nearby(url.host) and self.is_named):
            found = "is" if url.address else f"has the address {address}, which is"
            raise _not_public(f"{url.host} {found} not public", there)

    def _allowing(self, url: Url) -> list[UrlPattern]:
        patterns = map(UrlPattern.parse, patterns_of(self.allow, "fetch"))
        return [each for each in patterns if each.allows(url)]


def _not_public(cause: str, url: Url) -> RefusedError:
    rule = f"fetch({url.site})"
    return RefusedError(
        f"Not fetched: {cause}. Only the user can permit that, with the allow rule {rule}.",
        f"{cause}.",
        [rule],
    )
