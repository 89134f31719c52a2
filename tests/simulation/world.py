"""One seeded world: the real Orchestrator on SQLite in memory, under virtual time, with everything going wrong.

Clients start, poke, cancel, resume and watch runs, and repeat requests with their keys. Meanwhile the disk refuses
writes, the wall clock jumps, and the Orchestrator crashes: at a save or a call, at any instant, or after a drain.
`check` then holds what they saw against each line of docs/guarantees.md that is about runs.
"""

import hashlib
import logging
import os
import random
import sqlite3
import uuid
from collections import Counter
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import trio
import trio.testing
from pydantic_core import from_json

from jr2_trio import Config, RequestError
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.runtime import pacing
from jr2_trio.runtime import runs as registry
from jr2_trio.runtime.checkpoints import Checkpoints
from jr2_trio.runtime.clock import WATCH_SECONDS, Clock
from jr2_trio.runtime.orchestrator import Orchestrator
from jr2_trio.runtime.workflows import FixedCatalog, workflow_of
from jr2_trio.store.database import Store
from jr2_trio.store.reserve import Reserve
from jr2_trio.store.schema import migrate
from jr2_trio.store.tally import Tally
from jr2_trio.wire.errors import Conflict, NotFound, StoreError, Unavailable
from jr2_trio.wire.runs import RunFilter

from .machines import CALLS, LONGEST_CALL, errand, random_machine

CONFIG = Config(name="simulated", retention="36500d")
NOWHERE = Path(os.devnull, "store")
CRASHES_IN_A_WORLD = 50
ERRAND = workflow_of("errand", compiled(errand))


class Crash(BaseException):
    pass


class World:
    def __init__(self, seed, db, tally):
        self.random, self.db, self.tally = random.Random(seed), db, tally
        workflows = {"main": workflow_of("main", compiled(random_machine(self.random))), "errand": ERRAND}
        self.catalog = FixedCatalog(workflows, lambda: CONFIG)
        self.offset = 1e9
        self.goes_back = self.random.random() < 0.2
        self.clock = Clock(lambda: self.offset + trio.current_time(), is_virtual=True)
        self.counts = Counter()
        self.calls, self.unanswered, self.answered = [], [], []
        # What was acknowledged or shown:
        self.started, self.poked, self.cancelled, self.frames = {}, set(), set(), {}
        self.live = []

    async def play(self):
        CALLS.set(self.calls)
        while self.counts["crashes"] < CRASHES_IN_A_WORLD:
            await self.life(self.storm, fuse=self.random.randint(1, 9))
        self.db.execute("PRAGMA query_only = OFF")
        await self.life(self.calm, fuse=-1)

    async def life(self, work, fuse):
        scope, ending = trio.CancelScope(), "crashes"

        def probe(point, run_id, effect):
            nonlocal fuse
            fuse -= 1
            if fuse == 0 or scope.cancel_called:
                scope.cancel()
                raise Crash

        store = Store(NOWHERE, self.db, self.db, Reserve(NOWHERE), self.tally, inline=True)
        try:
            with scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(store.keep_writing)
                    jr2 = Orchestrator(
                        store, self.catalog, None, Checkpoints(None, NOWHERE), nursery, self.clock, (), {}, probe
                    )
                    with patch.multiple(registry, RESTORED_AT_BOOT=self.random.choice([0, 1, 200])):
                        await jr2.open(raise_on_drift=False)
                    is_graceful = await work(jr2, nursery)
                    if is_graceful:
                        await jr2.drain()
                        ending = "stops"
                    nursery.cancel_scope.cancel()
        except* Crash:
            pass
        self.counts[ending] += 1

    async def storm(self, jr2, nursery):
        chance = self.random.random
        for request in self.unanswered[:3]:
            nursery.start_soon(self.ask, jr2, request)
        for _ in range(self.random.randint(1, 8)):
            if (roll := chance()) < 0.5:
                self.unanswered.append(request := self.new_request())
                nursery.start_soon(self.ask, jr2, request)
            elif roll < 0.58 and self.answered:
                nursery.start_soon(self.ask, jr2, self.random.choice(self.answered))
            elif roll < 0.64 and self.live:
                nursery.start_soon(self.watch, jr2, self.random.choice(self.live))
            elif roll < 0.72:
                self.db.execute(f"PRAGMA query_only = {chance() < 0.3}")
            elif roll < 0.75:
                self.counts["clock jumps"] += 1
                self.offset += self.random.choice([5, 600, -20 if self.goes_back else 40])
            elif roll < 0.85:
                await trio.lowlevel.checkpoint()
            else:
                await trio.sleep(chance() * 4)
        await trio.sleep(chance() * 2)
        return chance() < 0.15

    def new_request(self):
        self.counts["requests"] += 1
        label, roll = f"r{self.counts['requests']}", self.random.random()
        if not self.live or (roll < 0.15 and len(self.live) < 2):
            return partial(self.start, label)
        run_id = self.random.choice(self.live)
        return partial(self.cancel if roll < 0.2 else self.resume if roll < 0.3 else self.poke, label, run_id)

    async def ask(self, jr2, request):
        try:
            await request(jr2)
        except (Unavailable, StoreError) as error:
            self.counts["refused by the disk"] += "readonly" in str(error)
            return
        except NotFound:  # its run has ended, though a resume may yet bring it back
            if request.args[-1] in self.live and self.random.random() < 0.5:
                self.live.remove(request.args[-1])
        except Conflict:
            pass
        else:
            if request.func in (self.start, self.poke):
                self.answered.append(request)
        with suppress(ValueError):
            self.unanswered.remove(request)

    async def start(self, label, jr2):
        run_id = (await jr2.start("main", {"tag": label}, key=label)).run_id
        if label not in self.started:
            self.live.append(run_id)
        assert self.started.setdefault(label, run_id) == run_id, f"the start {label} was acknowledged, and lost"

    async def poke(self, label, run_id, jr2):
        await jr2.send(run_id, "top", {"type": "poke", "label": label}, key=label)
        self.poked.add((run_id, label))

    async def cancel(self, label, run_id, jr2):
        await jr2.cancel(run_id)
        self.cancelled.add(run_id)

    async def resume(self, label, run_id, jr2):
        self.cancelled.discard(run_id)  # a cancel leaves an `error` run as it is
        await jr2.resume(run_id, upgrade=len(self.calls) % 2 == 0)

    async def watch(self, jr2, run_id):
        with suppress(RequestError):
            async with jr2.watch_run(run_id) as frames:
                async for frame in frames:
                    if frame.event == "emit":
                        self.frames[run_id, frame.id] = frame.data

    async def calm(self, jr2, nursery):
        await trio.sleep(WATCH_SECONDS + 2)
        await self.check(jr2)
        return True

    async def check(self, jr2):
        runs = {run.run_id: run for run in await jr2.runs(RunFilter(status=None))}
        unrestored = [*await jr2.stalled(), *(run.reason for run in runs.values() if run.status == "drifted")]
        assert not unrestored, f"a saved run cannot be restored: {unrestored}"
        shown = {}
        for run_id in runs:
            (run,) = self.db.execute("SELECT run FROM runs WHERE id = ?", (run_id,)).fetchone()
            for (text,) in self.db.execute("SELECT frames FROM journal WHERE run = ? AND frames NOT NULL", (run,)):
                shown |= {(run_id, number): data for number, name, data in from_json(text) if name == "emit"}
        took = Counter((data["what"], data["label"]) for data in shown.values())
        calls = Counter(self.calls)
        tags = Counter(run.context["tag"] for run in runs.values())
        self.counts.update(runs=len(runs), calls=len(self.calls), taken=took.total())
        self.counts["unknown"] += sum(what.endswith("unknown") for what, _ in took)

        # Nothing acknowledged is lost.
        assert set(self.started.values()) <= runs.keys(), "an acknowledged start was lost"
        assert all(took["poke", label] for _, label in self.poked), "an acknowledged event was lost"
        assert all(runs[id].status != "active" for id in self.cancelled), "an acknowledged cancel was lost"
        assert all(shown.get(key) == data for key, data in self.frames.items()), "a frame that was shown was lost"
        # A request that is repeated with its key is done once; a dispatch makes one run.
        assert all(n == 1 for (what, _), n in took.items() if what == "poke"), "an event was taken twice"
        assert all(n == 1 for n in tags.values()), "a start or a dispatch made two runs"
        assert all(label in tags for what, label in took if what.startswith("send")), "a dispatch made no run"
        assert not any(what.startswith("send") and "unknown" in what for what, _ in took), "a dispatch was in doubt"
        # An Effect runs at most once for each entry to its state, unless it is idempotent.
        assert all(n == 1 for call, n in calls.items() if call.startswith("charge")), "an Effect ran twice"
        assert not any(what == "read unknown" for what, _ in took), "an idempotent Effect was not called again"
        # An outcome is never taken twice.
        outcomes = Counter(label for what, label in took.elements() if what not in ("poke", "timer"))
        assert all(n == 1 for n in outcomes.values()), "an outcome was taken twice"
        returned = (f"{what.split()[0]} {label}" for what, label in took if what.endswith("returned"))
        assert all(call in calls for call in returned), "an Effect returned that was never called"
        # A timer fires once, and not early.
        assert all(n == 1 for (what, _), n in took.items() if what == "timer"), "a timer fired twice"
        assert self.goes_back or all(data["early_by"] < 0.01 for data in shown.values()), "a timer fired early"
        # No outcome, and no timer, leaves a run hanging in silence.
        for run in runs.values():
            if run.status == "error":
                assert "takes no transition" in run.fault, run.fault
                assert 'in state "' in run.fault, run.fault
            elif run.status == "active":
                self.check_is_moving(await jr2.stored(run.run_id))

    def check_is_moving(self, stored):
        now = self.clock.now()
        for place, _ in stored.machines.values():
            place = from_json(place)
            assert all(deadline > now - 1 for _, deadline, *_ in place.get("timers", ())), "a timer never fired"
            for serial, _, slot, *_ in place.get("invocations", ()):
                began = stored.intents[serial].began if serial in stored.intents else -1
                assert slot == "gate" or began > now - LONGEST_CALL - 2, "an outcome never came"


@contextmanager
def chance_from(seed):
    """Take from the seed all that would differ between two plays: the order of ready tasks, ids, and CPU time.

    Trio has no public switch for its order. These two names are the ones that it keeps for Hypothesis.
    """
    chance = random.Random(f"chance {seed}")
    with (
        patch.multiple(trio._core._run, _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=chance),
        patch.object(uuid, "uuid4", lambda: uuid.UUID(int=chance.getrandbits(128), version=4)),
        patch.object(pacing, "time", SimpleNamespace(perf_counter=count(step=0.0004).__next__)),
    ):
        yield


@contextmanager
def played(seed):
    logging.disable()
    try:
        with (
            closing(sqlite3.connect(":memory:", isolation_level=None)) as db,
            TemporaryDirectory() as folder,
            closing(Tally(Path(folder, "store"))) as tally,
            chance_from(seed),
        ):
            migrate(db, "memory")
            world = World(seed, db, tally)
            trio.run(world.play, clock=trio.testing.MockClock(autojump_threshold=0))
            yield world
    except BaseException as error:
        error.add_note(f"Replay it with: python -m tests.simulation --seed {seed} --crashes 1")
        raise
    finally:
        logging.disable(logging.NOTSET)


def simulate(seed):
    """Play one world, and count what happened in it. A seed always gives the same story."""
    with played(seed) as world:
        return world.counts


def story(seed):
    """A digest of every call that one world made, in order, and of every row that it left."""
    with played(seed) as world:
        return hashlib.sha256(repr([world.counts, world.calls, *world.db.iterdump()]).encode()).hexdigest()
