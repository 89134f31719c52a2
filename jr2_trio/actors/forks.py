"""What a fork remembers of its original, for its actors to read."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from jr2_trio.wire.callers import Identity

_SUFFIX = re.compile(r"-fork-[0-9a-f]{8}$")
_LONGEST_STEM = 180
FAULT_NOTES = "faulted/"


class Lineage(NamedTuple):
    """Where a fork came from, and what it does differently for as long as it lives."""

    run: str
    step: int
    suffix: str
    """What ends the names of its branches. It is empty if it keeps those of a run that was no fork."""
    models: Mapping[str, str] = {}
    """By the Agent's path and name, or the end of that. The key "" is for every Agent."""
    keys: Mapping[int, str] = {}
    """The original's idempotency key, for each Effect that was in flight and is called again."""
    turns: Mapping[int, str | None] = {}
    """Each Turn that was open, with the conversation that it goes on in, or None if it starts over."""
    starters: tuple[Identity, ...] = ()
    """Who started the runs that it comes from. A Gate that refuses its starter refuses them too."""

    def branch_for(self, branch: str) -> str:
        stem = stem_of(branch)
        return stem.encode()[:_LONGEST_STEM].decode(errors="ignore") + self.suffix if self.suffix else stem

    def model_for(self, path: tuple[str, ...], agent: str) -> str | None:
        named = (model for name, model in reversed([*self.models.items()]) if is_named(path, agent, name))
        return next(named, None)


class Inheritance(NamedTuple):
    """A Workspace that a fork's Machines are in, and that has yet to be made. All else in it waits for its Lease."""

    path: tuple[str, ...]
    lease: int
    """The serial of that invocation."""
    state: str
    """The wrapper's, which says how much is to be made."""


def suffix_of(run_id: str) -> str:
    return f"-fork-{run_id[:8]}"


def stem_of(branch: str) -> str:
    return _SUFFIX.sub("", branch)


def is_named(path: tuple[str, ...], agent: str, name: str) -> bool:
    return not name or f"/{'/'.join(path) or 'root'}/{agent}".endswith(f"/{name}")


def conversation_name(iid: str) -> str:
    """Without the run's id, so that it is the same in a fork."""
    return iid.partition("/")[2]


def fault_note(turn: int) -> str:
    """The key of the note that a Turn has faulted. A fork has the note, though not the Turn's row."""
    return f"{FAULT_NOTES}{turn}"


def moved_notice(branch: str) -> dict[str, Any]:
    return {"kind": "forked", "branch": branch}
