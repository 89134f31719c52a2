"""LangGraph with its SQLite saver. `durability="sync"` saves each checkpoint before the next step starts."""

import json
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

from tests.benchmarks import trials

THREADS = 8


class Count(TypedDict):
    done: int
    steps: int


class Case(TypedDict):
    title: str
    decision: str


def saver(trial, file="langgraph.db"):
    return SqliteSaver(sqlite3.connect(trial.path(file), check_same_thread=False))


def counter(trial):
    graph = StateGraph(Count)
    graph.add_node("add_one", lambda count: {"done": count["done"] + 1})
    graph.add_edge(START, "add_one")
    graph.add_conditional_edges("add_one", lambda count: "add_one" if count["done"] < count["steps"] else END)
    compiled = graph.compile(checkpointer=saver(trial))

    def count_to(steps):
        config = {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": steps + 10}
        assert compiled.invoke({"done": 0, "steps": steps}, config, durability="sync")["done"] == steps

    return count_to


def approval(saver):
    """An interrupt has no timer, and a parked run is only rows on disk."""
    graph = StateGraph(Case)
    graph.add_node("waiting", lambda case: {"decision": interrupt({"title": case["title"]})})
    graph.add_edge(START, "waiting")
    compiled = graph.compile(checkpointer=saver)
    return lambda run_id, given: compiled.invoke(given, {"configurable": {"thread_id": run_id}}, durability="sync")


def one_run(trial):
    return trials.rate(trial, counter(trial))


def many_runs(trial):
    count_to = counter(trial)
    with ThreadPoolExecutor(THREADS) as threads:
        work = lambda runs: list(threads.map(count_to, [trials.STEPS_OF_EACH] * runs))  # noqa: E731
        return trials.rate(trial, work, each=trials.STEPS_OF_EACH)


def parked(trial):
    """It also leaves a store of the full size, made of copies of one run as jr2's is."""
    invoke = approval(saver(trial, "measured.db"))

    def park(count):
        ids = [str(uuid.uuid4()) for _ in range(count)]
        assert all("__interrupt__" in invoke(run_id, {"title": "Ship it?"}) for run_id in ids)
        return ids

    figures, one = trials.parking(trial, park), saver(trial)
    approval(one)(str(uuid.uuid4()), {"title": "Ship it?"})
    one.conn.close()
    trials.copy_rows(trial.path("langgraph.db"), "thread_id", trial.size - 1, {"thread_id": trials.COPIED_ID})
    ids = saver(trial).conn.execute("SELECT DISTINCT thread_id FROM checkpoints").fetchall()
    trial.path("parked.json").write_text(json.dumps([run_id for (run_id,) in ids]))
    return figures


def answers(trial):
    invoke = approval(saver(trial))

    def answer(run_id):
        assert invoke(run_id, Command(resume="approved")) == {"title": "Ship it?", "decision": "approved"}

    return trials.answering(trial, answer)


if __name__ == "__main__":
    trials.run(globals())
