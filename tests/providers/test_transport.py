import pytest

from pi_rpc.providers import transport
from pi_rpc.providers.failures import RequestFailedError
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


@pytest.mark.parametrize("content", [None, "no certificate"])
def test_certificates_that_cannot_be_loaded_are_explained(tmp_path, monkeypatch, content):
    path = tmp_path / "certificates.pem"
    if content:
        path.write_text(content)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    with pytest.raises(RequestFailedError, match="Check SSL_CERT_FILE") as raised:
        transport.tls_context.__wrapped__()
    assert not raised.value.failure.retryable
