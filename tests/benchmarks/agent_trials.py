"""What is measured of an Agent, alike for every contender. It needs only the standard library.

`turn(prompt)` takes one conversation to its end, among the files of `FILES`. A step is timed at the model, from its
answer to the next request. CPU time and memory are those of the contender's whole tree of processes.
"""

import ctypes
import json
import os
import statistics
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from . import instant_model
from .instant_model import LINE, SAMPLE_EVERY, plan

MODEL = "claude-sonnet-4-5"
INSTRUCTIONS = "Do as you are told."
FILES = {f"file-{number}.txt": LINE * 20 for number in range(10)}
_SET_CHILD_SUBREAPER = 36
_ROUNDS = 3
_ROUNDS_SECONDS = 8
_THREADS = 8
_IDLE_CPU = 0.025


class Model:
    """Starts the model, and points this process's environment at it."""

    def __init__(self):
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that a Sandbox's processes stay in the tree
        command = [sys.executable, "-I", instant_model.__file__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._url = f"http://127.0.0.1:{int(self._process.stdout.readline())}"
        os.environ.update(ANTHROPIC_BASE_URL=self._url, ANTHROPIC_API_KEY="instant-model-key", NO_PROXY="127.0.0.1")

    def requests_of(self, work, *arguments):
        work(*arguments)
        with urllib.request.urlopen(self._url) as answer:
            return json.load(answer)

    def contenders_cpu(self):
        return instant_model.tree_usage(os.getpid(), but=self._process.pid)["cpu"]

    def cpu_once_idle(self):
        """A run's Workspace is captured and deleted after it has ended, which the next must not be charged for."""
        before = 0
        while (now := self.contenders_cpu()) - before > _IDLE_CPU:
            before = now
            time.sleep(0.5)
        return now


def write_files(folder):
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


def _step(name, requests):
    """Both ends must be requests at which usage was sampled."""
    wall = statistics.median(later["came"] - earlier["answered"] for earlier, later in pairwise(requests))
    return {f"{name}.wall": wall, f"{name}.cpu": (requests[-1]["cpu"] - requests[0]["cpu"]) / (len(requests) - 1)}


def steps(trial, model, turn):
    """The first steps are left out, since they load what the later ones use."""
    figures = {}
    for tool in ("bash", "read"):
        requests = model.requests_of(turn, plan(tool, SAMPLE_EVERY + trial.size, trial.seconds))
        figures |= _step(tool, requests[SAMPLE_EVERY:])
    return figures


def long_turn(trial, model, turn):
    requests = model.requests_of(turn, plan("bash", trial.size, trial.seconds))
    done = (len(requests) - 1) // SAMPLE_EVERY * SAMPLE_EVERY
    window = max(done // 10 // SAMPLE_EVERY, 1) * SAMPLE_EVERY
    early, late = requests[SAMPLE_EVERY : SAMPLE_EVERY + window + 1], requests[done - window : done + 1]
    each = {name: (late[-1][name] - early[0][name]) / (done - SAMPLE_EVERY) for name in ("memory", "bytes")}
    return {**_step("early", early), **_step("late", late), "size": done, **each}


def first_request(trial, model, turn):
    def timed():
        cpu, began = model.cpu_once_idle(), time.monotonic()
        first = model.requests_of(turn, plan("bash", 1, 0))[0]
        return first["came"] - began, first["cpu"] - cpu

    timed()
    waits, cpus = zip(*(timed() for _ in range(_ROUNDS)), strict=True)
    return {"wait": statistics.median(waits), "cpu": statistics.median(cpus)}


def many_turns(trial, model, turns):
    """`turns(prompt, count)` runs that many at once."""
    model.requests_of(turns, plan("bash", 0, 0), 10)
    spent, cpu = [], model.contenders_cpu()
    while not spent or (len(spent) < _ROUNDS and sum(spent) + spent[-1] < _ROUNDS_SECONDS):
        began = time.perf_counter()
        requests = model.requests_of(turns, plan("bash", 0, 0), trial.size)
        spent.append(time.perf_counter() - began)
        assert len(requests) == trial.size
    each = (model.contenders_cpu() - cpu) / len(spent) / trial.size
    return {"rate": trial.size / statistics.median(spent), "cpu": each}


def in_threads(agent):
    """The trials of a peer. `agent(trial, tools)` gives its `turn`, and `tools` are plain functions, unconfined."""

    def prepared(trial):
        folder = write_files(trial.path("files"))

        def bash(command: str) -> str:
            """Run a command."""
            return subprocess.run(["bash", "-c", command], cwd=folder, capture_output=True, text=True).stdout

        def read(path: str) -> str:
            """Read a file."""
            return (folder / path).read_text()

        return trial, Model(), agent(trial, [bash, read])

    def at_once(trial):
        _, model, turn = prepared(trial)
        with ThreadPoolExecutor(_THREADS) as threads:
            return many_turns(trial, model, lambda prompt, count: list(threads.map(turn, [prompt] * count)))

    return {
        "steps": lambda trial: steps(*prepared(trial)),
        "long_turn": lambda trial: long_turn(*prepared(trial)),
        "many_turns": at_once,
    }
