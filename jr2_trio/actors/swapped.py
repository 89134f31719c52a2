"""Runs the function that a test put in an Effect's place."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import JsonValue

from .host import Defect, Host
from .kinds import actor_module


async def run(host: Host, slot: Any, fake: Callable[..., Any]) -> JsonValue:
    """An `@effect`'s stand-in has its signature and keeps its options. Any other's gives an outcome."""
    fake = getattr(fake, "function", fake)
    if (swapped := slot.calling(fake)) is not None:
        return await actor_module(slot.kind).run(host, swapped)
    if host.resumed and not slot.idempotent:
        return {"outcome": "unknown", "reason": "the Orchestrator stopped while it was being called"}
    host.show("effect", {"slot": slot.name, "effect": host.id, "stage": "started", "text": slot.name})
    outcome = fake(host.input) if inspect.signature(fake).parameters else fake()
    if inspect.isawaitable(outcome):
        outcome = await outcome
    if not hasattr(outcome, "wire"):
        raise Defect(f"the stand-in for {slot.name} must return one of jr2_trio.outcomes; got {outcome!r}.")
    saved: JsonValue = outcome.wire()
    return saved
