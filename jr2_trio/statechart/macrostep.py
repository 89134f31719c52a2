"""One Machine's macrostep: take a signal, then eventless transitions and raised events, until it is stable.

It changes only its own copy of its own Machine. All that concerns another Machine (starting and stopping
children, sending) is left in `deferred`, for the tree to do once this Machine is stable.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from jr2_trio.wire import limits

from .chart import (
    AGENT_FAULT,
    WORKSPACE_LOST,
    Action,
    EventSender,
    Invoke,
    InvokeKind,
    Node,
    RouteKind,
    Spent,
    Transition,
)
from .configuration import Microstep, initial_plan
from .signals import Deliver, Done, Failure, Fault, Fire, Moment, Path, Settle, Signal
from .snapshot import Actor, After, Delayed, LiveInvoke, Timer

MOST_MICROSTEPS = 10_000
_UNLOADED: Any = object()


class Broken(Exception):
    """A defect whose message says it all."""


class PastLimit(ValueError):
    """A context, a value or a count of children is too large."""


@dataclass(slots=True, eq=False)
class StartChild:
    id: str
    invoke: Invoke
    input: JsonValue
    fault: Fault | None = None


@dataclass(slots=True)
class StopChild:
    id: str


@dataclass(frozen=True, slots=True)
class SteerOrder:
    """What an action gave to `steer`. `source` names whom the text is passed on from."""

    agent: str
    text: str
    source: str | None


Deferred = StartChild | StopChild | Signal


@dataclass(slots=True)
class Shared:
    """What the macrosteps of one step have in common."""

    moment: Moment
    serial: int
    emitted: list[tuple[str, Mapping[str, Any]]]

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial


class Macrostep:
    """Once it has run, this is also the record of what happened, for the journal and for picks."""

    # Class-level defaults keep the hot path short.
    signal: Signal | None = None
    invoke: Invoke | None = None
    """The invocation whose end set this off."""
    child: str | None = None
    ending: Done | Failure | Fault | None = None
    in_action = False
    context_changed = False
    turns = 0
    answers: tuple[tuple[Node, JsonValue], ...] = ()
    """Each value given to `answer`, with the state whose action gave it."""
    emits: tuple[tuple[Any, Mapping[str, Any]], ...] = ()
    """The class and the payload of each event given to `emit`."""
    steers: tuple[SteerOrder, ...] = ()
    labels: tuple[tuple[str, str | None], ...] = ()
    """Each key and value given to `label`."""
    state: Node | None = None
    """The state whose code is running."""
    entering: Node | None = None
    """The state whose entry actions are running. Its children are about to start."""
    _context: Any = _UNLOADED
    _acted = False
    _raised: deque[tuple[str | Node, object]] | None = None

    def __init__(self, shared: Shared, path: Path, actor: Actor) -> None:
        self.shared = shared
        self.path = path
        self.actor = actor
        self.plans: list[Microstep] = []
        self.deferred: list[Deferred] = []
        self._child_changes: dict[str, StartChild | None] = {}
        self.payload: object = None
        self.began_at = shared.serial

    def begin(self, input: JsonValue) -> None:
        self._context = self.actor.chart.context.create(input)
        self._acted = True
        self._microstep(initial_plan(self.actor.chart))
        self._stabilise()
        # As in xstate, a new Machine starts all its children before it sends anything.
        self.deferred.sort(key=lambda work: not isinstance(work, StartChild))

    def take(self, signal: Signal) -> None:
        self.signal = signal
        if isinstance(signal, Deliver):
            transitions = self._on_event(signal)
        elif isinstance(signal, Settle):
            transitions = self._on_result(signal)
        else:
            transitions = self._on_timer(signal)
        if self.ending is None:
            self._follow(transitions)
            self._stabilise()

    @property
    def context(self) -> Any:
        if self._context is _UNLOADED:
            self._context = self.actor.chart.context.load(self.actor.context)
        return self._context

    def passes(self, transition: Transition) -> object:
        if transition.guard is None:
            return True
        self.state = transition.source
        return transition.guard(self.context, self.payload)

    # Selection, by kind of signal

    def _on_event(self, event: Deliver) -> Sequence[Transition]:
        chart = self.actor.chart
        self.payload = event.payload
        if self.payload is None:
            known = chart.events.get(event.name)
            self.payload = (
                known.parse(event.data, event.sender) if known else chart.foreign_event(event.name, event.data)
            )
        transitions = self.actor.active.select(event.name, self.passes)
        if not transitions and event.name in (AGENT_FAULT, WORKSPACE_LOST):
            why = ": ".join(str(event.data[key]) for key in ("reason", "message") if event.data.get(key))
            route = "AgentFault" if event.name == AGENT_FAULT else "WorkspaceLost"
            raise Broken(f"{event.name} ({why}) takes no transition. Route it with on({route}, to=...).")
        return transitions

    def _on_result(self, signal: Settle) -> Sequence[Transition]:
        actor, result, invoke = self.actor, signal.result, self.invoke
        if signal.child is None:
            invoke = self.invoke = actor.invocations[signal.serial].invoke
            actor.invocations = {s: running for s, running in actor.invocations.items() if s != signal.serial}
        assert invoke is not None
        self.child = signal.child
        self.state = invoke.state
        if not isinstance(result, Done):
            self.payload = result
            routes = (t for t in invoke.on_error if t.route is RouteKind.ERROR or isinstance(result, Failure))
            transitions = self._first(routes)
            if not transitions:
                self.ending = result
            return transitions
        if invoke.looks_for is not None:
            return self._on_look(invoke, invoke.looks_for, invoke.decode(result.output))
        self.payload = invoke.decode(result.output)
        succeeded = invoke.succeeded(self.payload)
        transitions = self._first(t for t in invoke.on_done if succeeded or t.route is not RouteKind.OK)
        if not transitions and (invoke.kind is InvokeKind.EFFECT or invoke.binder is not None):
            raise Broken(
                f"the outcome of {invoke.src} takes no transition ({invoke.origin}). Route it with "
                f"on_outcome. The outcome was: {self.payload}"
            )
        return transitions

    def _on_look(self, look: Invoke, gate: Invoke, found: Any) -> Sequence[Transition]:
        if found is None:
            self.start(look)
            return ()
        name, data = found
        self.signal = Deliver(self.path, name, data, EventSender("gate", gate.id))
        if transitions := self._on_event(self.signal):
            return transitions
        raise Broken(f"{look.src} found {name}, which takes no transition ({look.origin}). Route it with on(...).")

    def _on_timer(self, signal: Fire) -> Sequence[Transition]:
        what = self.actor.timers[signal.serial].what
        self._drop_timers([signal.serial])
        if isinstance(what, After):
            return self._first(what.delay.transitions)
        if what.to is None:
            self.signal = Deliver(self.path, what.name, what.data)
            return self._on_event(self.signal)
        self.deferred.append(Deliver((*self.path, what.to), what.name, what.data))
        return ()

    def _first(self, candidates: Iterable[Transition]) -> Sequence[Transition]:
        for transition in candidates:
            if self.passes(transition):
                return (transition,)
        return ()

    # Microsteps

    def _stabilise(self) -> None:
        actor = self.actor
        look_for_eventless = True
        while self.ending is None:
            transitions = actor.active.select_eventless(self.passes) if look_for_eventless else None
            if transitions:
                before = (actor.active, actor.history, self._dump())
                self._follow(transitions)
                look_for_eventless = before != (actor.active, actor.history, self._dump())
            elif self._raised:
                event, self.payload = self._raised.popleft()
                if isinstance(event, str):
                    self._follow(actor.active.select(event, self.passes))
                elif event in actor.active.states:
                    self._follow(self._first(event.on_done))
                look_for_eventless = True
            else:
                break
        self._dump()

    def _dump(self) -> bytes:
        if self._acted:
            self._acted = False
            text = self.actor.chart.context.dump(self._context)
            if len(text) > limits.CONTEXT_BYTES:
                raise PastLimit(
                    f"its context is {len(text)} bytes, past the limit of {limits.CONTEXT_BYTES}. "
                    "Keep large data elsewhere, and a reference to it here."
                )
            if text != self.actor.context:
                self.actor.context = text
                self.context_changed = True
        return self.actor.context

    def _follow(self, transitions: Sequence[Transition]) -> None:
        if transitions:
            self._microstep(self.actor.active.plan(transitions, self.actor.history))

    def _microstep(self, plan: Microstep) -> None:
        actor = self.actor
        self.plans.append(plan)
        if len(self.plans) > MOST_MICROSTEPS:
            raise Broken(
                f"it took {MOST_MICROSTEPS} transitions without coming to rest; the last was written at "
                f"{plan.transitions[0].origin}. Break the loop of eventless transitions or raised events."
            )
        if actor.chart.ceilings is not None:
            actor.spent = Spent(actor.spent.turns, actor.spent.microsteps + 1)
            actor.chart.ceilings(actor.spent, 0)
        for state in plan.exits:
            if state.exit:
                self._act(state, state.exit)
            if state.invokes or state.delays:
                self._stop_state(state)
        if plan.actions:
            for transition in plan.transitions:
                self._act(transition.source, transition.actions)
        for entry in plan.entries:
            state = entry.state
            if state.entry:
                self.entering = state
                self._act(state, state.entry)
                self.entering = None
            if entry.fresh and (state.invokes or state.delays):
                self._start_state(state)
            for completed in entry.completes:
                self.raise_now(completed, None)
        if plan.finishes:
            self._finish(plan)
        actor.active = plan.after
        if plan.remembered:
            actor.history = {**actor.history, **plan.remembered}

    def _finish(self, plan: Microstep) -> None:
        root = self.actor.chart.root
        last = next(entry.state for entry in plan.entries if root in entry.completes)
        self.state = last
        output = last.output or root.output
        self.ending = Done(output(self.context) if output else None)
        for state in sorted(plan.after.states, key=lambda state: -state.order):
            self._act(state, state.exit)

    def _act(self, state: Node, actions: Sequence[Action]) -> None:
        if actions:
            context = self.context
            self.state, self.in_action, self._acted = state, True, True
            for action in actions:
                action(context, self.payload)
            self.in_action = False

    # What a state runs

    def _start_state(self, state: Node) -> None:
        self.state = state
        for delay in state.delays:
            self.arm(delay.seconds(self.context) if callable(delay.seconds) else delay.seconds, After(state, delay))
        for invoke in state.invokes:
            self.start(invoke)

    def start(self, invoke: Invoke) -> None:
        input, fault = None, None
        try:
            input = invoke.input(self.context, self.payload)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            fault = self.fault(error, f"the input of {invoke.src}: ")
        if invoke.kind is InvokeKind.MACHINE:
            self.start_child(StartChild(invoke.id, invoke, input, fault))
            return
        serial = self.shared.next_serial()
        opened_at = self.shared.moment.now if invoke.kind is InvokeKind.GATE else None
        self.actor.invocations = {**self.actor.invocations, serial: LiveInvoke(serial, invoke, input, opened_at)}
        if fault is not None:
            self.deferred.append(Settle(self.path, serial, fault))
        elif invoke.kind is InvokeKind.FAIL:
            self.deferred.append(Settle(self.path, serial, self._failure(input)))
        elif invoke.kind is InvokeKind.TURN:
            self.turns += 1

    def _failure(self, input: Any) -> Failure | Fault:
        reason = input.get("reason")
        if isinstance(reason, str) and reason.strip():
            return Failure(reason, input.get("detail"))
        return self.fault(Broken(f"a Failure needs a reason, as text that is not empty; got {reason!r}."))

    def _stop_state(self, state: Node) -> None:
        actor = self.actor
        if state.delays:
            timers = actor.timers.values()
            self._drop_timers([t.serial for t in timers if isinstance(t.what, After) and t.what.state is state])
        if actor.invocations:
            actor.invocations = {s: i for s, i in actor.invocations.items() if i.invoke.state is not state}
        for invoke in state.invokes:
            if invoke.kind is InvokeKind.MACHINE:
                self.stop_child(invoke.id)

    def _drop_timers(self, serials: Sequence[int]) -> None:
        self.actor.timers = {s: timer for s, timer in self.actor.timers.items() if s not in serials}

    # What actions may do

    def raise_now(self, event: str | Node, payload: object) -> None:
        if self._raised is None:
            self._raised = deque()
        self._raised.append((event, payload))

    def arm(self, seconds: float, what: After | Delayed) -> None:
        timer = Timer(self.shared.next_serial(), self.shared.moment.now + seconds, seconds, what)
        self.actor.timers = {**self.actor.timers, timer.serial: timer}

    def cancel(self, id: str) -> None:
        timers = self.actor.timers.values()
        self._drop_timers([t.serial for t in timers if isinstance(t.what, Delayed) and t.what.id == id])

    def look_again(self) -> None:
        """Start afresh each Look of the state whose action is running."""
        assert self.state is not None
        looks = [invoke for invoke in self.state.invokes if invoke.looks_for is not None]
        self.actor.invocations = {s: i for s, i in self.actor.invocations.items() if i.invoke not in looks}
        for look in looks:
            self.start(look)

    def has_child(self, id: str) -> bool:
        if id in self._child_changes:
            return self._child_changes[id] is not None
        return id in self.actor.children

    def start_child(self, start: StartChild) -> None:
        self._child_changes[start.id] = start
        self.deferred.append(start)

    def stop_child(self, id: str) -> None:
        start, self._child_changes[id] = self._child_changes.get(id), None
        if start is None:
            self.deferred.append(StopChild(id))
            return
        # It never starts, and its mail must not reach a successor with the same id.
        self.deferred.remove(start)
        for index, work in reversed(list(enumerate(self.deferred))):
            if work == StopChild(id):
                break
            if isinstance(work, Deliver) and work.path == (*self.path, id):
                del self.deferred[index]

    def break_down(self, error: BaseException) -> None:
        """End the Machine with a defect. Even if a parent catches it, nothing of this macrostep goes out."""
        self.ending = self.fault(error)
        self.deferred.clear()
        del self.shared.emitted[len(self.shared.emitted) - len(self.emits) :]
        self.emits = self.steers = self.labels = ()

    def fault(self, error: BaseException, doing: str = "") -> Fault:
        """A defect of this Machine, saying where it was."""
        if isinstance(error, Broken) or self.state is None:
            where = ", ".join(leaf.keys for leaf in self.actor.active.leaves)
        else:
            where = self.state.keys
        place = f'{self.actor.chart.id}, in state "{where}"' if where else self.actor.chart.id
        if isinstance(error, Broken | PastLimit):
            return Fault(f"{place}: {doing}{error}", None if isinstance(error, Broken) else error)
        return Fault(f"{place}: {doing}{type(error).__name__}: {error}", error)
