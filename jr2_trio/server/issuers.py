"""OpenID Connect: checking an Issuer's tokens, and changing a log-in's code for one.

Only URLs that the Config or an Issuer's own discovery document gives are ever fetched. A token chooses among the
Config's Issuers by its `iss`, and among that one's keys by its `kid`, and nothing else of it is used unchecked.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import httpx
import jwt
import trio

from jr2_trio.authoring.config import Issuer
from jr2_trio.authoring.config.team import is_loopback, trusted_url
from jr2_trio.wire import limits
from jr2_trio.wire.bodies import read_object
from jr2_trio.wire.errors import BadRequest, LoadError, Unauthorized, Unavailable

from .credentials import Issued

log = logging.getLogger("jr2.server")

LEEWAY_SECONDS = 30
_ALGORITHMS = (*(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA")
_FRESH_SECONDS, _BETWEEN_FETCHES, _STALE_SECONDS = 600, 30, 3600
_PATIENCE_SECONDS = 5


@dataclass
class _Published:
    """What an Issuer publishes. While it cannot be reached, what it last published serves for an hour."""

    discovery: dict[str, Any] = field(default_factory=dict)
    keys: list[dict[str, Any]] = field(default_factory=list)
    fetched_at: float = -math.inf
    tried_at: float = -math.inf
    fetching: trio.Lock = field(default_factory=trio.Lock)


class Issuers:
    def __init__(self) -> None:
        self._published: dict[tuple[str, str | None, bool], _Published] = {}

    async def verify(self, token: str, issuers: Sequence[Issuer]) -> Issued:
        """Raises `Unauthorized`, or `Unavailable` if the keys cannot be had."""
        try:
            unchecked = jwt.decode_complete(token, options={"verify_signature": False})
            header, claims = unchecked["header"], unchecked["payload"]
            named = [issuer for issuer in issuers if issuer.url == claims.get("iss")]
            if not named:
                raise Unauthorized("the token is from no Issuer that the Config has")
            if header.get("alg") not in _ALGORITHMS:
                raise Unauthorized("the token is not signed with a public key")
            audiences = claims["aud"] if isinstance(claims.get("aud"), list) else [claims.get("aud")]
            issuer = next((each for each in named if each.audience in audiences), named[0])
            key = jwt.PyJWK(await self._key(issuer, header.get("kid")), header["alg"])
            claims = jwt.decode(
                token,
                key,
                _ALGORITHMS,
                {"require": ["exp"]},
                audience=issuer.audience,
                issuer=issuer.url,
                leeway=LEEWAY_SECONDS,
            )
            return Issued(issuer.url, issuer.audience, claims, float(claims["exp"]) + LEEWAY_SECONDS)
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise Unauthorized(f"the token is refused: {error!s:.200}") from None

    async def endpoint(self, issuer: Issuer, name: str) -> str:
        return _endpoint(issuer, (await self._current(issuer, _FRESH_SECONDS)).discovery, name)

    async def redeem(self, issuer: Issuer, *, code: str, verifier: str, redirect_uri: str) -> str:
        """The ID token of a log-in. The page cannot ask for it itself, since it may call no other host."""
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        form |= {"redirect_uri": redirect_uri, "client_id": issuer.audience}
        try:
            secret = issuer.read_secret()
        except LoadError as error:
            log.error("%s", error)
            raise Unavailable("the Issuer has no usable client secret; see the Orchestrator's log") from None
        auth = (quote(issuer.audience, safe=""), quote(secret, safe="")) if secret else None
        answer = await _ask(issuer, "POST", await self.endpoint(issuer, "token_endpoint"), data=form, auth=auth)
        if not isinstance(token := answer.get("id_token"), str):
            raise Unauthorized(f"{issuer.url} refused the log-in ({answer.get('error')!s:.100}). Log in again.")
        return token

    async def _key(self, issuer: Issuer, kid: object) -> dict[str, Any]:
        for age in (_FRESH_SECONDS, 0):  # a key that is not known may be a new one
            keys = (await self._current(issuer, age)).keys
            if found := [key for key in keys if key.get("kid") == kid or (kid is None and len(keys) == 1)]:
                return found[0]
        raise Unauthorized(f"the token is signed with a key that {issuer.url} does not publish")

    async def _current(self, issuer: Issuer, age: float) -> _Published:
        known = self._published.setdefault((issuer.url, issuer.jwks, issuer.login), _Published())
        if trio.current_time() - known.fetched_at >= age:
            async with known.fetching:
                if trio.current_time() - known.tried_at >= _BETWEEN_FETCHES:
                    known.tried_at = trio.current_time()
                    try:
                        known.discovery, known.keys = await _fetch(issuer)
                        known.fetched_at = trio.current_time()
                    except Unavailable as error:
                        log.warning("%s", error)
        if trio.current_time() - known.fetched_at > _STALE_SECONDS:
            raise Unavailable(f"the keys of {issuer.url} cannot be had now; see the Orchestrator's log")
        return known


async def _fetch(issuer: Issuer) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    discovery = {}
    if issuer.login or issuer.jwks is None:
        discovery = await _ask(issuer, "GET", f"{issuer.url.rstrip('/')}/.well-known/openid-configuration")
        if (named := discovery.get("issuer")) != issuer.url:
            raise Unavailable(f"{issuer.url} calls itself {named!r:.200}. Give Issuer(url=) exactly that.")
    keys = (await _ask(issuer, "GET", issuer.jwks or _endpoint(issuer, discovery, "jwks_uri"))).get("keys")
    if not isinstance(keys, list):
        raise Unavailable(f"{issuer.url} publishes no keys")
    return discovery, [key for key in keys if isinstance(key, dict) and key.get("use", "sig") == "sig"]


def _endpoint(issuer: Issuer, discovery: dict[str, Any], name: str) -> str:
    try:
        return trusted_url(str(discovery.get(name)))
    except ValueError:
        raise Unavailable(f"{issuer.url} gives no https URL as its {name}") from None


async def _ask(issuer: Issuer, method: str, url: str, **options: Any) -> dict[str, Any]:
    try:
        client = await trio.to_thread.run_sync(lambda: httpx.AsyncClient(trust_env=not is_loopback(url)))
        with trio.fail_after(_PATIENCE_SECONDS):
            async with client:
                answer = await client.request(method, url, headers={"accept": "application/json"}, **options)
        if len(answer.content) > limits.MIB or (method == "GET" and not answer.is_success):
            raise Unavailable(f"{issuer.url} answered {answer.status_code} at {url}, with nothing that can be used")
        return read_object(answer.content, "its answer")
    except (httpx.HTTPError, httpx.InvalidURL, trio.TooSlowError, BadRequest) as error:
        raise Unavailable(f"{issuer.url} gave no answer at {url}: {str(error) or 'timed out'}") from None
