"""Speaks OpenAI's "Sign in with ChatGPT" for open-source apps, through authlib.

Each sign-in registers a client under our own name, for one account. Importing this module is slow,
and its requests block, so both belong in a thread.
"""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import httpx2
from authlib.integrations.httpx_client import OAuth2Client, OAuthError
from joserfc import jwt
from joserfc.errors import ExpiredTokenError, JoseError
from joserfc.jwk import KeySet

from pi_rpc.providers.auth.sign_in import API_URL, SignIn, SignInError
from pi_rpc.providers.pools import tls_context
from pi_rpc.providers.reply import RequestFailedError
from pi_rpc.types.clock_and_ids import now_ms
from pi_rpc.workspace.hosts import UnusableProxyError, proxy_for

ISSUER = "https://auth.openai.com"
_TOKEN_PATH = "/api/accounts/oauth/token"
_OUR_NAME = "pi-rpc"
_NEW_CLIENT = "dynamic_agent_client"
_PLAN_SCOPE = "chatgpt.tokens.use.direct"
_SCOPE = f"openid profile email offline_access resource.invoke {_PLAN_SCOPE}"
_TIMEOUT_SECONDS = 15
_CLOCK_LEEWAY_SECONDS = 300
_USUAL_LIFETIME_SECONDS = 3600
_SPENT = {
    "invalid_grant",
    "invalid_refresh_token",
    "token_expired",
    "refresh_token_expired",
    "refresh_token_invalidated",
    "refresh_token_reused",
}


def _random() -> str:
    return secrets.token_urlsafe(48)


@dataclass(frozen=True, kw_only=True)
class PendingSignIn:
    """Holds what must be the same when the browser leaves and when it comes back."""

    redirect_uri: str
    state: str
    host_id: str
    earlier: SignIn | None
    """If the user is signing in again, its client is used again."""
    nonce: str = field(default_factory=_random)
    verifier: str = field(default_factory=_random, repr=False)

    def url(self) -> str:
        with _client(self.earlier.client_id if self.earlier else _NEW_CLIENT) as client:
            url, _ = client.create_authorization_url(
                f"{ISSUER}/api/accounts/authorize",
                self.state,
                self.verifier,
                redirect_uri=self.redirect_uri,
                scope=_SCOPE,
                resource=API_URL,
                nonce=self.nonce,
                ext_agent_host_id=self.host_id,
                agent_name_hint=None if self.earlier else _OUR_NAME,
            )
        return url

    def finish(self, redirect: Mapping[str, str]) -> SignIn:
        """Exchanges the redirect's code for tokens, and checks whose they are."""
        if "error" in redirect:
            raise SignInError(f"It was refused in the browser ({_code_of(redirect['error'])}).")
        known = self.earlier.client_id if self.earlier else None
        client_id = redirect.get("client_id") or known
        if not client_id or client_id == _NEW_CLIENT:
            raise SignInError("OpenAI did not register pi-rpc.")
        with _client(client_id) as client:
            if known and client_id != known:
                raise _other_account()
            token = self._exchange(client, redirect["code"])
            claims = self._identity(client, client_id, str(token.get("id_token")))
        if self.earlier and claims["sub"] != self.earlier.subject:
            raise _other_account()
        if _PLAN_SCOPE not in str(token.get("scope", _SCOPE)).split():
            raise SignInError("The use of your ChatGPT plan was not allowed.")
        email = claims.get("email")
        account = SignIn(
            type="chatgpt",
            client_id=client_id,
            subject=str(claims["sub"]),
            email=email if isinstance(email, str) else None,
        )
        return _with_tokens(account, token)

    def _exchange(self, client: OAuth2Client, code: str) -> Mapping[str, object]:
        try:
            return client.fetch_token(
                ISSUER + _TOKEN_PATH,
                grant_type="authorization_code",
                code=code,
                code_verifier=self.verifier,
                redirect_uri=self.redirect_uri,
                resource=API_URL,
            )
        except OAuthError as error:
            # An account whose plan cannot be shared is refused here, with only invalid_grant.
            advice = "Try again, with an account that has ChatGPT Plus or Pro."
            raise SignInError(f"OpenAI refused it ({_code_of(error.error)}). {advice}") from None

    def _identity(self, client: OAuth2Client, client_id: str, id_token: str) -> jwt.Claims:
        keys = client.request("GET", f"{ISSUER}/.well-known/jwks.json", withhold_token=True)
        expected = jwt.JWTClaimsRegistry(
            leeway=_CLOCK_LEEWAY_SECONDS,
            iss={"essential": True, "value": ISSUER},
            aud={"essential": True, "value": client_id},
            nonce={"essential": True, "value": self.nonce},
            sub={"essential": True},
            exp={"essential": True},
        )
        try:
            key_set = KeySet.import_key_set(keys.raise_for_status().json())
            claims = jwt.decode(id_token, key_set, algorithms=["RS256"]).claims
            expected.validate(claims)
        except JoseError as error:
            advice = " Check this machine's clock." if isinstance(error, ExpiredTokenError) else ""
            raise SignInError(f"The ID token is not valid ({error.error}).{advice}") from None
        return claims


def refresh(sign_in: SignIn) -> SignIn:
    """Returns the sign-in with new tokens. This spends its refresh token."""
    with _client(sign_in.client_id) as client:
        token = client.refresh_token(ISSUER + _TOKEN_PATH, sign_in.refresh, resource=API_URL)
    return _with_tokens(sign_in, token)


def revoke(sign_in: SignIn) -> None:
    with _client(sign_in.client_id) as client:
        url = f"{ISSUER}/api/accounts/oauth/revoke"
        client.revoke_token(url, sign_in.refresh, "refresh_token").raise_for_status()


def _with_tokens(sign_in: SignIn, token: Mapping[str, object]) -> SignIn:
    access, refresh_token = token.get("access_token"), token.get("refresh_token")
    if not (
        access and refresh_token and isinstance(access, str) and isinstance(refresh_token, str)
    ):
        raise SignInError("OpenAI's answer has no tokens.")
    seconds = token.get("expires_in")
    lifetime = seconds if isinstance(seconds, int | float) else _USUAL_LIFETIME_SECONDS
    expires = now_ms() + int(lifetime * 1000)
    return sign_in.model_copy(
        update={"access": access, "refresh": refresh_token, "expires": expires}
    )


@contextmanager
def _client(client_id: str) -> Iterator[OAuth2Client]:
    """Yields a client whose failures become `SignInError`s, which quote no token."""
    host = urlsplit(ISSUER).hostname or ""
    try:
        with OAuth2Client(
            client_id,
            code_challenge_method="S256",
            headers={"user-agent": _OUR_NAME},
            timeout=_TIMEOUT_SECONDS,
            verify=tls_context(),
            proxy=proxy_for(ISSUER),
            trust_env=False,
        ) as client:
            yield client
    except OAuthError as error:
        code = _code_of(error.error)
        raise SignInError(f"{host} refused it ({code}).", is_spent=code in _SPENT) from None
    except httpx2.HTTPStatusError as error:
        raise SignInError(f"{host} answered with HTTP {error.response.status_code}.") from None
    except httpx2.HTTPError as error:
        raise SignInError(f"{host} could not be reached ({str(error) or 'timed out'}).") from None
    except RequestFailedError as error:
        raise SignInError(error.failure.message) from None
    except UnusableProxyError as error:
        raise SignInError(str(error)) from None
    except (ValueError, KeyError, TypeError):
        raise SignInError(f"The answer of {host} made no sense.") from None


def _code_of(error: object) -> str:
    """Returns an error's code. OpenAI sends either that or an object that has it."""
    code = error.get("code") if isinstance(error, dict) else error
    return code if isinstance(code, str) and code.isidentifier() else "no reason was given"


def _other_account() -> SignInError:
    return SignInError("That is another account than before. To change accounts, log out first.")
