"""Delivering an event to an open Gate."""

import hashlib
import json
from difflib import get_close_matches
from itertools import islice
from typing import Any

from pydantic import BaseModel

from jr2_trio.records import JsonObject, RunRow
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.parties import Party, parties
from jr2_trio.statechart.snapshot import Actor
from jr2_trio.wire import limits
from jr2_trio.wire.bodies import misfit_refusal
from jr2_trio.wire.callers import INSTANCE, Identity
from jr2_trio.wire.errors import BadRequest, Conflict, Forbidden, NotFound

from . import attribution, openings
from .draft import Draft, latest
from .messages import SendToGate
from .state import Memory

_MOST_LISTED = 10
_MOST_COMPARED = 100


def send(draft: Draft, message: SendToGate) -> None:
    if message.key is not None and is_repeat(draft.memory, message):
        return
    deliver(draft, message.gate, message.body, message.caller, opening=message.opening, by_person=True)
    if message.key is not None:
        keep_key(draft, _key_of(message), _digest_of(message))


def is_repeat(memory: Memory, message: SendToGate) -> bool:
    """Whether the run has taken this under its key. Raises `Conflict` if the key came with something else."""
    taken = memory.sends.get(_key_of(message))
    if taken and taken != _digest_of(message):
        raise Conflict(
            "that idempotency key has been used with another event, Gate or opening. Use a new key for this one."
        )
    return taken is not None


def _key_of(message: SendToGate) -> str:
    """Each Caller has keys of its own."""
    return f"gate/{message.key}" if message.caller == INSTANCE else f"gate-of/{message.caller.id} {message.key}"


def _digest_of(message: SendToGate) -> str:
    return digest([message.gate, message.body, message.opening])


def keep_key(draft: Draft, key: str, event_digest: str) -> None:
    draft.memory = draft.memory._replace(sends=latest({**draft.memory.sends, key: event_digest}, limits.RECEIPTS))


def deliver(
    draft: Draft,
    gate_id: str,
    body: JsonObject,
    caller: Identity,
    *,
    opening: int | None = None,
    by_person: bool = False,
    is_kept: bool = False,
) -> None:
    root = draft.root
    gate = find(root, gate_id) if root else None
    if opening is not None:
        openings.refuse_stale(draft.row, draft.memory, gate_id, gate, opening)
    if gate is None:
        raise not_open(draft.row, root, gate_id)
    if why := attribution.refusal_of(gate, draft.memory, caller):
        raise Forbidden(f'the Gate "{gate_id}" does not take the answer of {caller.id}: {why}.')
    present = openings.number_of(draft.memory, gate.invocation)
    if opening is None and by_person and caller != INSTANCE and gate_id in draft.memory.closed:
        raise Conflict(
            f'nothing was done: the Gate "{gate_id}" has been open before, so an answer must name its opening. '
            f"Look at what it shows now, and answer opening {present}.",
            acceptsNow=[],
            opening=present,
        )
    name = body.get("type")
    if "sender" in body:
        raise BadRequest("jr2 sets `sender` itself. Leave it out.")
    if not isinstance(name, str) or name not in gate.names:
        problem = (
            f"{name!r:.100} is not accepted" if isinstance(name, str) else 'the body needs "type", an event\'s name'
        )
        raise BadRequest(f'{problem}. The Gate "{gate_id}" accepts: {", ".join(gate.names)}.')
    try:
        payload = {field: value for field, value in body.items() if field != "type"}
        event = gate.event(name, payload, caller.id, caller.groups or ())
        if by_person and isinstance(event.payload, BaseModel):
            _refuse_misspelt(payload, event.payload)
    except ValueError as error:
        raise misfit_refusal(f"the payload does not fit {name}", error) from None
    if not gate.would_move(event, draft.moment):
        now = gate.movable(draft.moment)
        why = "its guards refuse this payload" if name in now else f"it takes: {', '.join(now) or 'nothing'}"
        raise Conflict(f'the Gate "{gate_id}" does not take {name} now; {why}.', acceptsNow=now)
    attribution.record_answer(draft, caller, gate, present, name)
    openings.note_answer(draft, gate, name, by_person=by_person, is_kept=is_kept)
    draft.step(event, may_refuse=True)


def _refuse_misspelt(given: JsonObject, event: BaseModel) -> None:
    """Unknown fields are dropped, but an answer cannot be taken back, so one meant for an optional field is refused."""
    fields = type(event).model_fields
    unset = [name for name in fields if name not in event.model_fields_set]
    if not unset or event.model_extra is not None:
        return
    known = {*fields, *(field.alias for field in fields.values())}
    for name in islice((name for name in given if name not in known), _MOST_COMPARED):
        if meant := get_close_matches(name[:100].lower(), unset, n=1, cutoff=0.8):
            raise ValueError(f"it has no field {name!r:.100}. Did you mean {meant[0]!r}?")


def find(root: Actor, gate_id: str) -> Party | None:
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
        return NotFound(f"run {row.id} is {row.standing}, so it has no open Gate.")
    ids = [gate.gate for gate in parties(root, InvokeKind.GATE)]
    listed = ", ".join(ids[:_MOST_LISTED]) + (", ..." if len(ids) > _MOST_LISTED else "")
    return NotFound(f"run {row.id} has no open Gate {gate_id!r:.200}. Open now: {listed or 'none'}.")


def meta_of(gate: Party) -> dict[str, Any] | None:
    meta: dict[str, Any] | None = (gate.invocation.input or {}).get("meta")
    return meta


def has_meta(gate: Party, items: JsonObject) -> bool:
    has = meta_of(gate) or {}
    return all(key in has and has[key] == value for key, value in items.items())


def digest(value: object) -> str:
    """Of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
