"""Where `fetch` may go, and when the user is asked. The web is a stub, so nothing can connect."""

from urllib.parse import quote

import httpx2
import pytest

from pi_rpc import tool
from pi_rpc.workspace.redaction import REDACTED
from tests.support.sessions import said, scripted_session
from tests.support.web import PUBLIC, PUBLIC_V6, StubWeb, fetch, fetched

SITE = "https://a.example"


@pytest.fixture(autouse=True)
def web(monkeypatch):
    return StubWeb(monkeypatch)


def approving(asked, decision="allow"):
    async def approve(request):
        asked.append(request)
        return {"decision": decision}

    return approve


async def test_what_is_not_public_is_refused_also_after_a_redirect(project, web):
    web.names = {"in.example": ["10.0.0.1"], "mix.example": [PUBLIC, "fd00::1"]}
    hosts = ["127.1", "[::ffff:a00:1]", "[64:ff9b::a00:1]", "localhost", "wiki", *web.names]
    for number, host in enumerate(hosts):
        web.redirect(f"a.example/{number}", f"http://{host}/")
    direct = [f"http://{host}/" for host in hosts]
    told = await fetched(
        project,
        *direct,
        *(f"{SITE}/{n}" for n in range(len(hosts))),
        permission_rules={"allow": ["fetch", "fetch(*:80)", "fetch(in.example)"]},
    )
    assert len(told) == 14
    assert all("public" in each and "allow rule fetch(" in each for each in told)
    assert {each.headers["host"] for each in web.requests} == {"a.example"}
    assert set(web.connected) == {PUBLIC}


async def test_a_rule_opens_the_address_or_the_local_name_that_it_gives(project, web):
    web.names = {"localhost": ["::1"], "in.example": ["10.0.0.1"], "x.lan": ["169.254.0.7"]}
    rules = {"allow": ["fetch(localhost:3000)", "fetch(10.0.0.0/8)", "fetch(*.lan)"]}
    hosts = ["localhost:3000", "in.example", "10.9.9.9", "localhost:22", "x.lan"]
    told = await fetched(project, *(f"http://{each}" for each in hosts), permission_rules=rules)
    assert [each == "page" for each in told] == [True, True, True, False, False]
    assert sorted(web.connected) == ["10.0.0.1", "10.9.9.9", "::1"]


async def test_the_checked_addresses_are_tried_in_turn_under_the_hosts_name(project, web):
    def only_over_v4(request):
        if request.url.host != PUBLIC:
            raise httpx2.ConnectError("No route")
        return httpx2.Response(200, text="found")

    web.names["a.example"] = [PUBLIC_V6, f"{PUBLIC_V6}1", PUBLIC]
    web.pages["a.example/"] = only_over_v4
    assert await fetched(project, SITE) == ["found"]
    assert (web.looked_up, web.connected) == (["a.example"], [PUBLIC_V6, PUBLIC])
    assert {each.extensions["sni_hostname"] for each in web.requests} == {"a.example"}


async def test_deny_rules_hold_after_redirects_and_for_addresses(project, web):
    web.redirect("a.example/", "https://www.B.example./x")
    web.names["c.example"] = [PUBLIC_V6]
    rules = {"deny": ["fetch(b.example)", "fetch(2606:2800::/32)"], "allow": ["fetch"]}
    script = [fetch(SITE), fetch("https://c.example"), "Done."]
    async with scripted_session(project, *script, tools=["fetch"], permission_rules=rules) as (
        session,
        *_,
    ):
        result = await session.prompt("Go")
    assert [each.reason for each in result.refused] == [
        "It redirects to https://www.b.example/x. The rule fetch(b.example) denies it.",
        "The rule fetch(2606:2800::/32) denies it.",
    ]
    assert (web.looked_up, web.connected) == (["a.example", "c.example"], [PUBLIC])


@pytest.mark.parametrize("mode", ["ask", "acceptEdits", "readOnly"])
async def test_every_mode_but_auto_asks_before_even_a_lookup(project, web, mode):
    asked = []
    told = await fetched(project, SITE, permissions=mode, approve=approving(asked, "deny"))
    assert (told, web.looked_up) == (["Not run: the user refused."], [])
    assert [(each.title, each.always, each.rules) for each in asked] == [
        ("Fetch https://a.example/", "every page of a.example", ["fetch(a.example)"])
    ]


@pytest.mark.parametrize(("decision", "later"), [("allowAlways", 1), ("allowAndSave", 0)])
async def test_always_covers_one_site(project, decision, later):
    asked, urls = [], [f"{SITE}/1", f"{SITE}/2", "https://b.example"]
    options = {"permissions": "readOnly", "approve": approving(asked, decision)}
    assert await fetched(project, *urls, **options) == ["page"] * 3
    assert [each.args["url"] for each in asked] == [urls[0], urls[2]]
    await fetched(project, SITE, **options)
    assert len(asked) == 2 + later


async def test_an_approval_reaches_no_further_than_its_site(project, web):
    web.redirect("a.example/same", "/moved")
    web.redirect("a.example/other", "https://b.example/?data")
    web.redirect("a.example/guarded", "/admin")
    web.redirect("c.example/docs/x", "/login")
    rules = {"ask": ["fetch(a.example/admin)"], "allow": ["fetch(c.example/docs)"]}
    urls = [f"{SITE}/same", f"{SITE}/other", f"{SITE}/guarded", "https://c.example/docs/x"]
    same, *others = await fetched(project, *urls, approve=approving([]), permission_rules=rules)
    assert same == "page\n\n[Redirected to https://a.example/moved]"
    assert all("needs an approval of its own" in each for each in others)
    assert len(web.requests) == 5


async def test_a_key_does_not_leave_in_a_url(project, web):
    key = "sk-Made/Up+key-123"
    urls = [f"{SITE}/?k={key}", f"{SITE}/{quote(key, safe='')}", f"{SITE}/?{REDACTED}"]
    script = [*map(fetch, urls), "Done."]
    async with scripted_session(project, *script, tools=["fetch"]) as (session, *_):
        session.services.model_runtime.secrets.add(key)
        await session.prompt("Go")
        assert ["holds an API key" in each for each in said(session, "toolResult")] == [True] * 3
    assert web.looked_up == []


async def test_the_network_setting_holds_even_without_a_sandbox(project, web):
    [told] = await fetched(project, SITE, settings={"sandboxNetwork": False}, sandbox="off")
    assert ("sandboxNetwork" in told, web.looked_up) == (True, [])


async def test_a_proxy_gets_the_checked_address_unless_a_rule_names_the_host(
    project, web, monkeypatch
):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.example:3128")
    web.names = {"named.example": [], "lost.example": [], "in.example": ["10.0.0.1"]}
    rules = {"allow": ["fetch(named.example)", "fetch(in.example)"]}
    urls = [SITE, *(f"https://{host}" for host in web.names)]
    plain, named, lost, inside = await fetched(project, *urls, permission_rules=rules)
    assert (plain, named) == ("page", "page")
    assert "fetch(lost.example), the proxy would be given the name" in lost
    assert "not public" in inside
    assert sorted(web.connected) == [PUBLIC, "named.example"]
    assert web.proxies == ["http://proxy.example:3128"] * 2


async def test_a_programs_own_fetch_is_left_alone_but_for_rules_that_deny(project):
    @tool(name="fetch", read_only=True)
    async def own(url: str):
        return "mine"

    options = {"custom_tools": [own], "permissions": "ask"}
    assert await fetched(project, "http://localhost", "notes:1", **options) == ["mine"] * 2
    [told] = await fetched(
        project, SITE, permission_rules={"deny": ["fetch(a.example)"]}, **options
    )
    assert "denies it" in told
