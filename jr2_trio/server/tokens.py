"""Who is calling, and whether a route's band lets them in."""

import hmac
from collections.abc import Callable
from dataclasses import dataclass, field

from jr2_trio.wire.errors import Forbidden, Unauthorized

from .routes import Band


@dataclass(frozen=True)
class Tokens:
    """The tokens that a server knows. A band whose token is None opens to nobody."""

    instance: str | None = field(default=None, repr=False)
    publish: str | None = field(default=None, repr=False)
    sandbox_of: Callable[[str], str | None] = lambda token: None
    """The name of the Sandbox that a token was made for."""

    def admit(self, authorization: str, band: Band) -> str | None:
        """Refuse a caller whom the band does not admit. Returns their Sandbox, if they are one."""
        if band is Band.OPEN:
            return None
        scheme, _, token = authorization.partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token or not token.isascii():
            raise Unauthorized("unauthorized")
        sandbox = None
        if _same(token, self.instance):
            admitted, held = band is not Band.PUBLISH, "the Instance token"
        elif _same(token, self.publish):
            admitted, held = band is Band.PUBLISH, "the publish token"
        elif (sandbox := self.sandbox_of(token)) is not None:
            admitted, held = band is Band.AUTHENTICATED, "a Sandbox token"
        else:
            raise Unauthorized("unauthorized")
        if not admitted:
            needed = "the publish token" if band is Band.PUBLISH else "the Instance token"
            raise Forbidden(f"{held} does not open this route; send {needed}")
        return sandbox


def _same(given: str, known: str | None) -> bool:
    return known is not None and hmac.compare_digest(given.encode(), known.encode())
