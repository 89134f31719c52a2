"""A run's Steering messages: whom each is for, and what became of it.

A message belongs to one Agent of one Machine instance. It is `held` until a Harness says that it is in a conversation,
or until that instance ends. A stop is kept apart, under its Turn's serial, and closes the Turn to picks from the save
that takes it, so nothing that the Agent does afterwards can move the run.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from jr2_trio.records import JsonObject, RunRow
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.macrostep import Macrostep
from jr2_trio.statechart.signals import Moment, Path
from jr2_trio.statechart.snapshot import Actor
from jr2_trio.wire import limits
from jr2_trio.wire.base import instant
from jr2_trio.wire.callers import INSTANCE
from jr2_trio.wire.errors import BadRequest, Conflict, Forbidden, TooLarge, TooMany
from jr2_trio.wire.steering import AgentSlot, Steer, SteeringAuthor, SteeringMessage, SteeringReceipt

from .messages import SteerAgent
from .state import KeptSteering, Memory, RunState, turn_record

_MOST_LISTED = 10


class LiveAgent(NamedTuple):
    """One Agent of one live Machine. `turns` has the serial of each of its Turns that is open."""

    name: str
    path: Path
    machine: int
    steerable: bool
    turns: tuple[int, ...]

    def view(self) -> AgentSlot:
        return AgentSlot(agent=self.name, open=bool(self.turns), steerable=self.steerable)


def slot_name(path: Path, agent: str) -> str:
    return f"{'/'.join(path) or 'root'}/{agent}"


def slots(state: RunState) -> Iterator[LiveAgent]:
    def is_open(serial: int) -> bool:
        record = turn_record(state.intents.get(serial))
        return serial not in state.memory.stops and not (record and record.faulted)

    for path, actor in state.root.walk() if state.root else ():
        agents = {each.src: each.slot for each in actor.chart.invokes() if each.kind is InvokeKind.TURN}
        for name, agent in agents.items():
            running = (each for each in actor.invocations.values() if each.invoke.kind is InvokeKind.TURN)
            turns = tuple(each.serial for each in running if each.invoke.src == name and is_open(each.serial))
            yield LiveAgent(slot_name(path, name), path, actor.serial, agent.steerable, turns)


def messages(memory: Memory) -> list[SteeringMessage]:
    """Oldest first."""
    return [kept.message for kept in _in_order(memory)]


def held_for(memory: Memory, name: str) -> list[SteeringMessage]:
    return [message for message in messages(memory) if message.outcome == "held" and message.agent == name]


# Taking a message


def earlier_receipt(memory: Memory, request: SteerAgent) -> SteeringReceipt | None:
    """What the run answered when it took this under its key. Raises `Conflict` if the key came with another."""
    for kept in memory.steering.values() if request.key else ():
        if kept.key == request.key:
            if kept.digest != request.digest:
                raise Conflict("that idempotency key has been used with another message. Use a new key for this one.")
            return SteeringReceipt(id=kept.message.id, agent=kept.message.agent, open=kept.was_open)
    return None


def not_live(row: RunRow) -> Conflict:
    why = {"queued": "is queued", "error": "is stopped by an error", "drifted": "has drifted"}
    return Conflict(f"run {row.id} {why.get(row.standing, 'has ended')}, so it has no Agent to steer.")


def take(state: RunState, request: SteerAgent, moment: Moment) -> tuple[Memory, SteeringReceipt]:
    """A Caller's message, or the `RequestError` that refuses it."""
    memory, order = state.memory, request.order
    if receipt := earlier_receipt(memory, request):
        return memory, receipt
    _check(order)
    if state.root is None:
        raise not_live(state.row)
    slot = _meant(list(slots(state)), order.agent)
    if order.stop and not slot.turns:
        raise Conflict(f"{slot.name} has no Turn to stop.")
    if not order.stop and len(held_for(memory, slot.name)) >= limits.STEERING_HELD:
        raise TooMany(f"{limits.STEERING_HELD} messages wait for {slot.name}, which is the limit. Let it hear them.")
    author = SteeringAuthor(kind="caller", name=None if request.caller == INSTANCE else request.caller.id)
    kept = _new(memory, moment, slot.path, slot.machine, slot.name, author, order)
    kept = kept._replace(key=request.key, digest=request.digest, was_open=bool(slot.turns))
    if order.stop:
        memory = memory._replace(stops={**memory.stops, **dict.fromkeys(slot.turns, kept.message)})
    return _keep(memory, [kept]), SteeringReceipt(id=kept.message.id, agent=slot.name, open=kept.was_open)


def take_from_actions(memory: Memory, macrostep: Macrostep, moment: Moment) -> Memory:
    """An action cannot be refused, so past the limit the oldest message that no Caller sent makes room."""
    for order in macrostep.steers:
        name = slot_name(macrostep.path, order.agent)
        author = SteeringAuthor(kind="source" if order.source else "workflow", name=order.source or None)
        kept = _new(memory, moment, macrostep.path, macrostep.actor.serial, name, author, Steer(text=order.text))
        memory = _keep(memory, [kept])
        if len(held := held_for(memory, name)) > limits.STEERING_HELD:
            oldest = next(message for message in held if message.author.kind != "caller")
            memory = _keep(memory, [_settled(memory.steering[oldest.id], "not-delivered")])
    return memory


def _check(order: Steer) -> None:
    if order.stop and order.interrupt:
        raise BadRequest("ask for `interrupt` or for `stop`, not both.")
    if not order.stop and not order.text.strip():
        raise BadRequest("the text is blank. Say what the Agent should hear.")
    if len(order.text.encode()) > limits.STEERING_BYTES:
        raise TooLarge(f"the text is longer than the limit of {limits.STEERING_BYTES:,} bytes.")


def _meant(live: list[LiveAgent], name: str | None) -> LiveAgent:
    named = [slot for slot in live if slot.name == name]
    named = named or [slot for slot in live if name is None or slot.name.endswith(f"/{name}")]
    if not named:
        what = "no live Agent" if name is None else f"no live Agent {name!r:.200}"
        raise Conflict(f"the run has {what}. It has: {_listed(live)}.", agents=_views(live))
    steerable = [slot for slot in named if slot.steerable]
    if not steerable:
        raise Forbidden(f"{named[0].name} has steerable=False, so only its own Machine may steer it.")
    if len(steerable) > 1:
        raise BadRequest(f"say which Agent is meant: {_listed(steerable)}.", agents=_views(steerable))
    return steerable[0]


def _listed(found: list[LiveAgent]) -> str:
    more = f" and {len(found) - _MOST_LISTED} more" if len(found) > _MOST_LISTED else ""
    return (", ".join(slot.name for slot in found[:_MOST_LISTED]) or "none") + more


def _views(found: list[LiveAgent]) -> list[JsonObject]:
    return [slot.view().model_dump() for slot in found]


def _new(
    memory: Memory, moment: Moment, path: Path, machine: int, name: str, author: SteeringAuthor, order: Steer
) -> KeptSteering:
    number = max((kept.number for kept in memory.steering.values()), default=0) + 1
    message = SteeringMessage(
        id=f"{moment.run_id[:8]}-{number}",
        agent=name,
        author=author,
        text=order.text,
        at=instant(moment.now),
        outcome="held" if order.text.strip() else "heard",  # a bare stop leaves nothing to be told
        interrupt=order.interrupt or None,
        stop=order.stop or None,
    )
    return KeptSteering(message, number, path, machine)


# What becomes of it


def hear(memory: Memory, entries: Iterable[JsonObject]) -> tuple[Memory, list[JsonObject]]:
    """A Harness names a message by its id, maybe more than once. The conversation gets its text, once."""
    filled = []
    for entry in entries:
        if entry["type"] != "steering":
            filled.append(entry)
        elif (kept := memory.steering.get(entry["id"])) and kept.message.outcome != "heard":
            memory = _keep(memory, [_settled(kept, "heard")])
            filled.append({**entry, "name": kept.message.author.name, "text": kept.message.text})
    return memory, filled


def drop_orphans(memory: Memory, root: Actor | None) -> Memory:
    """Give up the held messages whose Machine instance has ended. `root` is None if the whole run has."""

    def is_orphan(kept: KeptSteering) -> bool:
        actor = root and root.find(kept.path)
        return actor is None or actor.serial != kept.machine

    orphans = [kept for kept in memory.steering.values() if kept.message.outcome == "held" and is_orphan(kept)]
    return _keep(memory, [_settled(kept, "not-delivered") for kept in orphans]) if orphans else memory


def _settled(kept: KeptSteering, outcome: Literal["heard", "not-delivered"]) -> KeptSteering:
    return kept._replace(message=kept.message.model_copy(update={"outcome": outcome}))


def _keep(memory: Memory, changed: list[KeptSteering]) -> Memory:
    memory = memory._replace(steering={**memory.steering, **{kept.message.id: kept for kept in changed}})
    ordered = _in_order(memory)
    older, latest = ordered[: -limits.STEERING_KEPT], ordered[-limits.STEERING_KEPT :]
    waiting = [kept for kept in older if kept.message.outcome == "held"]
    return memory._replace(steering={kept.message.id: kept for kept in (*waiting, *latest)})


def _in_order(memory: Memory) -> list[KeptSteering]:
    return sorted(memory.steering.values(), key=lambda kept: kept.number)
