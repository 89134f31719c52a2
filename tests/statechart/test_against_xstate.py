"""Random charts give the same states and the same order of actions here and under npm's xstate.

JR2_XSTATE_CHARTS sets how many are tried.
"""

import fcntl
import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.needs import ROOT, missing, need_tool

from .xstate.builder import Builder, trace
from .xstate.generator import case

XSTATE = "5.33.4"
CHARTS = int(os.environ.get("JR2_XSTATE_CHARTS", "40"))
BATCH = 100


@pytest.fixture(scope="module")
def oracle():
    node, folder = need_tool("node"), ROOT / ".cache" / f"xstate-{XSTATE}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "node_modules" / "xstate" / "package.json").exists():
            install = [need_tool("npm"), "install", "--prefix", folder, "--ignore-scripts", f"xstate@{XSTATE}"]
            if subprocess.run(install, capture_output=True).returncode:
                missing(f"needs xstate {XSTATE}, which npm could not install")
    return [node, Path(__file__).parent / "xstate" / "oracle.mjs", folder]


@pytest.mark.parametrize("first", range(0, CHARTS, BATCH))
def test_random_charts_do_what_xstate_does_with_or_without_restarts(oracle, first):
    cases = [case(seed) for seed in range(first, min(first + BATCH, CHARTS))]
    lines = "".join(json.dumps(each) + "\n" for each in cases)
    answers = subprocess.run(oracle, input=lines, stdout=subprocess.PIPE, text=True, check=True).stdout
    for each, answer in zip(cases, answers.splitlines(), strict=True):
        machine = Builder(each["machine"]).machine
        for restarts in (False, True):
            ours = trace(machine, each["script"], restarts=restarts)
            assert ours == json.loads(answer), f"seed {each['seed']}, restarts={restarts}"


@pytest.mark.parametrize("first", range(0, CHARTS, BATCH))
def test_a_return_to_history_from_inside_always_leaves_a_whole_configuration(first):
    for seed in range(first, min(first + BATCH, CHARTS)):
        each = case(seed, inner_history=True)
        machine, root = Builder(each["machine"]).machine, each["machine"]["root"]
        ours = trace(machine, each["script"], restarts=False)
        assert all(is_whole(root, seen["value"]) and seen["status"] != "error" for seen in ours), f"seed {seed}"
        assert trace(machine, each["script"], restarts=True) == ours, f"seed {seed}"


def is_whole(state, value):
    regions = {child["id"]: child for child in state["states"] if child["type"] != "history"}
    active = {value: {}} if isinstance(value, str) else value
    expected = 1 if state["type"] == "compound" else len(regions)
    return len(active) == expected and all(is_whole(regions[key], below) for key, below in active.items())
