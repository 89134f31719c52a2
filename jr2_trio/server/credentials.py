"""What a token is, once it has been recognised."""

import math
from dataclasses import dataclass
from typing import Any

from .grants import Grant


@dataclass(frozen=True, slots=True)
class Minted:
    """A Caller's token, by its digest; or a Console session that stands in for a token until it `expires`."""

    digest: str
    expires: float = math.inf


@dataclass(frozen=True, slots=True)
class Issued:
    """The claims of an Issuer's token, whose signature was right."""

    url: str
    audience: str
    claims: dict[str, Any]
    expires: float


Credential = Grant | Minted | Issued
"""One of the server's own `Tokens` is its own Grant, since that never changes."""
