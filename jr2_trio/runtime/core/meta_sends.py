"""Events that name their Gates by `meta`, as a webhook's do: those that come now, and those that were kept.

A run takes each at most once, and takes what was kept for it, oldest first, before anything newer.

Whoever sent a kept event cannot have seen what the Gate shows, so it approves nothing. One that a rule waits for is
not delivered, nor is an `approve...` in a Workspace. Any other answer there lets a Push send nothing new.
"""

import logging
from contextlib import suppress

from jr2_trio.records import MarkRow
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.parties import Party, parties
from jr2_trio.statechart.snapshot import Actor
from jr2_trio.wire import limits
from jr2_trio.wire.errors import Conflict, Forbidden, NotFound

from . import gates, openings
from .draft import Draft, without
from .messages import KeptEvent, KeptOffered, SendByMeta

log = logging.getLogger("jr2.webhooks")

TAKEN = "taken-event"
"""The kind of the mark which says that some Gate has taken the event with that key. It holds its `last_run`."""


def send(draft: Draft, message: SendByMeta) -> bool:
    take_kept(draft, KeptOffered(message.kept))
    if message.key in draft.memory.sends:
        return True
    for gate in _open_gates(draft):
        if message.body["type"] in gate.names and gates.has_meta(gate, message.meta):
            with suppress(Conflict, Forbidden, NotFound):  # its guards or its `by` refuse, or the last send closed it
                gates.deliver(draft, gate.gate, message.body, message.caller)
                _note_taken(draft, message)
    return message.key in draft.memory.sends


def take_kept(draft: Draft, message: KeptOffered) -> None:
    """Each event that is taken may open a Gate for an older one, so the search then begins again."""
    while message.kept and _take_oldest(draft, message):
        pass


def _take_oldest(draft: Draft, message: KeptOffered) -> bool:
    root, memory = draft.root, draft.memory
    waiting: dict[int, tuple[KeptEvent, list[Party]]] = {}
    for gate in _open_gates(draft):
        for event in message.kept.waiting_for(draft.row, gates.meta_of(gate) or {}, draft.moment.now):
            if event.key not in memory.kept_taken and event.key not in memory.sends:
                waiting.setdefault(event.number, (event, []))[1].append(gate)
    for _, (event, matching) in sorted(waiting.items()):
        takers = [gate for gate in matching if root and _may_take(root, gate, event.body["type"], draft.row.id)]
        if sum(_took(draft, gate, event) for gate in takers):
            still_kept = without(draft.memory.kept_taken, lambda key: key not in message.kept)
            draft.memory = draft.memory._replace(kept_taken={**still_kept, event.key: event.number})
            _note_taken(draft, event)
            return True
    return False


def _may_take(root: Actor, gate: Party, name: str, run_id: str) -> bool:
    lineage = filter(None, (root.find(gate.path[:depth]) for depth in range(len(gate.path) + 1)))
    if name not in gate.names or any(rule.event == name for actor in lineage for rule in actor.chart.rules):
        return False
    return not (openings.is_approving(name) and openings.sandbox_around(root, gate.path, run_id))


def _took(draft: Draft, gate: Party, event: KeptEvent) -> bool:
    before = draft.memory, draft.answers, draft.writes
    try:
        gates.deliver(draft, gate.gate, event.body, event.caller, is_kept=True)
    except Exception as error:  # as for a request, a validator that raises costs the event and not the run
        if not isinstance(error, Conflict | Forbidden | NotFound):
            log.warning("run %s passed over the kept event %.100r: %s", draft.row.id, event.body["type"], error)
        draft.memory, draft.answers, draft.writes = before
        return False
    return True


def _note_taken(draft: Draft, event: SendByMeta | KeptEvent) -> None:
    if event.key not in draft.memory.sends:
        gates.keep_key(draft, event.key, "")
        expires = draft.moment.now + limits.WEBHOOK_MEMORY_DAYS * 86400
        draft.writes = [*draft.writes, MarkRow(TAKEN, event.key, expires, b"%d" % event.last_run)]


def _open_gates(draft: Draft) -> list[Party]:
    return list(parties(draft.root, InvokeKind.GATE)) if draft.root else []
