"""DBOS on SQLite in WAL mode. Parked workflows are coroutines, as its docs advise for many that wait."""

import asyncio  # noqa: TID251
import sqlite3
import threading
from contextlib import closing

from dbos import DBOS

from tests.benchmarks import trials

POLL_SECONDS = 0.01  # how often a caller looks for a result; the default is 1 s
waiting = set()


@DBOS.step()
def add_one(done):
    return done + 1


@DBOS.workflow()
def count_to(steps):
    done = 0
    while done < steps:
        done = add_one(done)
    return done


@DBOS.workflow()
async def approval(title):
    waiting.add(DBOS.workflow_id)
    return await DBOS.recv_async("decision", timeout_seconds=3600)


def launch(trial):
    with closing(sqlite3.connect(trial.path("dbos.db"))) as db:
        db.execute("PRAGMA journal_mode = WAL")
    url = f"sqlite:///{trial.path('dbos.db')}"
    DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR"})
    DBOS.launch()


def one_run(trial):
    def work(steps):
        assert count_to(steps) == steps

    launch(trial)
    return trials.rate(trial, work)


def many_runs(trial):
    def work(runs):
        handles = [DBOS.start_workflow(count_to, trials.STEPS_OF_EACH) for _ in range(runs)]
        assert all(handle.get_result() == trials.STEPS_OF_EACH for handle in handles)

    launch(trial)
    return trials.rate(trial, work, each=trials.STEPS_OF_EACH)


def parked(trial):
    async def park(count):
        ids = [(await DBOS.start_workflow_async(approval, "Ship it?")).workflow_id for _ in range(count)]
        while not waiting.issuperset(ids):  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        return ids

    launch(trial)
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return trials.parking(trial, lambda count: asyncio.run_coroutine_threadsafe(park(count), loop).result())


def answers(trial):
    def answer(run_id):
        DBOS.send(run_id, "approved", "decision")
        assert DBOS.retrieve_workflow(run_id).get_result(polling_interval_sec=POLL_SECONDS) == "approved"

    launch(trial)
    return trials.answering(trial, answer)


if __name__ == "__main__":
    trials.run(globals())
