"""An Agent's picks: whether one is taken, and what it is answered with.

A pick that starts work below the Agent's state is *held* until that state is at Rest again or is left. Its hold
is a memo, so it is saved with the steps that it follows and survives a restart. Its answer is the last reply from
below, unless an action called `answer`.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from jr2_trio.actors.conversations import notices_key
from jr2_trio.actors.host import Row
from jr2_trio.statechart.chart import InvokeKind, Node
from jr2_trio.statechart.macrostep import Macrostep
from jr2_trio.statechart.parties import Party, menu_of
from jr2_trio.statechart.signals import Deliver, Done, Moment, Path, Settle
from jr2_trio.statechart.snapshot import Actor
from jr2_trio.statechart.step import Step
from jr2_trio.wire.base import instant
from jr2_trio.wire.errors import BadRequest, Conflict

from . import memos

if TYPE_CHECKING:
    from .batch import Batch

DELIVERY = "delivery/"


def party_at(root: Actor | None, path: Path, serial: int) -> Party | None:
    actor = root and root.find(path)
    return Party(path, actor, actor.invocations[serial]) if actor and serial in actor.invocations else None


def allowed(party: Party | None, moment: Moment) -> list[str]:
    return party.movable(moment) if party is not None and party.at_rest() else []


def deliver(batch: Batch, party: Party, turn: Row, body: Mapping[str, Any]) -> dict[str, Any]:
    """Step a pick of the Turn whose ledger row is `turn`, and give its receipt in wire form."""
    invocation = party.invocation
    serial, agent = invocation.serial, invocation.invoke.src
    hold = batch.recall(f"{memos.HOLD}{serial}")
    if hold is not None or not party.at_rest():
        more = {"outstanding": hold["pick"]} if hold else {}
        raise Conflict("the Workflow is still working; wait for its answer.", refused="outstanding", allowed=[], **more)
    name, event = _checked(batch, party, body)
    receipt: dict[str, Any] = {"deliveryId": str(uuid.uuid4()), "event": name, "moved": False, "turnComplete": False}
    if event is None or not party.would_move(event, batch.moment):
        return receipt | {"allowed": allowed(party, batch.moment)}
    batch.show("pick", {"agent": agent, "endpoint": turn["endpoint"], "event": name, "payload": event.data})
    hold = {
        **receipt,
        "moved": True,
        "agent": agent,
        "pick": name,
        "since": instant(batch.moment.now).isoformat(),
        "turn": serial,
        "path": party.path,
        "state": invocation.invoke.state.keys,
        "conversation": turn.get("base"),
        "sandbox": turn.get("sandbox"),
        "own_step": True,
    }
    batch.remember(f"{memos.HOLD}{serial}", hold)
    if batch.step(event) is None:  # a defect has ended the run, and the pick is kept for a resume
        return receipt | {"moved": True, "turnComplete": True, "allowed": []}
    current: dict[str, Any] = batch.recall(memos.last_pick(serial))
    return current


def _checked(batch: Batch, party: Party, body: Mapping[str, Any]) -> tuple[str, Deliver | None]:
    """The event is None for a pick that is on the Menu but belongs to another state."""
    name = body.get("type")
    menu = menu_of(party.actor.chart, party.invocation.invoke.src)
    try:
        if "sender" in body:
            raise ValueError("jr2 sets `sender` itself. Leave it out.")
        if name not in menu:
            raise ValueError(f"{name!r:.100} is not on the Menu, which has: {', '.join(menu)}.")
        payload = {key: value for key, value in body.items() if key != "type"}
        return name, party.event(name, payload) if name in party.names else None
    except ValueError as error:
        raise BadRequest(str(error), allowed=allowed(party, batch.moment)) from None


def follow(batch: Batch, step: Step) -> None:
    """Bring each hold up to date with a step, and answer those that are over."""
    for key, saved in batch.recall_all(memos.HOLD).items():
        hold, path = dict(saved), tuple(saved["path"])
        own_step = hold.pop("own_step", False)
        party = party_at(batch.root, path, hold["turn"])
        macrosteps = [macrostep for macrostep in step.macrosteps if macrostep.path == path]
        if not macrosteps and party is not None:
            continue
        state = macrosteps[0].actor.chart.by_keys.get(hold["state"]) if macrosteps else None
        replied = state is not None and _hear_replies(batch, hold, state, macrosteps, own_step)
        receipt = {field: hold[field] for field in ("deliveryId", "event", "moved")}
        receipt |= {"turnComplete": party is None, "allowed": allowed(party, batch.moment)}
        is_outstanding = party is not None and not party.at_rest()
        if is_outstanding:
            receipt |= {"outstanding": True, "since": hold["since"]}
        elif "answer" in hold or not own_step:
            receipt |= {"answered": True, "answer": hold.get("answer")}
            if party is None and not own_step and not replied:
                receipt["stopped"] = True
        elif party is not None and state is not None and _came_straight_back(state, macrosteps):
            receipt |= {"answered": True, "straightBack": True}
        batch.remember(key, hold if is_outstanding else None)
        batch.remember(memos.last_pick(hold["turn"]), receipt)
        if not own_step or is_outstanding:
            batch.keep_receipt(DELIVERY + hold["deliveryId"], [hold["sandbox"], receipt])
        if party is None and receipt.get("answered") and hold["conversation"]:
            _leave_notice(batch, hold, receipt)


def _hear_replies(batch: Batch, hold: dict[str, Any], state: Node, macrosteps: list[Macrostep], own_step: bool) -> bool:
    """Whether the work below the Agent's state is what moved the Machine."""
    from_below = False
    for index, macrostep in enumerate(macrosteps):
        is_pick = own_step and index == 0
        sources = [] if is_pick else list(_sources(macrostep))
        is_reply = any(source.within(state) for source in sources)
        from_below |= is_reply
        if is_reply and (reply := _reply(batch, hold, macrostep)) is not None and not hold.get("chosen"):
            hold["answer"] = reply
        for source, value in macrostep.answers:
            if is_pick or source is state or source.within(state):
                hold["answer"], hold["chosen"] = {"kind": "answer", "value": value}, True
    return from_below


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


def _reply(batch: Batch, hold: Row, macrostep: Macrostep) -> Row | None:
    signal = macrostep.signal
    if isinstance(signal, Deliver) and signal.sender is not None:
        sender = {"party": signal.sender.party, "id": signal.sender.id}
        return {"kind": "event", "event": signal.name, "sender": sender, "payload": signal.data}
    if isinstance(signal, Settle) and macrostep.invoke is not None:
        if isinstance(signal.result, Done):
            return {"kind": "output", "actor": macrostep.invoke.src, "output": signal.result.output}
        error = {"child": macrostep.invoke.src, "error": str(signal.result)}
        batch.show("child-error", {"agent": hold["agent"], "pick": hold["pick"], **error})
    return None


def _came_straight_back(state: Node, macrosteps: list[Macrostep]) -> bool:
    entered = (entry.state for macrostep in macrosteps for plan in macrostep.plans for entry in plan.entries)
    return any(below.within(state) and below not in macrosteps[-1].actor.active.states for below in entered)


def _leave_notice(batch: Batch, hold: Row, receipt: Row) -> None:
    """The Turn is over before it could read its answer, so the conversation's next Turn is told."""
    notice = {"kind": "pick-answer", "pick": hold["pick"], "answer": receipt["answer"], "stopped": "stopped" in receipt}
    key = notices_key(hold["conversation"])
    batch.remember(key, [*(batch.recall(key) or []), notice])
