import os
import subprocess
import sys
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from jr2_trio.runtime.clock import Clock
from jr2_trio.runtime.core import gates
from jr2_trio.runtime.core import messages as m
from jr2_trio.runtime.host import ActorHost
from jr2_trio.runtime.orchestrator import Orchestrator
from jr2_trio.runtime.run import HostedRun
from jr2_trio.runtime.tree import Tree
from jr2_trio.store.database import Store
from jr2_trio.wire.errors import StoreError

from .world import simulate, story


def test_random_machines_keep_every_guarantee_through_crashes_failed_commits_and_clock_jumps():
    counts = sum(map(simulate, range(12)), Counter())
    assert counts["crashes"] >= 600
    assert min(counts[what] for what in ("stops", "refused by the disk", "clock jumps", "unknown", "taken")) > 0


def test_a_seed_gives_the_same_story_in_another_process_whatever_was_played_before():
    replay = "from tests.simulation.world import story; print(story(2), story(1))"
    another_hash_order = os.environ | {"PYTHONHASHSEED": "1"}
    told = subprocess.check_output(
        [sys.executable, "-c", replay], cwd=Path(__file__).parents[2], env=another_hash_order, text=True
    )
    first, second = story(1), story(2)
    assert told.split() == [second, first]
    assert first != second


def forget_intents(patch):
    patch(ActorHost, "resumed", property(lambda host: False, lambda host, value: None), raising=False)


def acknowledge_failed_saves(patch, save=Store.save):
    async def heedless(store, writes, **options):
        with suppress(StoreError):
            await save(store, writes, **options)

    patch(Store, "save", heedless)


def ignore_keys_of_sends(patch):
    patch(gates, "is_repeat", lambda memory, message: False)


def ignore_keys_of_dispatches(patch, start=Orchestrator.start_once):
    def anew(jr2, workflow, input, key, **options):
        return start(jr2, workflow, input, str(uuid.uuid4()) if options.get("by") else key, **options)

    patch(Orchestrator, "start_once", anew)


def hurry_timers(patch, on_trio=Clock.on_trio):
    patch(Clock, "on_trio", lambda clock, deadline, seconds: on_trio(clock, deadline - 0.5, seconds))


def restore_no_tasks(patch):
    patch(Tree, "_start_all", lambda tree, root: None)


def drop_outcomes(patch, report=HostedRun.report):
    patch(HostedRun, "report", lambda run, message: isinstance(message, m.ActorEnded) or report(run, message))


@pytest.mark.parametrize(
    ("plant", "caught"),
    [
        (forget_intents, "an Effect ran twice"),
        (acknowledge_failed_saves, "was lost|and lost|twice|two runs|cannot be restored"),
        (ignore_keys_of_sends, "an event was taken twice"),
        (ignore_keys_of_dispatches, "made two runs"),
        (hurry_timers, "a timer fired early"),
        (restore_no_tasks, "a timer never fired"),
        (drop_outcomes, "an outcome never came"),
    ],
)
def test_a_planted_flaw_is_caught(monkeypatch, plant, caught):
    plant(monkeypatch.setattr)
    with pytest.raises(ExceptionGroup) as failure:
        list(map(simulate, range(100)))
    assert failure.group_contains(AssertionError, match=caught)
