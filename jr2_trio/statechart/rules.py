"""Holding a run to its rules: a slot starts only on an approval that still stands.

A rule covers the Machine that has it and all below. A Gate's delivery of the rule's event gives an approval, and
a live Turn or a start of the slot ends it. Steps are judged whole, by what they leave running, since what is
entered and left within a step never starts. A breach is a defect that no route can catch.
"""

from collections.abc import Iterator, Sequence

from .chart import EventSender, Invoke, InvokeKind, RouteKind, Rule, Transition
from .macrostep import Broken, Macrostep
from .signals import Defective, Deliver, Path
from .snapshot import Actor

_Start = tuple[int, Invoke, Macrostep]
"""A serial, what it is the start of, and a macrostep of the Machine that runs it."""


def enforce(root: Actor, macrosteps: Sequence[Macrostep], serial_before: int, *, ended: bool) -> Iterator[Path]:
    """Bring the approvals up to date with a step, and give the paths where they changed. Raises `Defective`.

    It changes only Machines at or above one that stepped, and those are the step's own copies.
    """
    holders: dict[Path, tuple[Actor, list[Macrostep]]] = {}
    for macrostep in macrosteps:
        _refuse_forgery(macrostep.actor.chart.rules, macrostep)
        for depth in range(len(macrostep.path) + 1):
            path = macrostep.path[:depth]
            if (actor := root.find(path)) is not None and actor.chart.rules:
                _refuse_forgery(actor.chart.rules, macrostep)
                holders.setdefault(path, (actor, []))[1].append(macrostep)
    if ended:
        return
    for path, (holder, below) in holders.items():
        # A Machine that began in this step may have the id of the one that was sent the event.
        is_for_holder = below[0] is macrosteps[0] and holder.serial <= serial_before
        delivered = _delivered_by_gate(below[0]) if is_for_holder else None
        starts = list(_starts(root, below, serial_before))
        approved = frozenset(rule for rule in holder.chart.rules if _stands(rule, holder, delivered, starts))
        if approved != holder.approved:
            holder.approved = approved
            yield path


def _stands(rule: Rule, holder: Actor, delivered: str | None, starts: Sequence[_Start]) -> bool:
    """Whether an approval stands after the step."""
    is_approved = delivered == rule.event or rule in holder.approved
    turn = min(_turns(holder), key=lambda turn: turn[0], default=None) if is_approved else None
    for serial, invoke, macrostep in starts:
        if rule.is_tool_of(invoke):
            raise _breach(rule, macrostep, f"{invoke.src} was not given its Turn, since {rule.slot} is its tool")
        if rule.covers(invoke):
            if not is_approved:
                raise _breach(rule, macrostep, f"{rule.slot} was not started, since no approval stands")
            if turn is not None and turn[0] < serial:
                raise _breach(rule, macrostep, f"{rule.slot} was not started, since {turn[1]} has a Turn")
            is_approved = False
    return is_approved and turn is None


def _turns(holder: Actor) -> Iterator[tuple[int, str]]:
    for _, actor in holder.walk():
        yield from ((i.serial, i.invoke.src) for i in actor.invocations.values() if i.invoke.kind is InvokeKind.TURN)


def _starts(root: Actor, macrosteps: Sequence[Macrostep], serial_before: int) -> Iterator[_Start]:
    for macrostep in {macrostep.path: macrostep for macrostep in macrosteps}.values():
        if (actor := root.find(macrostep.path)) is not None:
            yield from ((s, i.invoke, macrostep) for s, i in actor.invocations.items() if s > serial_before)
            if actor.serial > serial_before and actor.invoke is not None:
                yield actor.serial, actor.invoke, macrostep


def _delivered_by_gate(macrostep: Macrostep) -> str | None:
    signal, sender = macrostep.signal, _sender(macrostep)
    return signal.name if isinstance(signal, Deliver) and sender is not None and sender.party == "gate" else None


def _sender(macrostep: Macrostep) -> EventSender | None:
    """The party whose event took the macrostep's first transitions."""
    signal, first = macrostep.signal, macrostep.plans[0].transitions if macrostep.plans else ()
    return signal.sender if isinstance(signal, Deliver) and first and first[0].route is RouteKind.EVENT else None


def _refuse_forgery(rules: Sequence[Rule], macrostep: Macrostep) -> None:
    """The proof takes any other event to come at any time, so this is all that it needs of actions."""
    for rule in rules:
        for transition in _taken_without_party(macrostep):
            if transition.route is RouteKind.EVENT and transition.event == rule.event:
                problem = f"{rule.event} came from no Gate, and may not take the route at {transition.origin}"
                raise _breach(rule, macrostep, problem)


def _taken_without_party(macrostep: Macrostep) -> Iterator[Transition]:
    for plan in macrostep.plans[1:] if _sender(macrostep) else macrostep.plans:
        yield from plan.transitions


def _breach(rule: Rule, macrostep: Macrostep, problem: str) -> Defective:
    return Defective(macrostep.fault(Broken(f"{problem}. The rule is that {rule} ({rule.origin}).")))
