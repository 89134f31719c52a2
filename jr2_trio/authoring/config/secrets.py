"""Named secrets, for Effects and for the Custodian to hold."""

import base64
import binascii
import os
import re
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from jr2_harness.protocol.custodian_settings import CREDENTIAL_HEADERS
from jr2_harness.protocol.egress import bound_host, is_plain_path
from jr2_trio.wire.errors import LoadError

from .section import Section, Variable

SHORTEST = 8
"""A shorter secret could not be scrubbed from output without mangling ordinary text."""

TRUST_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "NPM_CONFIG_CAFILE",
)
_NETWORK_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_DIR", *TRUST_VARIABLES)


def refuse_reserved(name: str) -> str:
    if name.upper().startswith("JR2_") or name.upper() in _NETWORK_VARIABLES:
        raise ValueError(f"jr2 sets {name} itself; use another name, or Config's egress and ca_bundle")
    return name


def _path(path: str) -> str:
    if not is_plain_path(path) or "?" in path:
        raise ValueError('give a path that starts with / and has no .., query or escapes, such as "/v1/"')
    return path


class Secret(Section):
    """A value from the environment. An Effect uses it by name.

    With `hosts`, a Workspace may also list it. Its Agents then see only a Stand-in, which the Custodian swaps
    for the value in `headers` of https requests to those hosts, under `paths`.
    """

    name: str
    """What Effects and Workspaces call it."""
    env: Variable | None = None
    """The variable that holds the value, if it is not `name`."""
    hosts: Sequence[Annotated[str, AfterValidator(bound_host)]] = ()
    """The https hosts, each `host` or `host:port`, to which the Custodian may send it."""
    headers: Sequence[Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$"), AfterValidator(str.lower)]] = Field(
        default=CREDENTIAL_HEADERS, min_length=1
    )
    """The headers in which the Stand-in is swapped."""
    paths: Sequence[Annotated[str, AfterValidator(_path)]] = Field(default=("/",), min_length=1)
    """The paths of those hosts that may be reached, by whole segments."""

    @field_validator("name")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,252}", name):
            raise ValueError("a name has letters, digits, _, - and ., and does not start with a dot")
        return refuse_reserved(name)

    @model_validator(mode="after")
    def _holds_for_hosts(self) -> Self:
        if not self.hosts and self.model_fields_set & {"headers", "paths"}:
            raise ValueError("headers and paths say where a held secret may go, so they need hosts")
        return self

    @property
    def variable(self) -> str:
        return self.env or self.name

    def read(self) -> str:
        """The value, from this process's environment. Raises a `LoadError` that never shows it."""
        value = os.environ.get(self.variable, "").removesuffix("\n")
        if not value:
            problem = "is not set. Add it to .env, or to the environment"
        elif len(value) < SHORTEST:
            problem = f"has under {SHORTEST} characters, too few to be kept out of logs and output"
        elif self.hosts and not fits_a_header(value):
            problem = "goes in a header, so it must be printable ASCII with no space at either end"
        else:
            return value
        raise LoadError(f"Secret {self.name}: the variable {self.variable} {problem}.")


def fits_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable() and value == value.strip()


def secret_in(whose: str, variable: str) -> str:
    """From this process's environment. Raises a `LoadError` that never shows it."""
    value = os.environ.get(variable, "").strip()
    if len(value) < SHORTEST:
        problem = f"has under {SHORTEST} characters" if value else "is not set"
        raise LoadError(f"{whose}: the variable {variable} {problem}. Put the secret in .env.")
    return value


def signing_key_in(whose: str, variable: str) -> bytes:
    """A key as Standard Webhooks writes one. Raises as `secret_in` does."""
    encoded = secret_in(whose, variable).removeprefix("whsec_")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except (binascii.Error, ValueError):
        key = b""
    if len(key) < SHORTEST:
        raise LoadError(f"{whose}: {variable} must hold whsec_ and then the key in base64.")
    return key
