"""What a credential opens."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from jr2_trio.wire.callers import SCOPES, Identity, Scope, WorkflowNames, covers

from .routes import Band


@dataclass(frozen=True, slots=True)
class Grant:
    holder: str
    """For a refusal, such as `the publish token`."""
    bands: frozenset[Band] = frozenset()
    """Those that it opens whole. Its scopes open others, for some Workflows."""
    identity: Identity | None = None
    may: Mapping[Scope, WorkflowNames] = field(default_factory=dict)
    sandbox: str | None = None
    expires: float = math.inf
    """A wall time."""

    def allows(self, workflow: str, *scopes: Scope) -> bool:
        """Whether one of these scopes covers the Workflow. With none named, whether any does."""
        return any(covers(self.may.get(scope, ()), workflow) for scope in scopes or SCOPES)

    def within(self, *scopes: Scope) -> WorkflowNames:
        return united(self.may.get(scope, ()) for scope in scopes or SCOPES)

    @property
    def known(self) -> WorkflowNames:
        """The Workflows that an open route, or an error, may name."""
        return "all" if self is ANYBODY else self.within()

    def knows_of(self, workflow: str) -> bool:
        return covers(self.known, workflow)

    @property
    def sees_dispatches(self) -> bool:
        """A link to another run tells of that run's Workflow, which may be any."""
        return self is ANYBODY or self.may.get("read") == "all"


ANYBODY = Grant("nobody")
"""On a route that needs no token."""


def united(each: Iterable[WorkflowNames]) -> WorkflowNames:
    lists = list(each)
    return "all" if "all" in lists else sorted({name for names in lists for name in names})
