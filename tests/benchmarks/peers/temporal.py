"""Temporal's dev server on SQLite in WAL mode, with one Python worker.

A step is an ordinary activity, since a local one is not saved before the next starts. Eager workflow starts and
eager activities are on, as its docs advise for low latency.
"""

import asyncio  # noqa: TID251
import subprocess
import sys
import threading
import time
import uuid
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.benchmarks import trials

QUEUE = "bench"
SERVER_FLAGS = (
    *("--headless", "--ip", "127.0.0.1", "--log-level", "error"),
    *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
    *("--dynamic-config-value", "frontend.enableServerVersionCheck=false"),
    *("--dynamic-config-value", "system.enableActivityEagerExecution=true"),
    *("--dynamic-config-value", "system.enableEagerWorkflowStart=true"),
)
waiting = set()


@activity.defn
async def add_one(done: int) -> int:
    return done + 1


@workflow.defn
class CountTo:
    @workflow.run
    async def run(self, steps: int) -> int:
        done = 0
        while done < steps:
            done = await workflow.execute_activity(add_one, done, start_to_close_timeout=timedelta(minutes=1))
        return done


@workflow.defn
class Approval:
    decision = None

    @workflow.run
    async def run(self, title: str) -> str:
        waiting.add(workflow.info().workflow_id)
        await workflow.wait_condition(lambda: self.decision, timeout=3600)
        return self.decision

    @workflow.signal
    def decide(self, decision: str) -> None:
        self.decision = decision


class Service:
    """The server, and a worker on an event loop in a thread."""

    def __init__(self, trial):
        port = trials.free_port()
        program = Path(sys.prefix, "server", "bin", "temporal")
        where = ("--port", str(port), "--db-filename", trial.path("temporal.db"))
        self.server = subprocess.Popen([program, "server", "start-dev", *where, *SERVER_FLAGS])
        trials.wait_listening(port, self.server)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.wait(self._connect(port))

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _connect(self, port):
        deadline = time.monotonic() + 30
        while True:
            try:
                self.client = await Client.connect(f"127.0.0.1:{port}")
                await self.client.count_workflows()
                break
            except Exception:  # it listens before it serves
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.02)
        worker = Worker(
            self.client,
            task_queue=QUEUE,
            workflows=[CountTo, Approval],
            activities=[add_one],
            workflow_runner=UnsandboxedWorkflowRunner(),
        )
        self._working = asyncio.create_task(worker.run())

    async def start(self, kind, given, count):
        def one():
            run_id = str(uuid.uuid4())
            return self.client.start_workflow(kind.run, given, id=run_id, task_queue=QUEUE, request_eager_start=True)

        return await asyncio.gather(*(one() for _ in range(count)))

    async def count(self, runs, steps):
        handles = await self.start(CountTo, steps, runs)
        assert [await handle.result() for handle in handles] == [steps] * runs

    async def park(self, count):
        ids = [handle.id for handle in await self.start(Approval, "Ship it?", count)]
        while not waiting.issuperset(ids):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return ids

    async def answer(self, run_id):
        handle = self.client.get_workflow_handle(run_id)
        await handle.signal(Approval.decide, "approved")
        assert await handle.result() == "approved"


def one_run(trial):
    service = Service(trial)
    return trials.rate(trial, lambda steps: service.wait(service.count(1, steps)))


def many_runs(trial):
    service, steps = Service(trial), trials.STEPS_OF_EACH
    return trials.rate(trial, lambda runs: service.wait(service.count(runs, steps)), each=steps)


def parked(trial):
    service = Service(trial)
    return trials.parking(trial, lambda count: service.wait(service.park(count)), servers=[service.server.pid])


def answers(trial):
    service = Service(trial)
    return trials.answering(trial, lambda run_id: service.wait(service.answer(run_id)))


if __name__ == "__main__":
    trials.run(globals())
