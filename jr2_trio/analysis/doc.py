"""A chart's structure as the HTTP API serves it."""

from collections.abc import Mapping, Sequence

from jr2_trio.authoring.slots import EffectSlot
from jr2_trio.statechart.chart import Chart, Invoke, InvokeKind, Node
from jr2_trio.statechart.parties import PARTIES, seat_of
from jr2_trio.statechart.signals import Path
from jr2_trio.wire.docs import (
    ChartNotDrawn,
    ChildMachineDoc,
    InvokeDoc,
    MachineBodyDoc,
    MachineDoc,
    MachineEventDoc,
    MachineSeat,
    MachineStateDoc,
    MachineTransitionDoc,
)

from .checks import own_findings
from .triggers import triggers


def machine_doc(
    workflow: str,
    chart: Chart,
    bound: Mapping[Path, Chart] | None = None,
    not_drawn: Sequence[ChartNotDrawn] = (),
) -> MachineDoc:
    """`bound` has the chart that each Open body of a run is running, by its actor path."""
    body = _Body(chart, (), bound or {}).doc()
    return MachineDoc(**dict(body), workflow=workflow, charts_not_drawn=list(not_drawn) or None)


class _Body:
    def __init__(self, chart: Chart, above: tuple[Chart, ...], bound: Mapping[Path, Chart]) -> None:
        self._chart, self._lineage, self._bound = chart, (*above, chart), bound

    def doc(self) -> MachineBodyDoc:
        chart = self._chart
        return MachineBodyDoc(
            id=chart.id,
            root=self._state(chart.root),
            transitions=[
                MachineTransitionDoc(
                    source=transition.source.id,
                    targets=[target.id for target in transition.targets],
                    event=trigger.event,
                    label=trigger.label(transition),
                    guard=transition.guard_name,
                    description=transition.description,
                    kind=trigger.kind,
                )
                for trigger, transition in triggers(chart)
            ],
            events=[
                MachineEventDoc(name=name, description=event.description, audience=event.audience, input=event.schema())
                for name, event in chart.events.items()
                if "." not in name
            ],
            seats=[self._seat(invoke) for invoke in chart.invokes() if invoke.kind in PARTIES],
            # Without their origins: anybody may read a doc, and those are paths on the host.
            warnings=[finding.problem for finding in own_findings(chart) if not finding.refuses],
        )

    def _state(self, state: Node) -> MachineStateDoc:
        spawns = self._chart.spawns if state.parent is None else ()
        return MachineStateDoc(
            id=state.id,
            key=state.key,
            type=state.kind.value,
            initial=state.initial.id if state.initial else None,
            invoke=list(map(_invoke, state.invokes)),
            tags=list(state.tags),
            description=state.description,
            states=list(map(self._state, state.children)),
            children=[self._child(i, i.machine) for i in (*state.invokes, *spawns) if i.machine is not None],
        )

    def _child(self, invoke: Invoke, chart: Chart) -> ChildMachineDoc:
        is_spawn = invoke in self._chart.spawns
        invoked = {other.id for state in self._chart.nodes for other in state.invokes}
        bound = {
            path[1:]: running
            for path, running in self._bound.items()
            if path and (path[0] not in invoked if is_spawn else path[0] == invoke.id)
        }
        if invoke.binder is not None:
            chart = bound.get((), chart)
        recursive = chart in self._lineage
        return ChildMachineDoc(
            src=invoke.src,
            label=invoke.id,
            via="spawn" if is_spawn else "invoke",
            machine=None if recursive else _Body(chart, self._lineage, bound).doc(),
            recursive=recursive or None,
        )

    def _seat(self, party: Invoke) -> MachineSeat:
        is_gate = party.kind is InvokeKind.GATE
        return MachineSeat(
            state=party.state.id,
            party="gate" if is_gate else "agent",
            agent=None if is_gate else party.src,
            names=list(party.accepts or seat_of(self._chart, party).names),
        )


def _invoke(invoke: Invoke) -> InvokeDoc:
    is_effect = invoke.kind is InvokeKind.EFFECT and isinstance(invoke.slot, EffectSlot)
    return InvokeDoc.model_validate(
        {
            "id": invoke.id,
            "src": invoke.src,
            "effect": invoke.slot.doc() if is_effect else None,
            "fail": invoke.kind is InvokeKind.FAIL or None,
        }
    )
