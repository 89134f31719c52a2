"""`crash_everywhere`: one scenario, rerun with a crash at each point where a crash could matter."""

import tempfile
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import trio

from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.embed import open_embedded
from jr2_trio.handles import Jr2

from .crash_checks import Witness
from .crash_lives import Lives

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Trial(Generic[T]):
    """One pass through the scenario."""

    point: str | None
    """Where the Orchestrator crashed, such as `after-call:charge#1`; None for the pass with no crash."""
    value: T
    """What the scenario returned."""
    calls: Counter[str]
    """How often each `@effect` or stand-in was called, by slot name."""


async def crash_everywhere(
    machine: Machine[Any, Any, Any] | Mapping[str, Machine[Any, Any, Any]],
    scenario: Callable[[Jr2], Awaitable[T]],
    check: Callable[[Trial[T]], object] | None = None,
    *,
    only: str | None = None,
    patience: float = 30,
    effects: Mapping[Any, Callable[..., Any]] | None = None,
    **options: Any,
) -> list[Trial[T]]:
    """Run `scenario(jr2)` on a new store: first undisturbed, then with one crash before or after each save and call.

    The Orchestrator restarts at once, and the scenario's requests and waits carry over. Each `Trial` goes to
    `check`. It is an `AssertionError` if an Effect that is not idempotent ran twice, something acknowledged
    was lost, a run was left waiting on nothing, or a pass took over `patience` real seconds. Every failure
    names its point, which `only=` replays. Other keywords are those of `open_orchestrator`.
    """
    workflows = dict(machine) if isinstance(machine, Mapping) else {machine.id: machine}
    trials: list[Trial[T]] = []

    async def run_trial(point: str | None) -> list[str]:
        witness = Witness(workflows, effects or {})
        with (
            tempfile.TemporaryDirectory(prefix="jr2-crash-", ignore_cleanup_errors=True) as folder,
            witness.counting() as stand_ins,
        ):
            opener = partial(open_embedded, workflows, store=Path(folder, "runs.db"), effects=stand_ins, **options)
            lives = Lives(opener, witness, point)
            try:
                value = await _one_pass(lives, witness, scenario, patience)
                # Where tasks run in another order, a point of the first pass may not come up.
                if point is None or point in lives.points:
                    trials.append(Trial(point, value, witness.calls_by_slot()))
                    if check is not None:
                        check(trials[-1])
            except BaseException as error:
                error.add_note(_where(point))
                raise
        return lives.points

    if only is None:
        for point in await run_trial(None):
            await run_trial(point)
    elif only not in (points := await run_trial(only)):
        raise ValueError(f"the scenario has no point {only!r}. It has: {', '.join(points)}")
    return trials


def _where(point: str | None) -> str:
    if point is None:
        return "This was the first pass, with no crash."
    return f'The crash was at {point}. Replay it with crash_everywhere(..., only="{point}").'


async def _one_pass(lives: Lives, witness: Witness, scenario: Callable[[Jr2], Awaitable[T]], patience: float) -> T:
    values: list[T] = []
    failure: BaseException | None = None
    try:
        async with trio.open_nursery() as nursery:
            await nursery.start(lives.live)
            with _real_deadline(patience) as deadline:
                try:
                    values.append(await scenario(Jr2(lives, may_return=True)))
                except Exception as error:
                    failure = error
            faults = await lives.ask(witness.faults)
            if deadline.cancelled_caught:
                faults.append(f"the scenario was still waiting after {patience:g} s: {await lives.ask(witness.places)}")
            if faults:  # These would be the cause of the scenario's own failure, so they go before it.
                failure = AssertionError("\n".join(faults))
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        failure = group.exceptions[0] if len(group.exceptions) == 1 else group
    if failure is not None:
        raise failure
    return values[0]


@contextmanager
def _real_deadline(seconds: float) -> Iterator[trio.CancelScope]:
    """A virtual clock would leap to a deadline of Trio's own."""
    with trio.CancelScope() as scope:
        timer = threading.Timer(seconds, trio.lowlevel.current_trio_token().run_sync_soon, [scope.cancel])
        timer.start()
        try:
            yield scope
        finally:
            timer.cancel()
