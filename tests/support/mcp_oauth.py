"""A mock of an MCP server that wants OAuth, with its authorization server, on loopback."""

import base64
import hashlib
import json
import queue
import secrets
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2

from tests.support.mcp import offer


class MockOAuthServer(ThreadingHTTPServer):
    """A refresh token works once. The tool `token` gives back the token that it was sent."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.clients = {}
        """The secret of each client, by its id."""
        self.codes, self.access, self.refresh = {}, {}, {}
        self.grants, self.bearers, self.authorizations, self.revoked = [], [], [], []
        self.lifetime = 3600
        self.metadata = {}
        self.registers = self.user_agrees = self.is_discoverable = True
        self.events = queue.SimpleQueue()
        """A GET of the url gives these as an SSE stream, until it meets `None`."""
        self.before_refresh = lambda: None

    def issue(self, scope):
        access, refresh = (f"{kind}-{secrets.token_hex(12)}" for kind in ("at", "rt"))
        self.access[access] = self.refresh[refresh] = scope
        tokens = {"access_token": access, "refresh_token": refresh, "token_type": "Bearer"}
        return tokens | {"expires_in": self.lifetime, "scope": scope}


@contextmanager
def oauth_server():
    with MockOAuthServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.events.put(None)
            server.shutdown()


async def browse(url, *, comes_back=True):
    """Acts as the user's browser, and returns the address at which it ends."""
    async with httpx2.AsyncClient(trust_env=False, verify=False) as browser:
        back = (await browser.get(url)).headers["location"]
        if comes_back:
            await browser.get(back)
        return back


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, (_, _, path, query, _) = self.server, urlsplit(self.path)
        if path == "/.well-known/oauth-protected-resource/mcp" and server.is_discoverable:
            self.answer(200, {"resource": server.url, "authorization_servers": [server.origin]})
        elif path == (
            "/.well-known/oauth-authorization-server" if server.is_discoverable else "/as"
        ):
            names = ["authorization", "token", "revocation", *["registration"] * server.registers]
            metadata = {f"{name}_endpoint": f"{server.origin}/{name}" for name in names}
            self.answer(200, {"issuer": server.origin, **metadata, **server.metadata})
        elif path == "/mcp" and self.headers.get("authorization", "")[7:] not in server.access:
            self.answer(401, {})
        elif path == "/mcp":
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
            for event in iter(server.events.get, None):
                self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        elif path == "/authorization":
            server.authorizations.append(asked := dict(parse_qsl(query)))
            server.codes[code := secrets.token_hex(8)] = asked
            outcome = {"code": code} if server.user_agrees else {"error": "access_denied"}
            back = f"{asked['redirect_uri']}?{urlencode({**outcome, 'state': asked['state']})}"
            self.answer(302, {}, location=back)
        else:
            self.answer(404, {})

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["content-length"])).decode()
        if self.path == "/registration":
            server.clients[id := secrets.token_hex(4)] = None
            self.answer(201, json.loads(body) | {"client_id": id})
        elif self.path == "/token":
            self.grant(dict(parse_qsl(body)))
        elif self.path == "/revocation":
            server.revoked.append(dict(parse_qsl(body))["token"])
            self.answer(200, {})
        else:
            self.serve_mcp(json.loads(body))

    def grant(self, form):
        server, scope = self.server, None
        server.grants.append(form["grant_type"])
        if server.clients.get(form.get("client_id"), "") != form.get("client_secret"):
            return self.answer(401, {"error": "invalid_client"})
        if form["grant_type"] == "refresh_token":
            server.before_refresh()
            scope = server.refresh.pop(form["refresh_token"], None)
        elif asked := server.codes.pop(form["code"], None):
            proof = base64.urlsafe_b64encode(
                hashlib.sha256(form["code_verifier"].encode()).digest()
            )
            if (proof.decode().rstrip("="), server.url) == (
                asked["code_challenge"],
                form["resource"],
            ):
                scope = asked.get("scope", "")
        if scope is None:
            return self.answer(400, {"error": "invalid_grant"})
        return self.answer(200, server.issue(scope))

    def serve_mcp(self, request):
        server, token = self.server, self.headers.get("authorization", "").removeprefix("Bearer ")
        server.bearers.append(token)
        if token not in server.access:
            return self.answer(401, {}, **{"www-authenticate": 'Bearer scope="read"'})
        if request.get("params", {}).get("name") == "admin" and "admin" not in server.access[token]:
            challenge = 'Bearer error="insufficient_scope", scope="admin"'
            return self.answer(403, {}, **{"www-authenticate": challenge})
        if "id" not in request:
            return self.answer(202, {})
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "mock", "version": "1"},
            },
            "tools/list": {"tools": [offer("admin"), offer("token")]},
            "tools/call": {"content": [{"type": "text", "text": f"got {token}"}]},
        }[request["method"]]
        response = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        if self.path == "/messages":
            server.events.put(response)
            return self.answer(202, {})
        return self.answer(200, response)

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
