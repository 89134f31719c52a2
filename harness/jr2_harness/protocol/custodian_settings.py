"""What a Custodian is started with, and how the Harness and the code that an Agent runs reach it.

Settings hold no secret. Those are in two files, each read once at the start, so that either may be a pipe.

**The control listener** is for the Harness alone. Every request carries the control secret, which code that
an Agent runs cannot read, as `Authorization: Bearer` or as `x-api-key`. Without it the answer is 403.

    GET  /agents/{iid}/surface           These go to the same path on the Orchestrator, under the Sandbox
    POST /agents/{iid}/events            token, with their query, body and `Idempotency-Key`. The answer
    GET  /agents/{iid}/deliveries/{id}   comes back as it is. If the Orchestrator is away it is 503 (nothing
    POST /agents/{iid}/tools/{name}      was sent) or 502 (it may have been), and the caller asks again.
    POST /fetch                          Goes to `/sandboxes/<this Sandbox>/fetch`.
    *    /models/{provider}/...          Goes to the provider's base URL, under its real key, streaming.

So a model SDK is given `http://localhost/models/<provider>` as its base URL and the control secret as its
key. A provider that is unknown, or has no key, gives 401; one that cannot be reached gives 502. Both have the
body `{error: {type: "jr2_custodian", message}}`.

**The egress listener** is an HTTP proxy for the code that an Agent runs, and needs no secret. It takes
`CONNECT` and absolute `http://` URLs, for the hosts in `egress` and those bound to a held secret. It also
takes a plain `POST /fetch`, for git. From a network namespace it is reached through `forwarder.forward`.

`GET /healthz` is open on both.
"""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

CREDENTIAL_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")


def stand_in(name: str) -> str:
    """What an Agent's environment holds in place of the secret `name`."""
    return f"jr2-held-{name}"


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class ModelRoute(_Strict):
    base_url: str
    """As the provider's SDK would take it. Plain http is allowed, for a model server nearby."""
    key_name: str | None
    """The variable that the user keeps the key in; None for a server that takes no key."""
    key_header: Literal["x-api-key", "authorization"]


class HeldSecret(_Strict):
    name: str
    hosts: tuple[str, ...]
    """Each is `host:port`."""
    headers: tuple[str, ...] = CREDENTIAL_HEADERS
    paths: tuple[str, ...] = ("/",)


class KeyPair(_Strict):
    """Both are PEM."""

    certificate: str
    key: str = Field(repr=False)


class CustodianValues(_Strict):
    """The secrets that a Custodian holds."""

    model_keys: dict[str, str] = Field(default={}, repr=False)
    """By provider."""
    held: dict[str, str] = Field(default={}, repr=False)
    leaves: dict[str, KeyPair] = {}
    """By the name of a bound host."""
    outer_proxy: str | None = Field(default=None, repr=False)
    """The `http://` proxy through which this network is left. Its URL may hold a password."""
    no_proxy: str = ""


class CustodianSettings(_Strict):
    control: str
    """The control listener's address."""
    control_secret_sha256: str
    orchestrator: str
    """The address that serves the Agent routes."""
    token_file: Path
    """Holds the Sandbox token."""
    values: Path
    """Holds `CustodianValues`, as JSON."""
    sandbox: str | None = None
    """None beside the Instance's own Harness, which fetches nothing."""
    models: dict[str, ModelRoute] = {}

    proxy: str | None = None
    """The egress listener's address; None for no egress at all."""
    egress: tuple[str, ...] = ()
    """Each is `host`, `*.domain`, or either with `:port`."""
    narrowed: tuple[str, ...] | None = None
    """The Workspace's own list, if it has one. A host must then be in both."""
    held: tuple[HeldSecret, ...] = ()
    roots: str = ""
    """PEM certificates to trust upstream, beside the system's."""
    health: str | None = None
    """One more listener, for `GET /healthz` alone."""
