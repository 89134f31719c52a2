"""Who is calling.

A token is first *recognised*, once for each request, which gives a Credential. What a Credential opens, its Grant, is
then read from the current Config and the keyring whenever it is asked for. So a feed can ask again, and end, the moment
that a token is revoked or a publish takes a scope away.
"""

from __future__ import annotations

import hmac
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import trio

from jr2_trio.runtime.keyring import digest_of
from jr2_trio.wire import limits
from jr2_trio.wire.callers import EVERY_SCOPE, INSTANCE, METRICS, PUBLISHER, SCOPES, Identity
from jr2_trio.wire.errors import BadRequest, TooMany, Unauthorized

from .credentials import Credential, Issued, Minted
from .grants import Grant, united
from .routes import Band

if TYPE_CHECKING:
    from jr2_trio.runtime.orchestrator import Orchestrator

    from .issuers import Issuers

_INSTANCE = Grant("the Instance token", frozenset(Band) - {Band.PUBLISH}, INSTANCE, EVERY_SCOPE)
_PUBLISH = Grant("the publish token", frozenset({Band.PUBLISH}), PUBLISHER)
_METRICS = Grant("the metrics token", frozenset({Band.METRICS}), METRICS)
_OF_A_CALLER = frozenset({Band.CALLER})


@dataclass(frozen=True)
class Tokens:
    """The tokens that a server is started with. One that is None opens nothing."""

    instance: str | None = field(default=None, repr=False)
    publish: str | None = field(default=None, repr=False)
    sandbox_of: Callable[[str], str | None] = lambda token: None
    """The name of the Sandbox that a token was made for."""


class Authenticator:
    def __init__(self, orchestrator: Orchestrator, tokens: Tokens) -> None:
        self._orchestrator, self._tokens = orchestrator, tokens
        self._instance_digest = tokens.instance and digest_of(tokens.instance)
        self._issuers: Issuers | None = None
        self._links: dict[str, Minted] = {}
        """By the digest of its code, the token that each unused link is for."""

    async def recognise(self, authorization: str) -> Credential:
        """Raises `Unauthorized`, or `Unavailable` if an Issuer's keys cannot be had."""
        scheme, _, token = authorization.partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token or not token.isascii():
            raise Unauthorized("unauthorized")
        if _same(token, self._tokens.instance):
            return _INSTANCE
        if _same(token, self._tokens.publish):
            return _PUBLISH
        if (sandbox := self._tokens.sandbox_of(token)) is not None:
            return Grant("a Sandbox token", frozenset({Band.AUTHENTICATED}), sandbox=sandbox)
        if token.startswith("jr2c_"):
            return Minted(digest_of(token))
        if token.startswith("jr2s_") and (session := self._orchestrator.keyring.session_of(digest_of(token))):
            return Minted(*session)
        if token.count(".") == 2 and (issuers := self._orchestrator.config.issuers):
            return await (await self.issuers()).verify(token, issuers)
        raise Unauthorized("unauthorized")

    def grant(self, credential: Credential) -> Grant:
        """What it opens now. Raises `Unauthorized`."""
        if isinstance(credential, Grant):
            return credential
        if credential.expires <= self._orchestrator.clock.now():
            raise Unauthorized("the token has expired. Log in again.")
        found = self._of_minted(credential) if isinstance(credential, Minted) else self._of_issued(credential)
        return replace(found, expires=credential.expires)

    def _of_minted(self, minted: Minted) -> Grant:
        if minted.digest == self._instance_digest:
            return _INSTANCE
        config, name = self._orchestrator.config, self._orchestrator.keyring.name_of(minted.digest)
        if name == METRICS.name:
            return _METRICS
        caller = next((each for each in config.callers if each.name == name), None)
        if caller is None:
            raise Unauthorized("unauthorized")
        identity = Identity(via="token", name=caller.name, groups=tuple(caller.groups) or None)
        return Grant(identity.id, _OF_A_CALLER, identity, caller.may)

    def _of_issued(self, issued: Issued) -> Grant:
        issuers = self._orchestrator.config.issuers
        issuer = next((each for each in issuers if (each.url, each.audience) == (issued.url, issued.audience)), None)
        if issuer is None:
            raise Unauthorized("the token is from no Issuer that the Config has")
        name, shown, listed = (
            _claim(issued.claims, path) for path in (issuer.name_claim, issuer.shown_claim, issuer.groups_claim)
        )
        if not _is_a_name(name):
            raise Unauthorized(f"the token has no claim {issuer.name_claim} that says who it is")
        if issuer.name_claim == "email" and issued.claims.get("email_verified") in (False, "false"):
            raise Unauthorized("the token's email is not verified")
        groups = [group for group in issuer.groups if group.name in (listed if isinstance(listed, list) else [listed])]
        may = {scope: united(group.may.get(scope, ()) for group in groups) for scope in SCOPES}
        identity = Identity(
            via=issuer.name,
            name=name,
            shown=shown if _is_a_name(shown) and shown != name else None,
            groups=tuple(group.name for group in groups) or None,
        )
        return Grant(identity.id, _OF_A_CALLER, identity, {scope: names for scope, names in may.items() if names})

    async def issuers(self) -> Issuers:
        if self._issuers is None:  # in a thread, since the import is slow and runs must not wait for it
            module = await trio.to_thread.run_sync(import_module, f"{__package__}.issuers")
            self._issuers = self._issuers or module.Issuers()
        return self._issuers

    def make_link(self, credential: Credential) -> str:
        """A code that can be changed, once and soon, for a session that stands in for this token."""
        digest = credential.digest if isinstance(credential, Minted) else None
        digest = self._instance_digest if credential is _INSTANCE else digest
        if not digest:
            raise BadRequest("an Issuer's token makes no link. Log in on the Console's page.")
        now = self._orchestrator.clock.now()
        self._links = {key: link for key, link in self._links.items() if link.expires > now}
        if sum(link.digest == digest for link in self._links.values()) >= limits.UNUSED_LINKS:
            raise TooMany(f"this token has {limits.UNUSED_LINKS} unused links, which is the limit. Use one, or wait.")
        code = secrets.token_urlsafe(32)
        self._links[digest_of(code)] = Minted(digest, now + limits.LINK_SECONDS)
        return code

    async def use_link(self, code: str) -> str:
        link = self._links.pop(digest_of(code), None)
        if link is None or link.expires <= self._orchestrator.clock.now():
            raise Unauthorized("this link has been used, or is too old. `jr2 console` makes another.")
        self.grant(link)
        return await self._orchestrator.keyring.open_session(link.digest)


def _same(given: str, known: str | None) -> bool:
    return known is not None and hmac.compare_digest(given.encode(), known.encode())


def _claim(claims: dict[str, Any], path: str) -> Any:
    """A claim's own name may have dots, as a URL does."""
    if path in claims:
        return claims[path]
    found: Any = claims
    for part in path.split("."):
        found = found.get(part) if isinstance(found, dict) else None
    return found


def _is_a_name(claim: object) -> bool:
    return isinstance(claim, str) and 0 < len(claim) <= limits.KEY_LENGTH and claim.isprintable()
