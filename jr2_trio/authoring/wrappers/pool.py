"""`pool`: one worker Machine for each item of a list or a Source, at most `cap` at once.

The pool is an ordinary Machine. Its context is read only when it hands out an item or a worker ends, never
for a worker's own steps. A standing pool keeps no results, so its context does not grow. One that ends holds its
waiting items and older results in pages of JSON text, which are far cheaper to save than as many objects.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Literal, NotRequired

from pydantic import BaseModel, JsonValue
from typing_extensions import TypedDict, TypeVar

from jr2_trio.authoring.durations import Duration, seconds
from jr2_trio.authoring.effects.function import Function
from jr2_trio.authoring.machines.actions import child_id_problem, current_child, spawn
from jr2_trio.authoring.machines.arguments import event_class, synchronous
from jr2_trio.authoring.machines.drafts import InvokeDraft
from jr2_trio.authoring.machines.events import Event
from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.authoring.machines.states import State
from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.values import as_json, parsed
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.signals import Failure, Fault
from jr2_trio.wire import limits

InputT = TypeVar("InputT", default=Any)
ItemT = TypeVar("ItemT", default=Any)
OutputT = TypeVar("OutputT", default=Any)

FINISHED_KEPT = 100
_PAGE = 100
_LONGEST_PAUSE = 60


class Source:
    """Where a pool gets its items. `next` is an idempotent `@effect` that takes a `Source.Poll`.

    The poll has `active` (the running ids), `finished` (the last 100 to end) and `input` (the pool's, as JSON). What
    the pool does depends on the answer:

    - An item: it starts that worker and asks again, unless it is now `saturated`. An item that is running counts as
      none, and one that has finished runs again.
    - None, while workers run or with `on_drained="wait"`: it is `parked` until a worker ends, `poll_every` passes, or
      the event `wake` is sent to its Gate `source`.
    - None, with no workers: it ends `drained`.
    - `Source.Answer(open=3)`, with no workers: it ends `deadlocked`, since items exist and none can start. An `Answer`
      may carry an `item` too; subclass it to give that a type.
    - An exception or a timeout: it is `retrying`, for 1 second and then twice as long each time, up to 60. `poll_error`
      in its context says why.

    A poll in flight is never cancelled. If a worker ends or `wake` arrives meanwhile, an empty answer is not believed,
    and the pool asks again.
    """

    class Poll(BaseModel):
        """The ids of the running items, those of the last 100 to end, and the pool's input."""

        active: list[str]
        finished: list[str]
        input: Any

    class Answer(BaseModel):
        """`open` counts the items that exist but cannot start yet."""

        item: Any = None
        open: int = 0

    def __init__(
        self, next: Function[Any], *, poll_every: Duration | None = None, wake: type[Event] | None = None
    ) -> None:
        if not isinstance(next, Function) or not next.idempotent:
            raise refusal(
                "Source: a poll is repeated after a failure or a restart, so it takes a function with "
                f"@effect(idempotent=True); got {next!r}."
            )
        try:
            self.poll_every = None if poll_every is None else seconds(poll_every)
        except ValueError as error:
            raise refusal(f"Source: poll_every: {error}") from None
        if self.poll_every == 0:
            raise refusal("Source: poll_every must be more than 0.")
        self.next = next
        self.wake = None if wake is None else event_class(wake, "Source: wake")


class WorkerFailure(TypedDict):
    reason: str
    detail: NotRequired[JsonValue]


class PoolOutput(BaseModel, Generic[OutputT]):
    """By item id, the output of each worker that was done, and the Failure of each other one."""

    status: Literal["drained", "deadlocked"]
    items: dict[str, OutputT]
    failures: dict[str, WorkerFailure]


class PoolContext(BaseModel):
    cap: int
    input: Any = None
    pending: list[Any] = []
    """The `[id, input]` of the listed items that start next, last first."""
    pending_pages: list[str] = []
    active: list[str] = []
    finished: list[str] = []
    started: int = 0
    failed: int = 0
    items: dict[str, Any] = {}
    item_pages: list[str] = []
    failures: dict[str, Any] = {}
    open: int = 0
    stale: bool = False
    """Something has changed since the poll in flight was sent."""
    failed_polls: int = 0
    poll_error: str | None = None

    def output(self) -> dict[str, Any]:
        status = "deadlocked" if self.open else "drained"
        pages = [*map(json.loads, self.item_pages), self.items]
        items = {id: output for page in pages for id, output in page.items() if id not in self.failures}
        return {"status": status, "items": items, "failures": self.failures}


def pool(
    worker: Machine[Any, Any, OutputT],
    *,
    source: Source | None = None,
    items: Callable[[InputT], Iterable[ItemT]] | None = None,
    item_id: Callable[[ItemT], str | int] | None = None,
    item_input: Callable[[ItemT, InputT], object] | None = None,
    input: type[InputT] | None = None,
    cap: Callable[[InputT], int] | int = 1,
    on_drained: Literal["final", "wait"] = "final",
    failures: Literal["fail", "report"] = "fail",
    defects: Literal["fail", "report"] = "fail",
    id: str = "pool",
) -> Machine[PoolContext, InputT, PoolOutput[OutputT]]:
    """A Machine that runs `worker` for each item, a few at a time. Its output is a `PoolOutput`.

    - `items` or `source`: a function of the input that gives a list, or a `Source`.
    - `input`: the pool's own input model.
    - `item_id`: a function of the item that gives the worker's id. By default a whole number, or one line of up to 256
      characters, is its own id, and other items are counted from 0.
    - `item_input`: a function of the item and the input that gives the worker's input. By default that is the item.
    - `cap`: how many workers run at once, as a number or a function of the input.
    - `failures`: a worker's Failure stops no other. With `"fail"` the pool then ends with a Failure, such as `2 of 5
      items failed`, whose detail is its output. With `"report"` it ends `done`.
    - `defects`: with `"fail"` a worker's defect is the pool's. With `"report"` it counts as that item's Failure.
    - `on_drained`: `"wait"` makes a standing pool, which never ends. It keeps no outputs and only the last 100
      failures, so it does not grow.
    """
    return Pool(worker, source, items, item_id, item_input, input, cap, on_drained, failures, defects, id).machine()


@dataclass(frozen=True)
class Pool:
    """The options of one `pool()`, and the Machine that they make."""

    parts: ClassVar[tuple[str, ...]] = ()

    inner: Machine[Any, Any, Any]
    source: Source | None
    items: Callable[[Any], Iterable[Any]] | None
    item_id: Callable[[Any], str | int] | None
    item_input: Callable[[Any, Any], object] | None
    input: type[Any] | None
    cap: Callable[[Any], int] | int
    on_drained: str
    failures: str
    defects: str
    id: str

    def __post_init__(self) -> None:
        if not isinstance(self.inner, Machine):
            raise refusal(f"pool() takes the worker's Machine; got {self.inner!r}.")
        if (self.source is None) == (self.items is None):
            raise refusal("pool() takes either source=Source(...) or items=lambda input: [...].")
        if not isinstance(self.source, Source | None):
            raise refusal(f"pool: source takes Source(...); got {self.source!r}.")
        for option in ("items", "item_id", "item_input"):
            if (function := getattr(self, option)) is not None:
                synchronous(function, f"pool: {option}")
        if not callable(self.cap) and (problem := _cap_problem(self.cap)):
            raise refusal(f"pool: {problem}")
        if self.on_drained not in ("final", "wait"):
            raise refusal(f'pool: on_drained is "final" or "wait"; got {self.on_drained!r}.')
        for option in ("failures", "defects"):
            if getattr(self, option) not in ("fail", "report"):
                raise refusal(f'pool: {option} is "fail" or "report"; got {getattr(self, option)!r}.')
        if self.on_drained == "wait" and not (self.source and (self.source.poll_every or self.source.wake)):
            raise refusal('pool: on_drained="wait" needs a Source with poll_every= or wake=, to find more work.')

    def rebuilt(self, inner: Machine[Any, Any, Any]) -> Machine[Any, Any, Any]:
        return replace(self, inner=inner).machine()

    def machine(self) -> Machine[PoolContext, Any, Any]:
        output: Any = PoolOutput.__class_getitem__(self.inner.output_model or Any)
        machine = Machine(self.id, context=PoolContext, input=self.input, output=output, init=self._begin)
        machine.wrapper = self
        choosing, saturated, parked = map(machine.state, ("choosing", "saturated", "parked"))
        if self.source is None:
            choosing.on_entry(self._start_pending)
            choosing.always(to=saturated, when=is_full)
            choosing.always(to=parked, when=has_workers)
            choosing.always(to=self._ending(machine))
            self._route_workers(machine, choosing)
        else:
            self._discover(machine, self.source, choosing, saturated, parked)
        return machine

    def _discover(
        self,
        machine: Machine[PoolContext, Any, Any],
        source: Source,
        choosing: State[PoolContext],
        saturated: State[PoolContext],
        parked: State[PoolContext],
    ) -> None:
        discovering, retrying = machine.state("discovering"), machine.state("retrying")
        choosing.always(to=saturated, when=is_full)
        choosing.always(to=discovering)

        # A poll is never cancelled, since it may claim an item. What happens meanwhile makes it stale.
        choosing.on_entry(lambda pool: setattr(pool, "stale", False))
        poll = discovering.invoke(source.next, input=_poll)
        poll.on_ok(to=choosing, when=self._is_new_item, do=(_take_answer, self._start_found))
        poll.on_ok(to=choosing, when=is_stale, do=_take_answer)
        if self.on_drained == "wait":
            poll.on_ok(to=parked, do=_take_answer)
        else:
            poll.on_ok(to=parked, when=has_workers, do=_take_answer)
            poll.on_ok(to=self._ending(machine), do=_take_answer)
        poll.on_outcome(to=retrying, do=_note_failed_poll)
        retrying.after(lambda pool: min(2 ** min(pool.failed_polls - 1, 10), _LONGEST_PAUSE), to=choosing)

        for idle in (saturated, parked):
            idle.always(to=choosing, when=is_stale)
        if source.poll_every is not None:
            parked.after(source.poll_every, to=choosing)
        if source.wake is not None:
            machine._run(InvokeDraft(InvokeKind.GATE, "gate", id="source"))
            machine.on(source.wake).keep(lambda pool: pool.stale, lambda wake: True)
        self._route_workers(machine, None)

    def _ending(self, machine: Machine[PoolContext, Any, Any]) -> State[PoolContext]:
        ending = machine.state("ending")
        if self.failures == "fail":
            failed = machine.failure("failed", reason=_count_failures, detail=PoolContext.output)
            ending.always(to=failed, when=has_failures)
        if self.source is not None:
            ending.always(to=machine.final("deadlocked", output=PoolContext.output), when=has_open_items)
        ending.always(to=machine.final("drained", output=PoolContext.output))
        return ending

    def _route_workers(self, machine: Machine[PoolContext, Any, Any], to: State[PoolContext] | None) -> None:
        workers = machine.spawns(self.inner, name="worker")
        workers.on_ok(to=to, do=self._note_output)
        (workers.on_error if self.defects == "report" else workers.on_failure)(to=to, do=self._note_failure)

    # Items

    def _begin(self, input: Any) -> PoolContext:
        cap = self.cap(input) if callable(self.cap) else self.cap
        if problem := _cap_problem(cap):
            raise ValueError(problem)
        if self.items is None:
            return PoolContext(cap=cap, input=as_json(input))
        pending: dict[str, Any] = {}
        for position, item in enumerate(self.items(input)):
            id = self._id_of(item, position)
            if id in pending:
                raise ValueError(f'two items have the id "{id}". Give item_id= one that tells them apart.')
            pending[id] = self.item_input(item, input) if self.item_input else item
        listed = as_json([*reversed(pending.items())])
        pages = [json.dumps(listed[first : first + _PAGE]) for first in range(0, len(listed), _PAGE)]
        return PoolContext(cap=cap, pending_pages=pages)

    def _id_of(self, item: Any, position: int) -> str:
        if self.item_id is None:
            return str(item if isinstance(item, int) or not child_id_problem(item) else position)
        id = self.item_id(item)
        if not isinstance(id, str | int):
            raise TypeError(f"item_id must return text or a whole number; it returned {type(id).__name__}.")
        if problem := child_id_problem(str(id)):
            raise ValueError(f"item_id: {problem}")
        return str(id)

    def _is_new_item(self, pool: PoolContext, found: object) -> bool:
        item = _answer(found).item
        return item is not None and self._id_of(item, pool.started) not in pool.active

    def _start_found(self, pool: PoolContext, found: object) -> None:
        item = input = _answer(found).item
        if self.item_input is not None:
            input = self.item_input(item, parsed(self.input, pool.input) if self.input else pool.input)
        self._start(pool, self._id_of(item, pool.started), input)

    def _start_pending(self, pool: PoolContext) -> None:
        while (pool.pending or pool.pending_pages) and not is_full(pool):
            pool.pending = pool.pending or json.loads(pool.pending_pages.pop())
            self._start(pool, *pool.pending.pop())

    def _start(self, pool: PoolContext, id: str, input: object) -> None:
        pool.active.append(spawn(self.inner, id=id, input=input))
        pool.started += 1

    def _note_output(self, pool: PoolContext, output: object) -> None:
        id = _note_end(pool)
        if self.on_drained == "final":
            pool.items[id] = as_json(output)
        if len(pool.items) >= _PAGE:
            pool.item_pages.append(json.dumps(pool.items))
            pool.items = {}

    def _note_failure(self, pool: PoolContext, error: Failure | Fault) -> None:
        id = _note_end(pool)
        pool.failures[id] = error.as_output() if isinstance(error, Failure) else {"reason": str(error)}
        pool.failed += 1
        if self.on_drained == "wait" and len(pool.failures) > FINISHED_KEPT:
            del pool.failures[next(iter(pool.failures))]


# Guards, whose names show in diagrams.


def is_full(pool: PoolContext) -> bool:
    return len(pool.active) >= pool.cap


def is_stale(pool: PoolContext, found: object = None) -> bool:
    return pool.stale


def has_workers(pool: PoolContext, found: object = None) -> bool:
    return bool(pool.active)


def has_failures(pool: PoolContext) -> bool:
    return bool(pool.failures)


def has_open_items(pool: PoolContext) -> bool:
    return pool.open > 0


def _cap_problem(cap: object) -> str | None:
    if type(cap) is int and 1 <= cap <= limits.CHILDREN:
        return None
    return f"cap is a whole number from 1 to {limits.CHILDREN}; got {cap!r}."


def _poll(pool: PoolContext) -> dict[str, Any]:
    return {"active": pool.active, "finished": pool.finished, "input": pool.input}


def _answer(found: object) -> Source.Answer:
    if isinstance(found, dict) and found.keys() == {"item", "open"}:
        return Source.Answer(**found)
    return found if isinstance(found, Source.Answer) else Source.Answer(item=found)


def _take_answer(pool: PoolContext, found: object) -> None:
    pool.open, pool.failed_polls, pool.poll_error = max(_answer(found).open, 0), 0, None


def _note_failed_poll(pool: PoolContext, outcome: object) -> None:
    pool.failed_polls += 1
    pool.poll_error = str(outcome)


def _note_end(pool: PoolContext) -> str:
    """An item that the Source gives again replaces its earlier result."""
    id = current_child()
    pool.active.remove(id)
    pool.finished = [*pool.finished[1 - FINISHED_KEPT :], id]
    pool.failures.pop(id, None)
    pool.stale = True
    return id


def _count_failures(pool: PoolContext) -> str:
    return f"{len(pool.failures)} of {len(pool.failures) + len(pool.output()['items'])} items failed"
