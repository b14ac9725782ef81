import pytest

from pi_rpc.providers import transport
from pi_rpc.testing.loopback import serving


@pytest.mark.parametrize("api", ["anthropic-messages", "openai-completions"])
@pytest.mark.parametrize(("is_local", "reached"), [(True, "server"), (False, "proxy")])
async def test_only_a_request_for_another_machine_goes_to_the_proxy(
    servers, runtime, monkeypatch, api, is_local, reached
):
    def answering(name):
        async def handler(_, connection):
            await connection.start(400, {})
            await connection.write(name.encode())
            await connection.finish()

        return servers.enter_context(serving(handler))

    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", answering("proxy"))
    if not is_local:  # So that no test has to name another machine.
        monkeypatch.setattr(transport, "is_this_machine", lambda _: False)
    provider = {"baseUrl": answering("server"), "api": api, "apiKey": "k", "models": [{"id": "m"}]}
    assert (await runtime({}, {"p": provider}).ask()).failure.message == f"HTTP 400: {reached}"


def test_this_machine_is_known_by_all_its_names():
    own = [
        "localhost",
        "localhost.",
        "a.localhost",
        "127.0.0.2",
        "::1",
        "::ffff:127.0.0.1",
        "0.0.0.0",
    ]
    others = ["localhost.example", "notlocalhost", "127.0.0.1.example", "192.0.2.1", "2001:db8::1"]
    assert list(filter(transport.is_this_machine, own + others)) == own
