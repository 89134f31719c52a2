"""The pure step: one signal in, the next snapshot out, over a run's whole tree of Machines.

Machines take turns as xstate's actors do. Each finishes its macrostep, and only then starts its children and
sends; a Machine that is still at that gets its mail afterwards. An exception in a Machine's code is that
Machine's defect, and climbs like a Failure. If nothing catches it the step raises `Defective`, and the caller
still has the snapshot from before.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from jr2_trio.wire import limits

from .chart import Chart, EndMachine, Invoke, InvokeKind, Spent
from .configuration import Configuration
from .macrostep import Broken, Macrostep, PastLimit, Shared, StartChild, StopChild
from .rules import enforce
from .scope import STEPPING
from .signals import Defective, Deliver, Done, Failure, Fault, Fire, Moment, Path, Settle, Signal
from .snapshot import Actor, Snapshot

MOST_DEPTH = 32
MOST_MACROSTEPS = 100_000


@dataclass(slots=True)
class Step:
    snapshot: Snapshot
    touched: set[Path]
    macrosteps: list[Macrostep]
    emitted: list[tuple[str, Mapping[str, Any]]]
    ending: Done | Failure | None

    @property
    def moved(self) -> bool:
        return any(macrostep.plans for macrostep in self.macrosteps)


def start(chart: Chart, input: JsonValue, moment: Moment) -> Step:
    tree = _Tree(Snapshot(_new_actor(chart, 0, None), 0), moment)
    tree.run((), _Begin(input))
    return tree.result()


def step(snapshot: Snapshot, signal: Signal, moment: Moment) -> Step:
    """A signal for something that has ended moves nothing."""
    tree = _Tree(snapshot, moment)
    tree.run(signal.path, signal)
    return tree.result()


def is_current(root: Actor, signal: Signal) -> bool:
    """Whether what the signal is for is still there."""
    actor = root.find(signal.path)
    if actor is None or isinstance(signal, Deliver):
        return actor is not None
    if isinstance(signal, Fire):
        return signal.serial in actor.timers
    if signal.child is None:
        return signal.serial in actor.invocations
    return signal.child in actor.children and actor.children[signal.child].serial == signal.serial


def gate_id(path: Path, invoke: Invoke, input: Any) -> str:
    return (input and input.get("gate")) or ".".join((*path, invoke.id))


@dataclass(slots=True)
class _Begin:
    input: JsonValue


def _new_actor(chart: Chart, serial: int, invoke: Invoke | None, binding: str | None = None) -> Actor:
    return Actor(chart, serial, invoke, Configuration.of(chart, ()), {}, b"null", {}, {}, {}, binding)


class _Tree:
    def __init__(self, snapshot: Snapshot, moment: Moment) -> None:
        self._shared = Shared(moment, snapshot.serial, [])
        self._serial_before = snapshot.serial
        self._root = snapshot.root.copy()
        self._copies: set[Actor] = {self._root}
        self._own_children: set[Actor] = set()
        self._ended: set[Actor] = set()
        self._mail: dict[Actor, deque[Signal | _Begin]] = {}
        self._touched: set[Path] = set()
        self._macrosteps: list[Macrostep] = []
        self._ending: Done | Failure | None = None

    def result(self) -> Step:
        shared = self._shared
        if self._root.chart.is_ruled:
            ended = self._ending is not None
            self._touched.update(enforce(self._root, self._macrosteps, self._serial_before, ended=ended))
        snapshot = Snapshot(self._root, shared.serial)
        return Step(snapshot, self._touched, self._macrosteps, shared.emitted, self._ending)

    def _children_to_change(self, actor: Actor) -> dict[str, Actor]:
        if actor not in self._own_children:
            self._own_children.add(actor)
            actor.children = dict(actor.children)
        return actor.children

    def _to_change(self, path: Path) -> Actor | None:
        """This step's own copy of a Machine that has not ended."""
        actor = self._root
        for child_id in path:
            child = actor.children.get(child_id)
            if child is None:
                return None
            if child not in self._copies:
                child = self._children_to_change(actor)[child_id] = child.copy()
                self._copies.add(child)
            actor = child
        return None if actor in self._ended else actor

    def run(self, path: Path, *signals: Signal | _Begin) -> None:
        actor = self._to_change(path)
        if actor is None:
            return
        if actor in self._mail:
            self._mail[actor] += signals
            return
        mail = self._mail[actor] = deque(signals)
        while mail:
            signal = mail.popleft()
            if isinstance(signal, (_Begin, Deliver)) or is_current(self._root, signal):
                self._macrostep(path, actor, signal)
            if mail and self._to_change(path) is not actor:
                break
        del self._mail[actor]

    def _macrostep(self, path: Path, actor: Actor, signal: Signal | _Begin) -> None:
        macrostep = Macrostep(self._shared, path, actor)
        self._macrosteps.append(macrostep)
        self._touched.add(path)
        if len(self._macrosteps) > MOST_MACROSTEPS:
            endless = f"Machines sent each other {MOST_MACROSTEPS} events without coming to rest. Break the loop."
            raise Defective(macrostep.fault(Broken(endless)))
        token = STEPPING.set(macrostep)
        try:
            if isinstance(signal, _Begin):
                macrostep.begin(signal.input)
            else:
                if isinstance(signal, Settle) and signal.child is not None:
                    macrostep.invoke = self._remove_child(path, actor, signal.child).invoke
                macrostep.take(signal)
            if macrostep.deferred or self._shared.serial > macrostep.began_at:
                self._check_starts(macrostep)
        except EndMachine as ended:
            macrostep.ending = Done(ended.output)
            macrostep.deferred.clear()
        except (Exception, SystemExit) as error:
            macrostep.break_down(error)
        finally:
            STEPPING.reset(token)
        if macrostep.turns or actor.chart.ceilings:
            self._charge_ceilings(macrostep)
        if macrostep.deferred:
            self._do_deferred(macrostep)
        if macrostep.ending is not None:
            self._end(path, actor, macrostep.ending)

    def _check_starts(self, macrostep: Macrostep) -> None:
        path, actor = macrostep.path, macrostep.actor
        starting = sum(isinstance(work, StartChild) for work in macrostep.deferred) if macrostep.deferred else 0
        if starting and len(path) >= MOST_DEPTH:
            raise Broken(f"child Machines nest at most {MOST_DEPTH} deep.")
        if len(actor.children) + starting > limits.CHILDREN:
            raise PastLimit(f"a Machine has at most {limits.CHILDREN} live children. Use pool() with a cap.")
        for gate in actor.invocations.values():
            if gate.invoke.kind is InvokeKind.GATE and gate.input and gate.serial > macrostep.began_at:
                self._check_gate(gate.serial, gate.input)

    def _check_gate(self, serial: int, input: Mapping[str, Any]) -> None:
        if input.get("accepts") == []:
            raise Broken("its Gate accepts nothing. Give accepts= at least one event.")
        if input.get("gate") and any(
            other.invoke.kind is InvokeKind.GATE
            and other.serial != serial
            and gate_id(path, other.invoke, other.input) == input["gate"]
            for path, actor in self._root.walk()
            if actor not in self._ended
            for other in actor.invocations.values()
        ):
            raise Broken(f'a Gate with the id "{input["gate"]}" is open already. Give each its own id=.')

    def _charge_ceilings(self, macrostep: Macrostep) -> None:
        """Turns count against every Machine above, so a ceiling may end one that is not stepping."""
        for depth in range(len(macrostep.path) + 1):
            path = macrostep.path[:depth]
            actor = self._to_change(path)
            if actor is None or actor.chart.ceilings is None:
                continue
            self._touched.add(path)
            actor.spent = Spent(actor.spent.turns + macrostep.turns, actor.spent.microsteps)
            children = len(actor.children) + len(actor.invocations)
            if actor is macrostep.actor:
                for work in macrostep.deferred:
                    children += isinstance(work, StartChild)
                    children -= isinstance(work, StopChild) and work.id in actor.children
            try:
                actor.chart.ceilings(actor.spent, children)
            except EndMachine as ended:
                macrostep.deferred.clear()
                self._end(path, actor, Done(ended.output))

    def _do_deferred(self, macrostep: Macrostep) -> None:
        path, actor = macrostep.path, macrostep.actor
        early: list[Signal] = []  # mail for a child that has yet to start
        for work in macrostep.deferred:
            if self._to_change(path) is not actor:
                # What it sent has got it stopped. The rest of its mail to its parent is on the way already.
                if isinstance(work, Deliver) and work.path == path[:-1]:
                    self.run(work.path, work)
            elif isinstance(work, StopChild):
                if work.id in actor.children:
                    self._remove_child(path, actor, work.id)
            elif isinstance(work, StartChild):
                if macrostep.ending is None:
                    self._start_child(macrostep, work, [mail for mail in early if mail.path == (*path, work.id)])
            elif self._root.find(work.path) is None:
                early.append(work)
            else:
                self.run(work.path, work)

    def _start_child(self, macrostep: Macrostep, start: StartChild, mail: list[Signal]) -> None:
        invoke, input, binding = start.invoke, start.input, None
        chart = invoke.machine
        result: Done | Fault | None = start.fault
        if invoke.binder is not None and result is None:
            try:
                binding, input = invoke.binder.bind(input)
                chart = invoke.binder.chart(binding)
            except EndMachine as ended:
                result = Done(ended.output)
            except Exception as error:
                result = macrostep.fault(error, f"binding {invoke.src}: ")
        elif chart is None and result is None:
            result = macrostep.fault(Broken(f"{invoke.src} is an Open part. Bind it with customize()."))
        # A child that cannot start still gets a place in the tree, so its result is routed as usual.
        child = _new_actor(chart or macrostep.actor.chart, self._shared.next_serial(), invoke, binding)
        path = (*macrostep.path, start.id)
        self._children_to_change(macrostep.actor)[start.id] = child
        self._copies.add(child)
        if result is None:
            self.run(path, _Begin(input), *mail)
        else:
            self._end(path, child, result)

    def _remove_child(self, path: Path, parent: Actor, child_id: str) -> Actor:
        self._touched.add((*path, child_id))
        return self._children_to_change(parent).pop(child_id)

    def _end(self, path: Path, actor: Actor, result: Done | Failure | Fault) -> None:
        if actor in self._ended:
            return
        self._ended.update(below for _, below in actor.walk())
        if path:
            self.run(path[:-1], Settle(path[:-1], actor.serial, result, child=path[-1]))
        elif isinstance(result, Fault):
            raise Defective(result)
        else:
            self._ending = result
