"""Answering an Agent's picks.

A pick that starts work below the Agent's state is *held* until that state is at Rest again or is left. Its hold is
saved with the steps that it follows, so it survives a restart. Its answer is the last reply from below, unless an
action called `answer`.
"""

from collections.abc import Callable, Iterator
from typing import Any

from jr2_harness.protocol.picks import AgentDeliveryReceipt, EventAnswer, OutputAnswer, PickAnswer, Sender, ValueAnswer
from jr2_trio.records import JsonObject
from jr2_trio.statechart.chart import InvokeKind, Node
from jr2_trio.statechart.macrostep import Macrostep
from jr2_trio.statechart.parties import Party
from jr2_trio.statechart.signals import Deliver, Done, Moment, Settle
from jr2_trio.statechart.snapshot import Actor
from jr2_trio.statechart.step import Step

from .state import HeldPick, KeptPick, Memory, party_at

Show = Callable[[str, JsonObject], None]


def delivery_key(delivery_id: str) -> str:
    return f"delivery/{delivery_id}"


def allowed(party: Party | None, moment: Moment) -> list[str]:
    return party.movable(moment) if party is not None and party.at_rest() else []


def follow(memory: Memory, root: Actor | None, step: Step, moment: Moment, picker: int | None, show: Show) -> Memory:
    """Bring each hold up to date with a step, and answer those that are over. `picker` is the Turn that made it."""
    for hold in memory.holds.values():
        is_own_step = hold.turn == picker
        party = party_at(root, hold.path, hold.turn)
        macrosteps = [macrostep for macrostep in step.macrosteps if macrostep.path == hold.path]
        if not macrosteps and party is not None:
            continue
        state = macrosteps[0].actor.chart.by_keys.get(hold.state) if macrosteps else None
        replied = False
        if state is not None:
            hold, replied = _take_replies(hold, state, macrosteps, is_own_step, show)
        news: dict[str, Any] = {}
        if party is not None and not party.at_rest():
            news = {"outstanding": True, "since": hold.since}
        elif hold.answer is not None or not is_own_step:
            is_stopped = party is None and not is_own_step and not replied
            news = {"answered": True, "answer": hold.answer, "stopped": is_stopped or None}
        elif party is not None and state is not None and _came_straight_back(state, macrosteps):
            news = {"answered": True, "straight_back": True}
        receipt = AgentDeliveryReceipt(
            delivery_id=hold.delivery_id,
            event=hold.pick,
            moved=True,
            turn_complete=party is None,
            allowed=allowed(party, moment),
            **news,
        )
        memory = _with_receipt(memory, hold, receipt, is_polled=not is_own_step or bool(receipt.outstanding))
    return memory


def _with_receipt(memory: Memory, hold: HeldPick, receipt: AgentDeliveryReceipt, *, is_polled: bool) -> Memory:
    holds = {**memory.holds, hold.turn: hold}
    if not receipt.outstanding:
        del holds[hold.turn]
    memory = memory._replace(holds=holds, last_picks={**memory.last_picks, hold.turn: receipt})
    if is_polled:
        kept = KeptPick(hold.sandbox, receipt, hold.turn)
        memory = memory._replace(picks={**memory.picks, delivery_key(hold.delivery_id): kept})
    if receipt.turn_complete and receipt.answered and hold.conversation:
        # The Turn is over before it could read its answer, so the conversation's next Turn is told.
        answer = receipt.answer and receipt.answer.model_dump(mode="json")
        notice = {"kind": "pick-answer", "pick": hold.pick, "answer": answer, "stopped": bool(receipt.stopped)}
        notices = [*memory.notices.get(hold.conversation, ()), notice]
        memory = memory._replace(notices={**memory.notices, hold.conversation: notices})
    return memory


def _take_replies(
    hold: HeldPick, state: Node, macrosteps: list[Macrostep], is_own_step: bool, show: Show
) -> tuple[HeldPick, bool]:
    """The hold with its latest answer, and whether the work below the Agent's state is what moved the Machine."""
    from_below = False
    for index, macrostep in enumerate(macrosteps):
        is_pick = is_own_step and index == 0
        is_reply = not is_pick and any(source.within(state) for source in _sources(macrostep))
        from_below |= is_reply
        if is_reply and (reply := _reply(hold, macrostep, show)) is not None and not hold.chosen:
            hold = hold.model_copy(update={"answer": reply})
        for source, value in macrostep.answers:
            if is_pick or source is state or source.within(state):
                hold = hold.model_copy(update={"answer": ValueAnswer(value=value), "chosen": True})
    return hold, from_below


def _sources(macrostep: Macrostep) -> Iterator[Node]:
    """The states whose work set the macrostep off."""
    signal = macrostep.signal
    if macrostep.invoke is not None:
        yield macrostep.invoke.state
    elif isinstance(signal, Deliver) and signal.sender is not None:
        is_gate = signal.sender.party == "gate"
        left = (state for plan in macrostep.plans for state in plan.exits)
        for state in (*left, *macrostep.actor.active.states):
            for invoke in state.invokes:
                if invoke.kind is (InvokeKind.GATE if is_gate else InvokeKind.TURN):
                    yield from [state] if signal.sender.id == (invoke.id if is_gate else invoke.src) else []
    elif macrostep.plans:
        yield from (transition.source for transition in macrostep.plans[0].transitions)


def _reply(hold: HeldPick, macrostep: Macrostep, show: Show) -> PickAnswer | None:
    signal = macrostep.signal
    if isinstance(signal, Deliver) and signal.sender is not None:
        sender = Sender(party=signal.sender.party, id=signal.sender.id)
        return EventAnswer(event=signal.name, sender=sender, payload=dict(signal.data))
    if isinstance(signal, Settle) and macrostep.invoke is not None:
        if isinstance(signal.result, Done):
            return OutputAnswer(actor=macrostep.invoke.src, output=signal.result.output)
        error = {"child": macrostep.invoke.src, "error": str(signal.result)}
        show("child-error", {"agent": hold.agent, "pick": hold.pick, **error})
    return None


def _came_straight_back(state: Node, macrosteps: list[Macrostep]) -> bool:
    entered = (entry.state for macrostep in macrosteps for plan in macrostep.plans for entry in plan.entries)
    return any(below.within(state) and below not in macrosteps[-1].actor.active.states for below in entered)
