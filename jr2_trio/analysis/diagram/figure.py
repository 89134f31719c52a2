"""What a diagram shows of a Machine: boxes within boxes, and arrows between them.

- A box's `id` is a letter and a number, so it is safe in any format. It depends only on the Machine.
- An arrow belongs to the innermost box that holds both its ends, and neither end holds the other. A transition
  into one's own substate starts from an `any` mark; one that stays put, or goes to an ancestor, is a line of text.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, assert_never

from jr2_trio.wire.base import Json, Wire
from jr2_trio.wire.docs import ChildMachineDoc, EffectDoc, MachineBodyDoc, MachineStateDoc, MachineTransitionDoc
from jr2_trio.wire.runs import RunChild, RunObservation

Kind: TypeAlias = Literal["atomic", "compound", "parallel", "final", "failure", "history", "machine", "start", "any"]
Role: TypeAlias = Literal["agent", "gate", "effect", "loop", "note"]

_LONGEST = 40


@dataclass(frozen=True)
class Line:
    role: Role
    text: str
    detail: str = ""

    @property
    def whole(self) -> str:
        return f"{self.text} {self.detail}".strip()


@dataclass(eq=False)
class Arrow:
    """Every transition from one box to another. `role` is the party that takes them, if only one does."""

    source: Box
    target: Box
    labels: list[str]
    role: Role | None = None


@dataclass(eq=False)
class Box:
    id: str
    kind: Kind
    title: str
    parent: Box | None
    lines: list[Line] = field(default_factory=list)
    children: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    child: ChildMachineDoc | None = None
    """For a child Machine, how its parent runs it."""
    is_crossed: bool = False
    """Whether an arrow crosses its border."""
    is_active: bool = False
    is_folded: bool = False

    @property
    def role(self) -> Role | None:
        """What a run waits for here."""
        return next((line.role for line in self.lines if line.role in ("agent", "gate", "effect")), None)

    def lineage(self) -> list[Box]:
        """The outermost box first, and this one last."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def walk(self) -> Iterator[Box]:
        yield self
        for child in self.children:
            yield from child.walk()


class Picture(Wire):
    """What to draw. The states that `run` is in are marked, and the child Machines in `folded` are closed."""

    doc: MachineBodyDoc
    run: RunObservation | None = None
    folded: Sequence[str] = ()
    styled: bool = True
    """Whether an SVG holds its own stylesheet."""

    def figure(self) -> Box:
        root = Box("b0", "machine", self.doc.id, None)
        _Drawing(self.doc, itertools.count(1)).fill(root)
        for box in root.walk():
            if box.child and box.id in self.folded:
                box.is_folded, box.children, box.arrows, box.lines = True, [], [], []
        if self.run is not None:
            _mark_active(root, self.run.value, self.run.children)
        return root


def _mark_active(box: Box, value: Json, children: Sequence[RunChild]) -> None:
    """Mark where a run is. `value` and `children` are those of its status."""
    box.is_active = True
    below = {value: {}} if isinstance(value, str) else value or {}
    for inner in box.children:
        if inner.child is not None:
            for live in children:
                if live.src == inner.child.src and (inner.child.via == "spawn" or live.id == inner.child.label):
                    _mark_active(inner, live.value, live.children)
        elif inner.kind not in ("start", "any") and inner.title in below:
            _mark_active(inner, below[inner.title], children)


def shortened(text: str, longest: int = _LONGEST) -> str:
    """The text as one short line, with nothing that XML or a terminal would not take as text."""
    line = "".join(each if each.isprintable() else "\ufffd" for each in " ".join(text.split()))
    return line if len(line) <= longest else f"{line[: longest - 1]}…"


class _Drawing:
    """One Machine's boxes. Each child Machine has a drawing of its own, since state ids are a Machine's."""

    def __init__(self, doc: MachineBodyDoc, numbers: Iterator[int]) -> None:
        self._doc, self._numbers = doc, numbers
        self._boxes: dict[str, Box] = {}

    def fill(self, box: Box) -> None:
        self._fill(box, self._doc.root)
        for transition in self._doc.transitions:
            self._add_transition(transition)

    def _add(self, parent: Box, kind: Kind, title: str) -> Box:
        box = Box(f"b{next(self._numbers)}", kind, title, parent)
        parent.children.append(box)
        return box

    def _fill(self, box: Box, state: MachineStateDoc) -> None:
        self._boxes[state.id] = box
        box.lines += self._lines(state)
        # An Open body with no Chart yet is only a list of what it lends, which starts nowhere.
        start = self._add(box, "start", "") if state.type == "compound" and self._doc.transitions else None
        for inner in state.states:
            fails = any(invoke.fail for invoke in inner.invoke)
            self._fill(self._add(box, "failure" if fails else inner.type, inner.key), inner)
        if start and state.initial:
            _connect(start, self._boxes[state.initial], None, None)
        for child in state.children:
            self._add_machine(box, child)

    def _add_machine(self, parent: Box, child: ChildMachineDoc) -> None:
        named = child.machine.id if child.machine else child.src
        box = self._add(parent, "machine", child.label if named == child.label else f"{child.label}: {named}")
        box.child = child
        if child.machine is None:
            box.lines.append(Line("note", "runs itself again"))
        else:
            _Drawing(child.machine, self._numbers).fill(box)

    def _lines(self, state: MachineStateDoc) -> Iterator[Line]:
        for seat in self._doc.seats:
            if seat.state == state.id:
                yield Line(seat.party, seat.agent or "Gate", ", ".join(seat.names))
        for invoke in state.invoke:
            if invoke.effect is not None:
                yield Line("effect", invoke.src, _about(invoke.effect))
        if state.description:
            yield Line("note", state.description)

    def _add_transition(self, transition: MachineTransitionDoc) -> None:
        source, label = self._boxes[transition.source], _label(transition)
        seats = (seat for seat in self._doc.seats if self._boxes[seat.state] in source.lineage())
        party = next((seat.party for seat in seats if transition.event in seat.names), None)
        for target in [self._boxes[id] for id in transition.targets] or [source]:
            if target in source.lineage():
                line = Line("loop", label, "" if target is source else f"→ {target.title}")
                source.lines += [] if line in source.lines else [line]
            elif source in target.lineage():
                mark = next((each for each in source.children if each.kind == "any"), None)
                _connect(mark or self._add(source, "any", "any state"), target, label, party)
            else:
                _connect(source, target, label, party)


def _connect(source: Box, target: Box, label: str | None, role: Role | None) -> None:
    above_source, above_target = source.lineage()[:-1], target.lineage()[:-1]
    owner = [box for box in above_source if box in above_target][-1]
    for crossed in set(above_source) ^ set(above_target):
        crossed.is_crossed = True
    arrow = next((each for each in owner.arrows if (each.source, each.target) == (source, target)), None)
    if arrow is None:
        owner.arrows.append(arrow := Arrow(source, target, [], role))
    if arrow.role != role:
        arrow.role = None
    if label is not None and label not in arrow.labels:
        arrow.labels.append(label)


def _label(transition: MachineTransitionDoc) -> str:
    if transition.guard is None:
        return transition.label
    return f"[{transition.guard}]" if transition.kind == "always" else f"{transition.label} [{transition.guard}]"


def _about(effect: EffectDoc) -> str:
    match effect.kind:
        case "command":
            return " ".join(effect.argv)
        case "http":
            return f"{effect.method} {effect.target}"
        case "dispatch":
            return f"starts {effect.workflow}"
        case "push":
            return "git push"
        case "function":
            return ""
        case _:
            assert_never(effect)
