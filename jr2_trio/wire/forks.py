"""Forks: new runs that start from a checkpoint of another."""

from typing import Literal

from pydantic import ConfigDict, Field, StrictBool, StrictInt

from .base import Instant, Json, Maybe, Wire


class Fork(Wire):
    """Where to fork a run, and what to change. With no `at`, it is the last checkpoint that can be forked.

    `say` is a note for an Agent, and `model` replaces every Agent's. `agent` names the one that they are for.
    `context` sets fields of the context of the Machine at the path `machine`, by default the outermost that is no
    wrapper. `upgrade` takes the current code. `retell` lets an Agent's program start a new session from a written
    account of the old. `sameBranch` keeps the original's branches. `acknowledge` must name each of the `effects` that a
    `dryRun` lists.
    """

    model_config = ConfigDict(extra="forbid")

    at: StrictInt | None = Field(default=None, ge=1, lt=2**62)
    say: str | None = None
    model: str | None = Field(default=None, max_length=256)
    agent: str | None = Field(default=None, max_length=1024)
    context: dict[str, Json] = Field(default_factory=dict)
    machine: str | None = Field(default=None, max_length=1024)
    upgrade: StrictBool = False
    retell: StrictBool = False
    same_branch: StrictBool = False
    acknowledge: list[str] = Field(default_factory=list)
    dry_run: StrictBool = False


class ForkLink(Wire):
    """The run at the other end of a fork, and the step of the original at which they part."""

    run: str
    step: int


class RepeatableEffect(Wire):
    """An Effect that the original began, or had in flight, after the checkpoint. `outcome` is that of the last time."""

    slot: str
    kind: str
    times: int
    last_at: Instant
    outcome: Maybe[str] = None


class ForkReport(Wire):
    """The fork that was made; with no `runId`, the one that would be. `existing` says that its key had made it.

    The fork may run its `effects` again. Those in `unknown` were in flight, and the fork takes that as their outcome.
    `changes` has a line for each other way in which it differs from the original at that step.
    """

    run_id: Maybe[str] = None
    existing: Maybe[Literal[True]] = None
    queued: Maybe[Literal[True]] = None
    forked_from: ForkLink
    effects: list[RepeatableEffect] = Field(default_factory=list)
    unknown: list[str] = Field(default_factory=list)
    branches: list[str] = Field(default_factory=list)
    changes: list[str] = Field(default_factory=list)
