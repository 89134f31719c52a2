"""Starting a new run from a checkpoint of another, which is only read.

A fork is planned, rehearsed as an `advance` that is not committed, and then saved in one transaction, with its own
copy of all that it needs. Its git objects are linked first, beside a mark that the save then makes needless. So a kill
leaves one whole fork, or a marked folder with no run, which the next start deletes.
"""

import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import trio
from pydantic_core import to_json

from jr2_harness.protocol.turns import LARGEST_HISTORY
from jr2_trio.actors.forks import Lineage, conversation_name, fault_note, is_named, suffix_of
from jr2_trio.analysis.providers import agents_of, choice_refusals
from jr2_trio.records import ConversationRow, HistoryRow, ProgressRow, RunRow, StoredRun
from jr2_trio.sandbox.work.objects import ObjectStore, share_objects
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.parties import parties
from jr2_trio.statechart.saved import Misfit
from jr2_trio.statechart.signals import Fault, Moment
from jr2_trio.statechart.snapshot import Actor, Snapshot
from jr2_trio.wire import limits
from jr2_trio.wire.base import instant
from jr2_trio.wire.callers import INSTANCE, Identity
from jr2_trio.wire.errors import BadRequest, Conflict, DriftError, Forbidden, RequestError, TooLarge, Unavailable
from jr2_trio.wire.forks import Fork, ForkLink, ForkReport, RepeatableEffect
from jr2_trio.wire.steering import Steer

from .checkpoints import Checkpoints
from .core import checkpoints, forks, steering
from .core import messages as m
from .core.advance import advance
from .core.checkpoints import Checkpoint
from .core.gates import digest
from .core.state import Code, Memory, RunState, state_of
from .restoring import changes_of, current_workflow, fit
from .run import HostedRun
from .runs import RunRegistry
from .workflows import FixedCatalog

_MARK = "being-forked"
_NOT_SENT = ("rejected", "diverged")
_PATIENCE = 30
_MOST_TRIED = 50
"""How many checkpoints are read in looking for one that can be forked."""


@dataclass(slots=True)
class _Point:
    """A checkpoint of the original, read into the fork's code."""

    stored: StoredRun
    checkpoint: Checkpoint
    snapshot: Snapshot
    changes: list[str] = field(default_factory=list)

    @property
    def step(self) -> int:
        return self.checkpoint.row.step

    @property
    def obstacle(self) -> str | None:
        return forks.obstacle(self.snapshot.root, self.checkpoint.memory, self.stored.row.id)

    @property
    def has_party(self) -> bool:
        return any(any(parties(self.snapshot.root, kind)) for kind in (InvokeKind.GATE, InvokeKind.TURN))


class Forks:
    def __init__(self, runs: RunRegistry, work: Checkpoints) -> None:
        self._runs, self._work, self._store = runs, work, runs.store
        self._one_at_a_time = trio.Lock()
        self._originals: set[str] = set()
        """The runs that have had a fork, so that reading any other asks the store nothing."""

    async def open(self) -> None:
        self._originals = {original for _, original, _ in await self._store.fork_links()}
        for mark in self._work.folder.glob(f"*/{_MARK}"):
            await self._clear_up(mark.parent)

    async def of(self, run_id: str) -> list[ForkLink] | None:
        links = await self._store.fork_links() if run_id in self._originals else ()
        return [ForkLink(run=fork, step=step) for fork, original, step in links if original == run_id] or None

    async def fork(self, run_id: str, order: Fork, key: str | None, caller: Identity) -> ForkReport:
        self._runs.refuse_if_stopping()
        await self._wait_settled(run_id)
        if order.dry_run:
            return (await self._plan(run_id, order, caller))[2]
        asked = digest({"run": run_id, **order.model_dump(exclude={"acknowledge"})})
        async with self._one_at_a_time:
            if key is not None and (earlier := await self._store.run_started_with(key)) is not None:
                return await self._existing(earlier, asked)
            row, start, report = await self._plan(run_id, order, caller)
            if unseen := [each.slot for each in report.effects if each.slot not in order.acknowledge]:
                raise Conflict(
                    f"nothing was done: after step {report.forked_from.step} the run began {', '.join(unseen)}, which "
                    "a fork may run again. To fork it anyway, name each in `acknowledge`.",
                    effects=[each.model_dump(mode="json") for each in report.effects],
                )
            row = row._replace(run=self._store.new_run(), start_key=key, start_digest=key and asked)
            with trio.CancelScope(shield=True):  # or a second caller could miss the row that is being saved
                row = await self._save(run_id, row, start)
        assert start.fork is not None
        branches = [record.branch for record in start.fork.memory.workspaces.values()]
        return report.model_copy(update={"run_id": row.id, "queued": row.is_queued or None, "branches": branches})

    async def _wait_settled(self, run_id: str) -> None:
        """A Turn that has just ended has its last words still to be saved, and a cancelled run its last checkpoint."""
        if not isinstance(run := await self._runs.find(run_id), HostedRun):
            return
        kinds = ("agent", "workspace") if run.state.row.status == "cancelled" else ("agent",)
        due = {serial for serial, duty in run.state.duties.items() if duty.kind in kinds}
        with trio.move_on_after(_PATIENCE):
            while not due.isdisjoint(run.state.duties):
                self._runs.refuse_if_stopping()
                await run.wait_change()
            return
        raise Unavailable(f"run {run_id} is still saving its last checkpoint, so nothing was done. Ask again.")

    async def _existing(self, row: RunRow, asked: str) -> ForkReport:
        lineage = state_of(await self._runs.stored(row.id)).memory.fork
        if lineage is None or row.start_digest != asked:
            raise Conflict(f"that key has made the fork {row.id}, from another request. Use a new key for this one.")
        return ForkReport(run_id=row.id, existing=True, forked_from=ForkLink(run=lineage.run, step=lineage.step))

    # Choosing the checkpoint

    def _code(self, row: RunRow, *, upgrade: bool) -> Code:
        catalog = self._runs.catalog
        try:
            return (
                current_workflow(catalog, row.workflow) if upgrade else catalog.held(row.assembly, row.workflow)
            ).code
        except (DriftError, ImportError) as error:
            is_current = upgrade or isinstance(catalog, FixedCatalog)
            hint = "" if is_current else " To try the current code, fork it with upgrade."
            raise Conflict(f"run {row.id} cannot be forked: {str(error).rstrip('.')}.{hint}") from None

    async def _point(self, stored: StoredRun, step: int, code: Code, order: Fork) -> _Point:
        checkpoint = checkpoints.read(await self._store.checkpoint_rows(stored.row.run, step), stored.machines)
        if stored.row.ended_at is not None and stored.row.ended_at < checkpoint.row.at:  # timers stop at a cancel
            checkpoint = checkpoint._replace(row=checkpoint.row._replace(at=stored.row.ended_at))
        then = StoredRun(stored.row, stored.progress._replace(serial=checkpoint.row.serial), dict(checkpoint.machines))
        try:
            snapshot = fit(then, code.chart, checkpoint.row.at).snapshot
        except (Misfit, ValueError) as error:
            hint = "Fork it without upgrade" if order.upgrade else "Fork a later step, or try upgrade"
            raise Conflict(f"step {step} does not fit the code: {error} {hint}.") from None
        assert snapshot is not None
        return _Point(stored, checkpoint, snapshot, changes_of(then, snapshot))

    async def _steps(self, stored: StoredRun) -> list[int]:
        """Those that are checkpoints, latest first."""
        return sorted({step for step, *_ in await self._store.checkpoints(stored.row.run)}, reverse=True)

    async def _at_rest_before(self, stored: StoredRun, last: int, code: Code, order: Fork) -> int | None:
        """The latest earlier step that can be forked with no outcome left unknown."""
        for step in [step for step in await self._steps(stored) if step < last][:_MOST_TRIED]:
            point = await self._point(stored, step, code, order)
            if not point.obstacle and all(again for _, again in forks.effects_in_flight(point.snapshot.root)):
                return step
        return None

    async def _choose(self, stored: StoredRun, code: Code, order: Fork) -> _Point:
        """Raises `Conflict`, with the nearest step that would do."""
        run_id, wanted = stored.row.id, order.at
        steps = await self._steps(stored)
        why = "that step is no checkpoint" if wanted not in (None, *steps) else None
        if wanted is not None:
            steps.sort(key=lambda step: (abs(step - wanted), step))
        for step in islice(steps, _MOST_TRIED):
            point = await self._point(stored, step, code, order)
            is_last_gasp = wanted is None and stored.row.status in ("done", "failed") and not point.has_party
            if obstacle := point.obstacle or (is_last_gasp and "the run was about to end"):
                why = why or obstacle
            elif wanted is None or step == wanted:
                point.changes += [f"step {steps[0]} was passed over, since {why}"] if why else []
                return point
            else:
                raise Conflict(
                    f"run {run_id} cannot be forked at step {wanted}: {why}. The nearest step that can is {step}.",
                    nearest=step,
                )
        why = f"At step {wanted or steps[0]}, {why}" if steps else "One is taken at each Turn and each Gate"
        raise Conflict(f"run {run_id} has no checkpoint that can be forked. {why}. Start a new run.")

    # Planning

    async def _plan(self, original: str, order: Fork, caller: Identity) -> tuple[RunRow, m.StartRun, ForkReport]:
        """The fork's row and rows are not numbered yet."""
        stored = await self._runs.stored(original)
        if original in self._runs.hold.runs:
            raise Conflict(
                f"run {original} is held in a restored store, which may lack its last Effects. "
                "Resume it or cancel it first."
            )
        if order.same_branch and stored.row.status == "active":
            raise Conflict(f"run {original} is active, and two runs must not share a branch. Cancel it first.")
        code, memory = self._code(stored.row, upgrade=order.upgrade), state_of(stored).memory
        point = await self._choose(stored, code, order)
        could_pass_a_gate = order.context or memory.answers or memory.fork
        if caller != INSTANCE and could_pass_a_gate and (gate := forks.narrowed_gate(code.chart)):
            raise Forbidden(
                f"only some may answer the Gate of {gate}, and this fork could get past it. Use the Instance token, "
                "start a new run, or say what the Gate guards with `machine.require`."
            )
        root, at = point.snapshot.root, point.checkpoint.row.at
        now = Moment(str(uuid.uuid4()), str(uuid.uuid4()), self._runs.env.clock.now())
        row = RunRow(0, now.run_id, stored.row.workflow, now.instance_id, now.now, code.fingerprint, code.assembly)

        turns, histories = await self._conversations(point, memory.fork)
        self._check_programs(point, code, histories, order)
        lineage = self._lineage(point, memory.fork, code, order, now.run_id)._replace(turns=turns)
        effects = await self._effects(point, turns)
        point.changes += _cautions(order, effects, has_turn=bool(turns))
        moved = forks.workspaces_of(root, lineage, now.run_id)
        edits = {forks.machine_meant(root, order.machine): order.context} if order.context else {}
        then = Moment(original, stored.row.instance_id, at)
        point.changes += forks.rewrite(point.snapshot, moved, edits, then, now)

        own = forks.memory_of(root, point.checkpoint.memory, lineage, moved, histories, now)
        if order.say is not None:
            state = RunState(row, ProgressRow(0), point.snapshot, memory=own)
            note = m.SteerAgent(Steer(text=order.say, agent=order.agent), None, "", caller=caller)
            own, _ = steering.take(state, note, now)
        rows: list[ConversationRow | HistoryRow] = [
            HistoryRow(0, name, 0, 0, True, text) for name, text in histories.items()
        ]
        entries = await self._store.entries_up_to(stored.row.run, point.checkpoint.row.entries)
        rows += [ConversationRow(0, *entry) for entry in entries]
        inherited = m.Inherited(forks.first_step(point.snapshot, at), own, rows, point.checkpoint.row.entries)
        start = m.StartRun(
            code, {}, dict(memory.limit_keys), dict(point.checkpoint.memory.labels), inherited, caller=caller
        )

        unknown = [party.invocation.invoke.src for party, again in forks.effects_in_flight(root) if not again]
        if fault := _rehearse(row, start):
            cause = f", where the outcome of {', '.join(unknown)} is unknown," if unknown else ""
            nearest = await self._at_rest_before(stored, point.step, code, order)
            advice = f"The nearest step that can be forked is {nearest}." if nearest else "Start a new run."
            message = f"a fork at step {point.step}{cause} would end in error. {advice} The error: {fault}"
            raise Conflict(message, **({"nearest": nearest} if nearest else {}))
        link = ForkLink(run=original, step=point.step)
        return row, start, ForkReport(forked_from=link, effects=effects, unknown=unknown, changes=point.changes)

    async def _conversations(
        self, point: _Point, earlier: Lineage | None
    ) -> tuple[dict[int, str | None], dict[str, bytes]]:
        """Where each open Turn goes on, and the history of each conversation that does.

        A Turn that was at work in a Workspace had written files since they were last read, unless the checkpoint is a
        cancel's. So it starts over. One that had faulted is over, though its state stayed.
        """
        run, row = point.stored.row.run, point.checkpoint.row
        is_cancel = point.stored.row.status == "cancelled" and row.number == point.stored.progress.checkpoints
        inherited, begun = earlier.turns if earlier else {}, await self._store.conversations_of_turns(run, row.number)
        turns, cuts = {}, {}
        for turn in parties(point.snapshot.root, InvokeKind.TURN):
            serial = turn.invocation.serial
            if fault_note(serial) in point.checkpoint.memory.notes:
                cuts[serial] = row.number
                continue
            goes_on = is_cancel or not turn.at_rest() or turn.invocation.invoke.slot.workspace == "none"
            turns[serial] = (goes_on and begun.get(serial)) or inherited.get(serial)
            cuts[serial] = row.number if goes_on else 0
        continued = (conversation_name(each.iid) for each in point.checkpoint.memory.continued.values() if each.iid)
        histories = {}
        for name in dict.fromkeys([*continued, *filter(None, turns.values())]):
            if (found := await self._store.history(run, name, row.serial, cuts)) is None:
                is_unbegun = name in (begun.get(serial) for serial in turns)
                point.changes += [] if is_unbegun else [f"the conversation {name} was not kept, so it begins anew"]
            elif len(found[0]) > LARGEST_HISTORY:
                most = LARGEST_HISTORY // limits.MIB
                raise TooLarge(f"the conversation {name} is past the limit of {most} MiB. Fork an earlier step.")
            else:
                histories[name] = found[0]
        return {serial: name if name in histories else None for serial, name in turns.items()}, histories

    def _check_programs(self, point: _Point, code: Code, histories: dict[str, bytes], order: Fork) -> None:
        spoken = {name.split("/")[1] for name in histories}
        for name in sorted({agent.name for agent in agents_of([code.chart]) if agent.program} & spoken):
            if not order.retell:
                raise Conflict(
                    f"the Agent {name} is a program, which keeps its own session and cannot be taken back to step "
                    f"{point.step}. Fork it with retell (`--retell`): it then starts a new session, and is told of "
                    "the old."
                )
            point.changes.append(f"the program of {name} starts a new session, and is told of the old")

    def _lineage(self, point: _Point, earlier: Lineage | None, code: Code, order: Fork, run_id: str) -> Lineage:
        original, root = state_of(point.stored), point.snapshot.root
        models, old_keys = (dict(earlier.models), earlier.keys) if earlier else ({}, {})
        if order.model is not None:
            self._check_model(root, code, order.model, order.agent or "")
            models.pop(order.agent or "", None)  # the latest wins
            models[order.agent or ""] = order.model
        again = (party.invocation.serial for party, is_called in forks.effects_in_flight(root) if is_called)
        keys = {serial: old_keys.get(serial) or original.invocation_id(serial) for serial in again}
        suffix = (earlier.suffix if earlier else "") if order.same_branch else suffix_of(run_id)
        starters = filter(None, [*(earlier.starters if earlier else ()), original.memory.started_by])
        return Lineage(
            original.row.id, point.step, suffix, models, keys, starters=tuple({it.id: it for it in starters}.values())
        )

    def _check_model(self, root: Actor, code: Code, model: str, name: str) -> None:
        agents = agents_of([code.chart, *(actor.chart for _, actor in root.walk())])
        paths = [path for path, _ in root.walk()]
        named = [agent for agent in agents if any(is_named(path, agent.name, name) for path in paths)]
        for problem in choice_refusals(model, named, self._runs.catalog.config()):
            raise BadRequest(problem)
        if not named:
            known = ", ".join(dict.fromkeys(agent.name for agent in agents)) or "none"
            raise BadRequest(f"the run has no Agent {name and repr(name)}".rstrip() + f". It has: {known}.")

    async def _effects(self, point: _Point, turns: dict[int, str | None]) -> list[RepeatableEffect]:
        in_flight = [party.invocation.serial for party, _ in forks.effects_in_flight(point.snapshot.root)]
        over = [serial for serial, conversation in turns.items() if conversation is None]
        found = await self._store.effects_since(
            point.stored.row.run, point.checkpoint.row.serial, in_flight, list(turns), over
        )
        return [
            RepeatableEffect(slot=slot, kind=kind, times=times, last_at=instant(at), outcome=outcome)
            for slot, kind, times, at, outcome in found
        ]

    # Saving

    async def _save(self, original: str, row: RunRow, start: m.StartRun) -> RunRow:
        runs, folder = self._runs, self._work.folder / row.id
        assert start.fork is not None
        try:
            if start.fork.memory.workspaces:
                await trio.to_thread.run_sync(_share, self._work.folder / original, folder, start.fork.memory)
                await runs.stored(original)  # A sweep takes a run's rows before its objects, so they were all there.
            runs.refuse_if_stopping()
            self._code(row, upgrade=False)  # A publish may have dropped the Assembly meanwhile.
            runs.follow_limits()
            if runs.queue.limits and not runs.queue.enter(row.id, row.workflow, start.limit_keys):
                row = row._replace(pending=to_json([["fork", start.fork.first_step]]))
            self._originals.add(original)
            await runs.host(RunState(row, ProgressRow(row.run, entries=start.fork.entries))).ask(start)
        except OSError as error:
            raise Unavailable(f"nothing was done, since the run's files could not be copied: {error}") from None
        finally:
            # Once it is stopping, the store may be closed, and the next start does this.
            if start.fork.memory.workspaces and not runs.env.is_stopping:
                await self._clear_up(folder)
        return row

    async def _clear_up(self, folder: Path) -> None:
        if not await trio.Path(folder / _MARK).exists():
            return
        if await self._store.run(folder.name) is None:
            await trio.to_thread.run_sync(shutil.rmtree, folder, True)
        else:
            await trio.Path(folder / _MARK).unlink()


def _cautions(order: Fork, effects: list[RepeatableEffect], *, has_turn: bool) -> Iterator[str]:
    """What was asked for, and will not go as its words suggest."""
    if order.say is not None and not has_turn:
        yield (
            "no Agent is at work at that step, so the note waits for its next Turn. To have it heard at once, "
            "fork a step at which a Turn begins"
        )
    if order.same_branch and any(each.kind == "push" and each.outcome not in _NOT_SENT for each in effects):
        yield (
            "what the original pushed after that step stays on the remote branch, though the fork's diff does not "
            "show it. To leave that behind, give the fork a branch of its own"
        )


def _share(original: Path, folder: Path, memory: Memory) -> None:
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir()
    (folder / _MARK).touch()
    for record in memory.workspaces.values():
        for slot in record.slots.values():
            share_objects(ObjectStore(original / slot.key, slot.state.format), folder / slot.key)


def _rehearse(row: RunRow, start: m.StartRun) -> Fault | None:
    assert start.fork is not None
    bare = replace(start, fork=start.fork._replace(rows=()))
    commit = advance(RunState(row, ProgressRow(0)), [bare], row.started_at)
    if isinstance(refusal := commit.replies[0], RequestError):
        raise refusal
    return commit.draft.fault
