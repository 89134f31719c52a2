"""Running a Machine every way that it can go, on the real step, and watching what really starts.

Nothing here uses the search, or the step's own record of approvals.
"""

from collections import deque
from dataclasses import dataclass, field

from jr2_trio.outcomes import Exited
from jr2_trio.statechart.chart import AGENT_FAULT, InvokeKind
from jr2_trio.statechart.commands import commands_between
from jr2_trio.statechart.parties import PARTIES, Party
from jr2_trio.statechart.saved import restore, save
from jr2_trio.statechart.signals import Defective, Deliver, Done, Fire, Moment, Settle
from jr2_trio.statechart.snapshot import LiveInvoke
from jr2_trio.statechart.step import start, step

MOMENT = Moment("run", "instance", 0)
OUTCOMES = [Done(Exited(code=code, tail="").wire()) for code in (0, 1)]


@dataclass
class Seen:
    starts: int = 0
    unapproved_starts: int = 0
    stopped_starts: list[str] = field(default_factory=list)
    states: set = field(default_factory=set)


def run_every_way(chart, coin, most_snapshots):
    seen, known, waiting = Seen(), set(), deque([(None, False)])
    while waiting and len(known) < most_snapshots:
        before, was_approved = waiting.popleft()
        for party, signal in _signals(before) if before else [(None, None)]:
            for taken in _under_all_guards(chart, before, party, signal, coin, seen):
                seen.states.update(state for _, actor in taken.snapshot.root.walk() for state in actor.active.states)
                if taken.ending is None:
                    by_gate = party is not None and party.sender.party == "gate" and signal.name == "approve"
                    is_approved = _watch(before, taken, was_approved or by_gate, seen)
                    if (key := (_shape(taken.snapshot.root), is_approved)) not in known:
                        known.add(key)
                        restarted = restore(chart, save(taken.snapshot), taken.snapshot.serial, MOMENT)
                        waiting.append((restarted, is_approved))
    return seen


def _watch(before, taken, is_approved, seen):
    root = taken.snapshot.root
    turns = [i.serial for _, actor in root.walk() for i in actor.invocations.values() if i.invoke.src == "coder"]
    for _, started in commands_between(before and before.root, root, taken.touched).start:
        if isinstance(started, LiveInvoke) and started.invoke.src == "publish":
            seen.starts += 1
            seen.unapproved_starts += not is_approved or any(turn < started.serial for turn in turns)
            is_approved = False
    return is_approved and not turns


def _signals(snapshot):
    for path, actor in snapshot.root.walk():
        yield from ((None, Fire(path, serial)) for serial in actor.timers)
        for running in actor.invocations.values():
            if running.invoke.kind is InvokeKind.EFFECT:
                yield from ((None, Settle(path, running.serial, outcome)) for outcome in OUTCOMES)
            if running.invoke.kind is InvokeKind.TURN:
                yield None, Deliver(path, AGENT_FAULT, {"reason": "it gave up"})
            if running.invoke.kind in PARTIES:
                party = Party(path, actor, running)
                yield from ((party, party.event(name, {})) for name in party.names)


def _under_all_guards(chart, before, party, signal, coin, seen):
    scripts = [()]
    while scripts:
        script = scripts.pop()
        coin.load(script)
        taken = None
        try:
            if party is None or party.would_move(signal, MOMENT):
                taken = step(before, signal, MOMENT) if before else start(chart, None, MOMENT)
        except Defective as defect:
            if "was not started" in str(defect):
                seen.stopped_starts.append(str(defect))
        answers = tuple(coin.answers.values())
        scripts += [(*answers[:at], True) for at in range(len(script), len(answers))]
        if taken is not None:
            yield taken


def _shape(actor):
    """All that its future depends on, without serial numbers."""
    return (
        actor.active.states,
        frozenset(actor.history.items()),
        tuple(running.invoke for running in actor.invocations.values()),
        tuple(getattr(timer.what, "delay", None) or timer.what.name for timer in actor.timers.values()),
        tuple(_shape(child) for child in actor.children.values()),
    )
