"""Delivering an event to an open Gate."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.parties import Party, parties
from jr2_trio.statechart.snapshot import Actor
from jr2_trio.store.records import RunRow
from jr2_trio.wire.errors import BadRequest, Conflict, NotFound

from . import memos, views
from .batch import Batch

_MOST_LISTED = 10


def receipt_key(key: str) -> str:
    return f"gate/{key}"


def deliver(batch: Batch, gate_id: str, body: Mapping[str, Any], key: str | None) -> None:
    if key is not None and batch.recall(memos.RECEIPT + receipt_key(key)):
        return
    gate = _find(batch.root, gate_id) if batch.root else None
    if gate is None:
        raise not_open(batch.row, batch.root, gate_id)
    name = body.get("type")
    if "sender" in body:
        raise BadRequest("jr2 sets `sender` itself. Leave it out.")
    if not isinstance(name, str) or name not in gate.names:
        problem = (
            f"{name!r:.100} is not accepted" if isinstance(name, str) else 'the body needs "type", an event\'s name'
        )
        raise BadRequest(f'{problem}. The Gate "{gate_id}" accepts: {", ".join(gate.names)}.')
    try:
        event = gate.event(name, {field: value for field, value in body.items() if field != "type"})
    except ValueError as error:
        raise BadRequest(f"the payload does not fit {name}: {error}") from None
    if not gate.would_move(event, batch.moment):
        now = gate.movable(batch.moment)
        why = "its guards refuse this payload" if name in now else f"it takes: {', '.join(now) or 'nothing'}"
        raise Conflict(f'the Gate "{gate_id}" does not take {name} now; {why}.', acceptsNow=now)
    batch.step(event, may_refuse=True)
    if key is not None:
        batch.keep_receipt(receipt_key(key), True)


def deliver_by_meta(batch: Batch, meta: Mapping[str, Any], body: Mapping[str, Any], key: str) -> bool:
    """Deliver to each of the run's Gates that has those items and takes the event. Returns whether one ever did."""
    if batch.recall(memos.RECEIPT + key):
        return True
    gates = parties(batch.root, InvokeKind.GATE) if batch.root else ()
    is_taken = False
    for gate_id in [gate.gate for gate in gates if body["type"] in gate.names and views.has_meta(gate, meta)]:
        with suppress(Conflict, NotFound):  # its guards refuse, or the send before this one closed it
            deliver(batch, gate_id, body, None)
            if not is_taken:
                batch.keep_receipt(key, is_taken := True)
    return is_taken


def _find(root: Actor, gate_id: str) -> Party | None:
    """A default id spells its Machine's path, so that among many children only one is looked at."""
    path: tuple[str, ...] = ()
    actor = root
    for part in gate_id.split("."):
        if part not in actor.children:
            break
        path, actor = (*path, part), actor.children[part]
    nearest = (Party(path, actor, each) for each in actor.invocations.values() if each.invoke.kind is InvokeKind.GATE)
    for candidates in (nearest, parties(root, InvokeKind.GATE)):
        for gate in candidates:
            if gate.gate == gate_id:
                return gate
    return None


def not_open(row: RunRow, root: Actor | None, gate_id: str) -> NotFound:
    if root is None:
        return NotFound(f"run {row.id} is {views.standing(row)}, so it has no open Gate.")
    ids = [gate.gate for gate in parties(root, InvokeKind.GATE)]
    listed = ", ".join(ids[:_MOST_LISTED]) + (", ..." if len(ids) > _MOST_LISTED else "")
    return NotFound(f"run {row.id} has no open Gate {gate_id!r:.200}. Open now: {listed or 'none'}.")
