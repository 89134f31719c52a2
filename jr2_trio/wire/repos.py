"""Repos, as their caches report them."""

from typing import Literal, TypeAlias

from .base import Instant, Maybe, Wire


class RepoNodeState(Wire):
    """One node's cache of a Repo. `last_error` is git's own words."""

    node: str
    present: bool
    synced: bool
    attempted: Maybe[Literal["Probe", "Clone", "Fetch"]] = None
    last_attempt: Maybe[Instant] = None
    last_fetched: Maybe[Instant] = None
    last_error: Maybe[str] = None


class RepoStatus(Wire):
    """One Repo. It is `bound` if a Workflow names it, and is then never evicted."""

    key: str
    url: str
    identity: Maybe[str] = None
    bound: bool
    last_attached: Maybe[Instant] = None
    nodes: list[RepoNodeState]


class Repos(Wire):
    """Every Repo. Without a data plane there are no Sandboxes, and so no Repos."""

    data_plane: bool
    repos: list[RepoStatus]


class Fetched(Wire):
    """The cache fetched from the remote at this time."""

    fetched: Instant


class Stale(Wire):
    """Why the cache could not fetch, and how old its objects are; null if it never fetched."""

    stale: str
    as_of: Instant | None


FetchAnswer: TypeAlias = Fetched | Stale
