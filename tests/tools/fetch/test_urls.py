"""The one spelling of a URL, the patterns of rules, and which addresses are public. No network."""

from ipaddress import ip_address

import pytest

from pi_rpc.session.rules.web_access import is_public
from pi_rpc.types.permission_rules import parse_rule
from pi_rpc.types.urls import Url, UrlPattern


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (" HTTPS://Docs.Example.:443#top ", "https://docs.example/"),
        (
            "http://a.example:81/x/%2e%2E/%61/./é f?q=é&r=%26",
            "http://a.example:81/a/%C3%A9%20f?q=%C3%A9&r=%26",
        ),
        ("http://a.example/%%32e%%32e/100%", "http://a.example/%252e%252e/100%25"),
        ("https://faß.example/a%2fb/..", "https://xn--fa-hia.example/"),
        *(
            (f"http://{host}/", "http://127.0.0.1/")
            for host in (
                "127.1",
                "0x7f000001",
                "2130706433",
                "0177.0.0.1",
                "127.0.0.1.",
                "１２７。０。０。１",
                "[::ffff:7f00:1]",
            )
        ),
        ("http://[0:0::1]:8/", "http://[::1]:8/"),
    ],
)
def test_a_url_has_one_spelling(given, read):
    assert str(Url.parse(given)) == read
    assert Url.parse(read) == Url.parse(given)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("file:///etc/hosts", "must start with"),
        ("a.example/page", "must start with"),
        ("https://me:pw@a.example/", "never sent"),
        ("https://a.example\\@b.example/", "never sent"),
        ("https:///path", "not the name"),
        ("https://a%2eexample/", "not the name"),
        ("http://[fe80::1%25eth0]/", "not the name"),
        ("http://1.2.3.4.5/", "not an address"),
        ("http://a.example:0/", "no port"),
        ("http://a.example:99999/", "out of range"),
        ("http://a.example/" + "x" * 4000, "longer than"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_url_says_why(given, cause):
    with pytest.raises(ValueError, match=cause):
        Url.parse(given)


@pytest.mark.parametrize(
    ("pattern", "url", "allows", "restricts"),
    [
        ("a.example", "http://A.example:81/x?y", True, True),
        ("a.example", "https://www.a.example/", False, True),
        ("a.example", "https://aa.example/", False, False),
        ("a.example", "https://a.example.b.example/a.example", False, False),
        ("*.a.example", "https://x.y.a.example/", True, True),
        ("*.a.example", "https://a.example/", False, False),
        ("a.example:81", "http://a.example/", False, False),
        ("https://a.example/docs/", "https://a.example/docs", True, True),
        ("https://a.example/docs/*", "https://a.example/docs/x/y", True, True),
        ("https://a.example/docs", "https://a.example/docs2", False, False),
        ("https://a.example/docs", "http://a.example/docs", False, True),
        ("https://a.example/docs", "https://a.example:81/docs", False, True),
        ("a.example/docs", "https://a.example/docs/../admin", False, False),
        ("a.example/docs", "https://a.example/docs/..%2fadmin", False, True),
        ("a.example/docs", "https://a.example/docs/..;/admin", False, True),
        ("a.example/admin", "https://a.example//ADMIN;x", False, True),
        ("a.example/*/issues", "https://a.example/o/r/issues/1", True, True),
        ("a.example/*.md", "https://a.example/x.mdx", False, False),
        ("10.0.0.0/8", "http://10.1.2.3/", True, True),
        ("10.0.0.0/8", "http://[64:ff9b::a01:203]/", False, True),
        ("::1", "http://[::1]:8/", True, True),
        ("[::1]:8", "http://[::1]:9/", False, False),
        ("127.0.0.1:8/api", "http://127.1:8/api/x", True, True),
    ],
)
def test_a_rule_allows_narrowly_and_restricts_widely(pattern, url, allows, restricts):
    read, place = UrlPattern.parse(pattern), Url.parse(url)
    assert (read.allows(place), read.restricts(place)) == (allows, restricts)


@pytest.mark.parametrize(
    "pattern",
    [
        "domain:a.example",
        "a*.example",
        "ftp://a.example",
        "a.example/?q",
        "u@a.example",
        "a b",
        "10.0.0.0/40",
        "a.example:70000",
    ],
)
def test_a_pattern_that_could_not_work_is_no_rule(pattern):
    with pytest.raises(ValueError, match=r"\w"):
        parse_rule(f"fetch({pattern})")


def test_which_addresses_are_public():
    public = "93.184.216.34 2606:2800:220:1::1 ::ffff:5db8:d822 64:ff9b::5db8:d822"
    others = """0.0.0.0 10.0.0.1 100.64.0.1 127.9.9.9 169.254.0.7 172.16.0.1 192.0.0.9 192.168.0.1
        198.18.0.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::7f00:1 ::ffff:a00:1
        ::ffff:0:a00:1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1 2001:db8::1
        2606:2800::5efe:a00:1 fc00::1 fe80::1 fec0::1 ff0e::1"""
    every = [*public.split(), *others.split()]
    assert [each for each in every if is_public(ip_address(each))] == public.split()
