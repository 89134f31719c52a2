"""Sending an event to the Gates that its `meta` names, and keeping it for later when none takes it.

A run is offered what was kept for it whenever one of its Gates opens or is restored, and whenever an event is kept
while a Gate of its is open. So neither can slip past the other, whichever is saved first.
"""

from collections.abc import Iterable
from typing import NamedTuple

from jr2_trio.records import JsonObject
from jr2_trio.wire.callers import INSTANCE, Identity
from jr2_trio.wire.errors import BadRequest, StoreError, TooLarge, Unavailable

from .checkpoints import Checkpoints
from .core import gates
from .core import messages as m
from .core.commit import Commit
from .core.meta_sends import TAKEN
from .core.state import RunState
from .gate_index import GateIndex
from .kept_events import KeptEvents
from .run import HostedRun
from .runs import RunRegistry


class Routed(NamedTuple):
    answered: list[str]
    """The runs that took the event."""
    is_kept: bool


class EventRouter:
    """Implements `Subscriber`."""

    def __init__(self, runs: RunRegistry, work: Checkpoints) -> None:
        self._runs, self._work, self._index = runs, work, GateIndex()
        self.kept = KeptEvents(runs.store)
        runs.subscribers.append(self)
        runs.on_restore = self._restored

    def committed(self, commit: Commit) -> None:
        if commit.draft.moves_gates or commit.draft.restarts or commit.row_changed:
            self._offer(commit.state, self._index.follow(commit))

    def ended(self, state: RunState) -> None:
        pass

    def _restored(self, state: RunState) -> None:
        self._offer(state, self._index.add(state))

    def _offer(self, state: RunState, metas: Iterable[JsonObject]) -> None:
        if self.kept:
            now = self._runs.env.clock.now()
            waiting = (event for meta in metas for event in self.kept.waiting_for(state.row, meta, now))
            if any(event.key not in state.memory.kept_taken for event in waiting):
                self._runs.hosted[state.row.id].report(m.KeptOffered(self.kept))

    def _candidates(self, send: m.SendByMeta, workflow: str | None) -> list[HostedRun]:
        """Oldest first, every live run that it is for and that has a Gate with its items, and perhaps others."""
        hosted = self._runs.hosted
        rows = [hosted[run_id].state.row for run_id in self._index.candidates(send.meta) if run_id in hosted]
        numbered = ((row.run, row.id) for row in rows if row.run <= send.last_run and workflow in (None, row.workflow))
        return [hosted[run_id] for _, run_id in sorted(numbered)]

    async def send(
        self,
        meta: JsonObject,
        body: JsonObject,
        key: str,
        *,
        workflow: str | None = None,
        may_keep: bool = True,
        caller: Identity = INSTANCE,
    ) -> Routed:
        """Return once it is taken or kept, on disk. A run takes each `key` once, and a kept one stays a kept one.

        A repeat reaches no run that started after the first, which may be one that the same delivery started.
        A run whose Gate finds fault with the event does not keep it from the others, but its refusal is raised.
        """
        await self._runs.wait_restored()
        if key in self.kept:
            return Routed([], True)
        last_run = self._runs.store.last_run  # first, since a repeat may race the send that it repeats
        last_run = await self._runs.store.mark(TAKEN, key) or last_run
        answered, refusal, message = [], None, m.SendByMeta(meta, body, key, last_run, self.kept, caller=caller)
        for run in self._candidates(message, workflow):
            try:
                if await self._send_to(run, message):
                    answered.append(run.state.row.id)
            except (BadRequest, TooLarge) as error:
                refusal = error
        if refusal is not None:
            raise refusal
        return Routed(answered, not answered and may_keep and await self._keep(message, workflow))

    async def _send_to(self, run: HostedRun, message: m.SendByMeta) -> bool:
        if matching := [gate for gate in run.state.gates() if gates.has_meta(gate, message.meta)]:
            await self._work.before_answer(run, matching, is_named=False)
        return bool(matching) and self._runs.hosted.get(run.state.row.id) is run and await run.ask(message)

    async def _keep(self, message: m.SendByMeta, workflow: str | None) -> bool:
        self._runs.refuse_if_stopping()
        try:
            return await self.kept.keep(message, workflow, self._runs.env.clock.now())
        except StoreError as error:
            raise Unavailable(f"no Gate took the event, and it could not be kept, since {error}") from None
        finally:  # it is kept even if its sender has gone
            for run in self._candidates(message, workflow):
                self._offer(run.state, filter(None, map(gates.meta_of, run.state.gates())))
