"""The load, the kills and the wind-down."""

import itertools
import random
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

import trio

from conformance.instances import write_origin
from conformance.orchestrators import Local
from jr2_trio import connect
from jr2_trio.testing import Reply, ScriptedModel
from jr2_trio.wire.errors import Conflict
from tests.counting import CountingServer

from .processes import processes_of
from .requests import answered
from .tasks import Tasks
from .verdict import Evidence

VICTIMS = {"orchestrator": 0.2, "effector": 0.4, "harness": 0.4}
"""Roughly each one's share of the kills. An Orchestrator takes longest to come back."""
DRIVERS = {"errand": 3, "build": 1, "advice": 2}
TASK_DRIVERS = 2
NOTES = {"errand": 8, "build": 150, "advice": 8}
PATIENCE = 180
"""How long a healthy system may go without progress, on a loaded machine."""


class Soak:
    """`without` names a guard to take out of the Orchestrator: `openings` or `checkpoints`."""

    def __init__(self, folder, *, seed, without="", progress=lambda evidence: None):
        self.without = without
        self.folder = folder.resolve()
        self.random = random.Random(seed)
        self.progress = progress
        self.evidence = Evidence()
        self.tasks = Tasks(self)
        self.winding_down = False
        self.everyone = set()
        self.last_call = dict.fromkeys(("function", "http", "pick"), 0)

    async def run(self, kills):
        began = time.monotonic()
        root = shutil.copytree(Path(__file__).with_name("instance"), self.folder / "instance")
        self.repo = write_origin(self.folder / "origin.git", {"README": "soak\n"})
        with CountingServer(self._answer) as server, ScriptedModel(self._reply) as model:
            env = {"SOAK_URL": server.url, "SOAK_FOLDER": str(self.folder), "SOAK_TOKEN": "soak-canary-token"}
            self.orchestrator = Local(root, env=env | model.env | {"SOAK_WITHOUT": self.without})
            try:
                await trio.to_thread.run_sync(self.orchestrator.start)
                async with connect(self.orchestrator.url, self.orchestrator.token) as jr2:
                    await self._kill_under_load(jr2, kills)
                    self.evidence.runs = await jr2.runs(status=None)
                    await self.tasks.collect(jr2)
                await self._stop_and_look_for_leftovers()
            finally:
                self.orchestrator.close()
            self._count(server)
        self.evidence.seconds = time.monotonic() - began
        return self.evidence

    def _reply(self, request):
        return self.tasks.reply(request) if "bash" in request.tools else _advise(request)

    def _answer(self, call):
        self.last_call[call.body.decode().partition("/")[0]] += 1
        time.sleep(random.uniform(0, 0.15))  # It has acted, and a kill now finds the answer still on its way.
        call.reply("ok")

    def _count(self, server):
        self.evidence.seen.update(call.body.decode() for call in server.calls)
        for run in self.evidence.runs:
            if run.status == "done" and run.workflow in ("build", "leaf"):
                self.evidence.seen.update(run.output["calls"] if run.workflow == "build" else [run.output["name"]])

    async def _kill_under_load(self, jr2, kills):
        async with trio.open_nursery() as nursery:
            for workflow, drivers in DRIVERS.items():
                for driver in range(drivers):
                    nursery.start_soon(self._drive, jr2, workflow, driver)
            for driver in range(TASK_DRIVERS):
                nursery.start_soon(self.tasks.drive, jr2, driver, TASK_DRIVERS)
            with suppress(trio.TooSlowError):  # The verdict names the runs that stood still.
                while (left := kills - self.evidence.kills.total()) > 0 and not self.winding_down:
                    await self._kill_some(left)
                    self.progress(self.evidence)
            self.winding_down = True
            nursery.cancel_scope.relative_deadline = PATIENCE

    async def _drive(self, jr2, workflow, driver):
        """Start runs and send them notes, repeating each request with its key until it is answered."""
        for number in itertools.count():
            if self.winding_down:
                return
            name = f"{workflow}-{driver}-{number}"
            run = await answered(jr2.start, workflow, {"name": name, "repo": str(self.repo)}, key=name)
            notes = self.evidence.acknowledged[run.id] = []
            with suppress(Conflict):  # The run ended early, which the verdict reports.
                while len(notes) < NOTES[workflow] and not self.winding_down:
                    gate = await answered(run.wait_gate)
                    await answered(run.send, gate.gate, {"type": "note", "number": len(notes)}, key=f"n{len(notes)}")
                    notes.append(len(notes))
                    await trio.sleep(self.random.uniform(0, 0.4))
                gate = await answered(run.wait_gate)
                await answered(run.send, gate.gate, {"type": "finish"}, key="finish")
            await answered(run.wait)

    async def _kill_some(self, most):
        """Kill one, two or all three kinds of process, each at a moment of its own."""
        kills = self.evidence.kills
        behind = [victim for victim in VICTIMS if kills[victim] <= VICTIMS[victim] * kills.total()]
        others = [victim for victim in VICTIMS if victim not in behind and self.random.random() < 2 * VICTIMS[victim]]
        victims = (behind + others)[:most]
        if self.random.random() < 0.9:  # Otherwise the kills fall on programs that are still starting.
            await self._wait_all_at_work()
        self.random.shuffle(victims)
        for victim in victims:
            await trio.sleep(self.random.uniform(0, 0.2))
            self.evidence.kills[victim] += self._kill(victim)
        if "orchestrator" in victims:
            await trio.to_thread.run_sync(self.orchestrator.start)

    def _kill(self, victim):
        if victim == "orchestrator":
            self.orchestrator.kill()
            return True
        ours = processes_of(self.folder)
        self.everyone.update(ours)
        programs = [process for process in ours if process.runs(f"jr2_harness.{victim}")]
        return bool(programs) and self.random.choice(programs).kill()

    async def _wait_all_at_work(self):
        def signs():
            files = self.orchestrator.root.glob(".jr2/sandboxes/*/work/*/*/calls")
            written = 0
            with suppress(FileNotFoundError):
                written = max((file.stat().st_mtime_ns for file in files), default=0)
            return (*self.last_call.values(), written)

        before = signs()
        with trio.fail_after(PATIENCE):
            while not all(now > then for now, then in zip(signs(), before, strict=True)):  # noqa: ASYNC110
                await trio.sleep(0.03)

    async def _stop_and_look_for_leftovers(self):
        self.everyone.update(processes_of(self.folder))
        await trio.to_thread.run_sync(self.orchestrator.stop)
        with trio.move_on_after(30):
            while True:
                everyone = self.everyone | set(processes_of(self.folder))
                self.evidence.leftovers = [process for process in everyone if process.is_alive()]
                if not self.evidence.leftovers:
                    return
                await trio.sleep(0.1)


def _advise(request):
    """No label comes twice from here, so one that is seen twice was a pick that was taken twice."""
    return Reply.pick("check", label=f"pick/{uuid.uuid4()}") if len(request.results) < 2 else Reply.pick("report")
