"""`simulate`: run a Machine step by step, with no I/O, no model and no real clock."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from jr2_trio.analysis.checks import check_chart
from jr2_trio.authoring.agents import Agent
from jr2_trio.authoring.durations import Duration, seconds
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.authoring.machines.door import root_input
from jr2_trio.authoring.machines.events import AgentFault, Event, payload_of
from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.authoring.slots import EffectSlot, Slot
from jr2_trio.authoring.values import as_json
from jr2_trio.authoring.wrappers.workspace import BODY, WorkspaceHandles
from jr2_trio.authoring.wrappers.workspace_options import WorkspaceOptions
from jr2_trio.charts.binding import attach
from jr2_trio.statechart.chart import Chart, InvokeKind
from jr2_trio.statechart.parties import PARTIES, Party
from jr2_trio.statechart.signals import Deliver, Done, Failure, Fault, Path, Settle
from jr2_trio.statechart.snapshot import Actor, LiveInvoke
from jr2_trio.wire.callers import INSTANCE, Identity, caller_id, why_not_answer
from jr2_trio.wire.errors import LoadError

from .simulated_run import INSTANCE_ID, SimulatedRun, Tracked

C = TypeVar("C", default=Any)
Runnable = Slot | Machine[Any, Any, Any] | str

_HANDLES = WorkspaceHandles(repos={"app": "/work/app/jr2-simulated"}, branch="jr2/simulated")


def simulate(machine: Machine[C, Any, Any], input: object = None, *, started_by: str = INSTANCE.id) -> "Simulation[C]":
    """Start a run of the Machine. Raises `LoadError` or `BadRequest` as an Orchestrator would.

    A `workspace()` is ready at once, and a body that is simulated alone gets made-up handles.
    """
    chart = _loaded(machine)
    fields = root_input(machine, input, INSTANCE_ID)
    handles = machine.context_model.model_fields.get("workspace") if machine.context_model else None
    if handles and handles.annotation is WorkspaceHandles:
        fields.setdefault("workspace", as_json(_HANDLES))
    run = SimulatedRun(chart, fields, caller_id(started_by))
    return Simulation(run, (), run.root)


def _loaded(machine: Machine[Any, Any, Any]) -> Chart:
    chart = compiled(machine)
    attach(chart)
    if refusals := check_chart(chart).refusals:
        raise LoadError(*refusals)
    return chart


class Simulation(Generic[C]):
    """One Machine of a simulated run. Its methods reach the Machines below it too.

    If a call could mean several of them, it raises `LookupError`; choose one with `child`. The clock starts at
    2000-01-01 UTC. An `AgentFault` goes to the Machine that has a Turn. To test losing an Effect that runs in another
    process, `settle` it with `Unknown`.
    """

    def __init__(self, run: SimulatedRun, path: Path, tracked: Tracked) -> None:
        self._run, self._path, self._tracked = run, path, tracked

    def __repr__(self) -> str:
        return f"<Simulation {self.status} in {self.value!r}" + (f": {self.fault}>" if self.fault else ">")

    # Where it is

    @property
    def status(self) -> Literal["active", "done", "failed", "error", "stopped"]:
        """A child is `stopped` if it was ended from above."""
        match self._tracked.ending:
            case None:
                return "active"
            case Done():
                return "done"
            case Failure():
                return "failed"
            case Fault():
                return "error"
        return "stopped"

    @property
    def value(self) -> Any:
        """The active states: `"waiting"`, or `{"checks": {"lint": "running", "test": "passed"}}`."""
        actor = self._tracked.actor
        return None if actor is None else copy.deepcopy(actor.active.value)

    @property
    def context(self) -> C:
        """A copy of the saved context."""
        actor = self._tracked.actor
        if actor is None:
            raise LookupError(f"the run has no context, since it never started: {self.fault}")
        context: C = actor.chart.context.load(actor.context)
        return context

    @property
    def output(self) -> Any:
        """As JSON: the output once it is `done`, or `{"reason", "detail"}` once it has `failed`."""
        ending = self._tracked.ending
        if isinstance(ending, Failure):
            return ending.as_output()
        return ending.output if isinstance(ending, Done) else None

    @property
    def fault(self) -> str | None:
        """What went wrong, once the status is `error`."""
        ending = self._tracked.ending
        return ending.message if isinstance(ending, Fault) else None

    @property
    def emitted(self) -> list[Event]:
        """All that the whole run has emitted, oldest first."""
        return list(self._run.emitted)

    @property
    def steered(self) -> list[tuple[str, str]]:
        """The Agent's name and the text of all that actions gave to `steer`, oldest first."""
        return list(self._run.steered)

    @property
    def answer(self) -> Any:
        """The last value that an action gave to `answer`, as JSON."""
        return self._run.answer

    @property
    def labels(self) -> dict[str, str]:
        """Those that actions have put on the run."""
        return {key: value for key, value in self._run.labels.items() if value is not None}

    @property
    def gates(self) -> dict[str, dict[str, Any]]:
        """The `meta` of each open Gate, by its id."""
        gates = (party for party in self._parties() if party.invocation.invoke.kind is InvokeKind.GATE)
        return {gate.gate: copy.deepcopy((gate.invocation.input or {}).get("meta", {})) for gate in gates}

    @property
    def children(self) -> list[str]:
        """The ids of the live child Machines."""
        return [id for _, actor in self._machines() if actor is self._tracked.actor for id in actor.children]

    def child(self, id: str) -> "Simulation[Any]":
        """A live child Machine. A `workspace()` calls its child `"body"`."""
        actor, path = self._tracked.actor, (*self._path, id)
        if actor is None or self._tracked.ending is not None or id not in actor.children:
            raise LookupError(f'{self!r} has no child "{id}". It has: {", ".join(self.children) or "none"}.')
        return Simulation(self._run, path, self._run.track(path, actor.children[id]))

    def running(self, slot: Runnable) -> bool:
        """Whether this Effect, Agent or child Machine is running."""
        return any(self._running(slot))

    def input_of(self, slot: Slot | str) -> Any:
        """What a running Effect was given, as JSON. For an Agent's Turn it has `prompt`."""
        running = self._the_one(slot)[2]
        if not isinstance(running, LiveInvoke):
            raise LookupError("a child Machine keeps no input. Read child(id).context.")
        return copy.deepcopy(running.input)

    def allowed(self, by: Agent | str | None = None) -> list[str]:
        """The events that would move something now: from this Agent or Gate id, or from any party."""
        parties = (party for party in self._parties(by) if _may_send(party))
        return list(dict.fromkeys(name for party in parties for name in party.movable(self._run.moment)))

    # What happens to it

    def send(
        self, event: Event, *, by: Agent | str | None = None, caller: str = INSTANCE.id, groups: Sequence[str] = ()
    ) -> bool:
        """Send an event, and return whether it moved anything.

        It goes through the open Gate or the Agent that may send it, and `by` says which, as a Gate's id or an
        Agent. If none may, it goes with no sender to this Machine, or to its body if it is a `workspace()`.
        A Gate takes it from `caller`, who is in `groups`, or refuses it as its own `by=` says.
        """
        data = payload_of(event, "send")
        name, actor = event.type, self._tracked.actor
        if actor is None or self._tracked.ending is not None:
            return False
        if by is None and not actor.invocations and not actor.children:
            return self._run.take(Deliver(self._path, name, data))
        parties = self._parties(by)
        if isinstance(event, AgentFault):
            turns = [party.path for party in parties if party.invocation.invoke.kind is InvokeKind.TURN]
            return self._run.take(Deliver(_only(turns or [self._path], name), name, data))
        if senders := [party for party in parties if name in party.names]:
            who, starter = _identity(caller, groups), _identity(self._run.moment.started_by or INSTANCE.id)
            events = ((party, _event(party, name, data, who)) for party in senders if _may_send(party, who, starter))
            moving = [sent for party, sent in events if party.would_move(sent, self._run.moment)]
            if len(moving) > 1:
                _only([sent.path for sent in moving], name)
            return bool(moving) and self._run.take(moving[0])
        return by is None and self._run.take(Deliver(self._inside_workspaces(actor), name, data))

    def advance(self, duration: Duration) -> None:
        """Move the clock on, firing each timer of the run when its time comes."""
        self._run.advance(seconds(duration))

    def settle(self, slot: Runnable, result: object = None) -> None:
        """Finish a running Effect with an outcome or a function's return value, or a child with its output.

        A `Failure` or a `Fault` ends it that way.
        """
        path, id, running = self._the_one(slot)
        if isinstance(result, Failure | Fault):
            ending: Done | Failure | Fault = result
        elif running.invoke is not None and isinstance(running.invoke.slot, EffectSlot):
            ending = Done(running.invoke.slot.encode_outcome(result))
        elif isinstance(running, Actor):
            ending = Done(as_json(result))
        else:
            raise TypeError("an Agent's Turn ends with an event. Use send() with its pick, or an AgentFault.")
        self._run.take(Settle(path, running.serial, ending, id))

    def restart(self, machine: Machine[Any, Any, Any] | None = None) -> None:
        """Save the run as JSON and restore it, as after a crash; into a newer `machine`, if one is given.

        A running `@effect` settles `unknown` unless it is idempotent. All else goes on, as it would in its
        own process. Raises `DriftError` if the run does not fit, and leaves it as it was.
        """
        self._run.restart(_loaded(machine) if machine else None)

    # Looking below

    def _machines(self) -> Iterator[tuple[Path, Actor]]:
        actor = self._tracked.actor
        return iter(()) if actor is None or self._tracked.ending is not None else actor.walk(self._path)

    def _parties(self, by: Agent | str | None = None) -> list[Party]:
        parties = [
            Party(path, actor, running)
            for path, actor in self._machines()
            for running in actor.invocations.values()
            if running.invoke.kind in PARTIES
        ]
        if by is None:
            return parties
        name = by if isinstance(by, str) else by.name
        if named := [party for party in parties if _name_of(party) == name]:
            return named
        others = ", ".join(map(_name_of, parties)) or "none"
        raise LookupError(f'{self!r} has no open Gate or Turn "{name}". It has: {others}.')

    def _inside_workspaces(self, actor: Actor) -> Path:
        path = self._path
        while isinstance(getattr(actor.chart.source, "wrapper", None), WorkspaceOptions) and BODY in actor.children:
            path, actor = (*path, BODY), actor.children[BODY]
        return path

    def _running(self, slot: Runnable) -> Iterator[tuple[Path, str | None, LiveInvoke | Actor]]:
        name = _slot_name(slot)
        for path, actor in self._machines():
            if not isinstance(slot, Machine):
                yield from ((path, None, each) for each in actor.invocations.values() if each.invoke.src == name)
            for id, child in actor.children.items():
                if name == (child.chart.id if isinstance(slot, Machine) else child.invoke and child.invoke.src):
                    yield path, id, child

    def _the_one(self, slot: Runnable) -> tuple[Path, str | None, LiveInvoke | Actor]:
        found = list(self._running(slot))
        if not found:
            raise LookupError(f"{_slot_name(slot)} is not running in {self!r}.")
        _only([path if id is None else (*path, id) for path, id, _ in found], _slot_name(slot))
        return found[0]


def _slot_name(slot: Runnable) -> str:
    return slot if isinstance(slot, str) else slot.id if isinstance(slot, Machine) else slot.name


def _name_of(party: Party) -> str:
    return party.gate if party.invocation.invoke.kind is InvokeKind.GATE else party.invocation.invoke.src


def _identity(caller: str, groups: Sequence[str] = ()) -> Identity:
    via, _, name = caller_id(caller).partition("/")
    return Identity(via=via, name=name, groups=tuple(groups))


def _may_send(party: Party, who: Identity = INSTANCE, starter: Identity = INSTANCE) -> bool:
    invoke = party.invocation.invoke
    if invoke.kind is not InvokeKind.GATE:
        return party.at_rest()
    return why_not_answer(who, by=invoke.policy.by, starter=starter if invoke.policy.not_starter else None) is None


def _event(party: Party, name: str, data: Mapping[str, Any], who: Identity) -> Deliver:
    is_gate = party.invocation.invoke.kind is InvokeKind.GATE
    return party.event(name, data, who.id, who.groups or ()) if is_gate else party.event(name, data)


def _only(paths: list[Path], what: str) -> Path:
    if len(set(paths)) > 1:
        places = ", ".join(dict.fromkeys(".".join(path) or "the root" for path in paths))
        raise LookupError(f"{what} could be meant for several Machines: {places}. Choose with sim.child(id).")
    return paths[0]
