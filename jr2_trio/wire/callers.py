"""Who is calling, what they may do, and the record of what they did."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypeAlias, get_args

from pydantic import AfterValidator, Field

from . import limits
from .base import Instant, Json, Maybe, Wire

Scope: TypeAlias = Literal["start", "read", "answer", "cancel", "steer"]
SCOPES: tuple[Scope, ...] = get_args(Scope)

WorkflowNames: TypeAlias = Literal["all"] | Sequence[str]
EVERY_SCOPE: Mapping[Scope, WorkflowNames] = dict.fromkeys(SCOPES, "all")


def covers(names: WorkflowNames, workflow: str) -> bool:
    """A wrapper's name covers its named Charts."""
    return names == "all" or workflow in names or workflow.partition("/")[0] in names


def caller_id(name: str) -> str:
    """A bare name is that of a Caller with a token."""
    return name if "/" in name else f"token/{name}"


CallerId: TypeAlias = Annotated[str, AfterValidator(caller_id)]


class Identity(Wire):
    """Who did something. `via` is `token`, `hook`, `schedule`, `jr2` or an Issuer's name.

    `shown` is for people to read, and decides nothing. `groups` has only those that the Config names.
    """

    via: str
    name: str
    shown: Maybe[str] = None
    groups: Maybe[tuple[str, ...]] = None

    @property
    def id(self) -> str:
        """Such as `token/ci`. No two Callers share one."""
        return f"{self.via}/{self.name}"

    def __str__(self) -> str:
        return f"{self.shown} ({self.id})" if self.shown else self.id


INSTANCE = Identity(via="token", name="instance")
"""The Instance token, and a program that embeds jr2."""
PUBLISHER = Identity(via="token", name="publish")
METRICS = Identity(via="token", name="metrics")
SERVE = Identity(via="jr2", name="serve")
"""`jr2 serve`, when it publishes its own folder."""
DISPATCH = Identity(via="jr2", name="dispatch")
"""A Dispatch, in a run whose own starter was never recorded."""


def why_not_answer(caller: Identity, *, by: Sequence[str] | None, starter: Identity | None) -> str | None:
    """Why a narrowed Gate refuses this Caller. `starter` is given if the Gate refuses whoever started the run."""
    if caller.id == INSTANCE.id:
        return None
    groups = caller.groups or ()
    if by and not any(caller_id(name) == caller.id or name in groups for name in by):
        return f"it takes answers only from {', '.join(by)}"
    if starter is not None and starter.id == caller.id:
        return "it takes no answer from whoever started the run"
    return None


class WhoAmI(Identity):
    """A Caller, and for each of its scopes `all` or the Workflows that it covers."""

    may: dict[Scope, Literal["all"] | list[str]]
    expires_at: Maybe[Instant] = None

    @classmethod
    def of(cls, identity: Identity, may: Mapping[Scope, WorkflowNames], expires_at: Instant | None = None) -> "WhoAmI":
        return cls.model_validate({**dict(identity), "may": may, "expires_at": expires_at})


class CallerListing(Wire):
    """A Caller, and when its token was made if it has one. One that the Config lacks opens nothing."""

    name: str
    declared: bool
    minted_at: Maybe[Instant] = None


class MintedToken(Wire):
    """A token. This is the only time that it is shown."""

    token: str = Field(repr=False)


class Answer(Wire):
    """An event that a Gate took."""

    gate: str
    opening: int
    type: str
    at: Instant
    answered_by: Identity


Act: TypeAlias = Literal[
    "start",
    "fork",
    "answer",
    "steer",
    "cancel",
    "resume",
    "publish",
    "put-chart",
    "delete-chart",
    "mint",
    "rotate",
    "revoke",
]


class AuditEntry(Wire):
    """One thing that a Caller did. `detail` names what it was done to, and holds no input or payload."""

    number: int
    at: Instant
    action: Act
    caller: Identity
    workflow: Maybe[str] = None
    run_id: Maybe[str] = None
    detail: Maybe[dict[str, Json]] = None


class AuditFilter(Wire):
    """Which entries to list. `run` is the start of an id, and `after` the `number` of the last entry read."""

    run: str | None = None
    workflow: str | None = None
    caller: CallerId | None = None
    action: Act | None = None
    since: Instant | None = None
    after: int = Field(default=0, ge=0, lt=2**63)
    limit: int = Field(default=limits.AUDIT_PER_PAGE, ge=1, le=limits.AUDIT_PER_PAGE)
