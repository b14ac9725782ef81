"""HTTPS to a checked address, directly and through a proxy. Both servers are on loopback."""

import asyncio
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pi_rpc.tools.fetch import download
from tests.support.web import fetched, without_proxies


def contexts(file, host):
    """Returns a server's context with a made-up certificate, and a client's that trusts it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    made = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
    )
    made = made.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    certificate = made.sign(key, hashes.SHA256()).public_bytes(pem)
    file.write_bytes(certificate + key.private_bytes(pem, form, serialization.NoEncryption()))
    server, client = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    server.load_cert_chain(file)
    client.load_verify_locations(cadata=certificate.decode())
    return server, client


@pytest.mark.parametrize("by_proxy", [False, True])
async def test_the_certificate_must_be_that_of_the_name(project, tmp_path, monkeypatch, by_proxy):
    server_side, client_side = contexts(tmp_path / "made-up.pem", "docs.example")
    tunnels = []

    async def handle(reader, writer):
        if by_proxy:  # This proxy plays the site too, so it connects to nothing.
            tunnels.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        try:
            if by_proxy:
                await writer.start_tls(server_side)
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\npage")
        except (OSError, EOFError):
            pass
        finally:
            writer.close()

    without_proxies(monkeypatch)
    monkeypatch.setattr(download, "resolve", lambda _: [ip_address("127.0.0.1")])
    monkeypatch.setattr(download, "certificates", lambda: client_side)
    tls = None if by_proxy else server_side
    async with await asyncio.start_server(handle, "127.0.0.1", 0, ssl=tls) as server:
        port = server.sockets[0].getsockname()[1]
        if by_proxy:
            monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{port}")
        urls = [f"https://{host}.example:{port}/" for host in ("docs", "other")]
        right, wrong = await fetched(
            project, *urls, permission_rules={"allow": ["fetch(127.0.0.1)"]}
        )
    assert right == "page"
    assert "not valid for 'other.example'" in wrong
    assert tunnels == [f"127.0.0.1:{port}"] * 2 * by_proxy
