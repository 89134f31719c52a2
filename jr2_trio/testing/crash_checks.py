"""What `crash_everywhere` sees from outside the Orchestrator, and holds against it."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple
from unittest.mock import patch

import trio
import trio.testing

from jr2_trio.analysis.effect_secrets import effects_of
from jr2_trio.authoring.effects.function import Function
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.runtime.host import ActorHost
from jr2_trio.runtime.orchestrator import Orchestrator
from jr2_trio.wire.errors import NotFound
from jr2_trio.wire.runs import RunFilter, TaskNode


class _Call(NamedTuple):
    run_id: str
    id: str
    slot: str
    idempotent: bool


INVOCATION: ContextVar[ActorHost] = ContextVar("jr2_crash_invocation")
"""Set in the task of each Effect, from where it reaches its thread too."""


class Witness:
    """It outlives the crash. `started`, `last_sent` and `cancelled` are what was acknowledged."""

    def __init__(
        self, workflows: Mapping[str, Machine[Any, Any, Any]], stand_ins: Mapping[Any, Callable[..., Any]]
    ) -> None:
        self._slots = effects_of(map(compiled, workflows.values()))
        self._stand_ins = stand_ins
        self._calls: list[_Call] = []
        self._losses: list[str] = []
        self.started: set[str] = set()
        self.last_sent: dict[str, tuple[str, str]] = {}
        self.cancelled: set[str] = set()

    @contextmanager
    def counting(self) -> Iterator[dict[Any, Callable[..., Any]]]:
        """Count calls at the functions themselves, so that no count rests on the ledger. Gives the stand-ins."""
        with ExitStack() as patches:
            for slot in self._slots:
                if isinstance(slot, Function):
                    patches.enter_context(patch.object(slot, "function", self._counted(slot.function)))
            yield {slot: self._counted(getattr(fake, "function", fake)) for slot, fake in self._stand_ins.items()}

    def _counted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            effect = INVOCATION.get()
            idempotent = getattr(effect.slot, "idempotent", False)
            self._calls.append(_Call(effect.run_id, effect.id, effect.slot.name, idempotent))
            return function(*arguments)

        async def call_async(*arguments: object) -> Any:
            return await call(*arguments)

        return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)

    def calls_by_slot(self) -> Counter[str]:
        return Counter(call.slot for call in self._calls)

    async def note_losses(self, orchestrator: Orchestrator) -> None:
        """Called as each Orchestrator opens, before a repeated request could mend a loss."""
        for run_id in self.started | {call.run_id for call in self._calls}:
            stored = None
            with suppress(NotFound):
                stored = await orchestrator.stored(run_id)
            key, event = self.last_sent.get(run_id, (None, None))
            if stored is None and run_id in self.started:
                self._losses.append(f"the start of run {run_id} was acknowledged, and lost")
            elif stored is None:
                self._losses.append(f"run {run_id} called an Effect and was then lost, so a new start calls it twice")
            elif key is not None and f"sends/gate/{key}" not in stored.memos:
                self._losses.append(f"run {run_id} acknowledged {event}, and lost it")
            elif run_id in self.cancelled and stored.row.status == "active":
                self._losses.append(f"run {run_id} acknowledged a cancel, and lost it")

    async def faults(self, orchestrator: Orchestrator) -> list[str]:
        await trio.testing.wait_all_tasks_blocked()
        runs = await orchestrator.runs(RunFilter(status=None))
        dispatches = Counter((by.slot, by.effect) for run in runs if (by := run.dispatched_by))
        return [
            *self._losses,
            *(
                f"{call.slot} is not idempotent, and ran {count} times for one entry to its state"
                for call, count in Counter(self._calls).items()
                if count > 1 and not call.idempotent
            ),
            *(f"{slot} started {count} runs for one entry" for (slot, _), count in dispatches.items() if count > 1),
            *[
                f"run {run.run_id} of {run.workflow} is in {run.value}, waiting on nothing"
                for run in runs
                if run.status == "active" and await _waits_on_nothing(orchestrator, run.run_id)
            ],
        ]

    async def places(self, orchestrator: Orchestrator) -> str:
        runs = await orchestrator.runs(RunFilter(status=None))
        return "; ".join(f"{run.workflow} is {run.status} in {run.value}" for run in runs) or "no run has started"


async def _waits_on_nothing(orchestrator: Orchestrator, run_id: str) -> bool:
    run = await orchestrator.status(run_id)
    if run.status != "active" or run.queued or run.gates:
        return False
    if run.reason is not None:  # it could not be restored
        return True
    with suppress(NotFound):
        return not _has_work(await orchestrator.tree(run_id)) and (await orchestrator.status(run_id)) == run
    return False


def _has_work(task: TaskNode) -> bool:
    return task.waits_on != "events" or any(map(_has_work, task.children))
