"""The search against the real step, on random Machines. JR2_PROOF_SEEDS sets how many."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest

from jr2_trio.analysis.proofs import moves, search, warnings
from jr2_trio.analysis.proofs.direct import is_direct
from jr2_trio.analysis.proofs.verdicts import judge
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.statechart import macrostep, step
from jr2_trio.statechart.chart import InvokeKind

from .brute_force import run_every_way
from .random_machines import Coin, random_machine

SEEDS = range(int(os.environ.get("JR2_PROOF_SEEDS", "150")))
_runs = {}


@pytest.fixture(autouse=True)
def _short_endless_loops(monkeypatch):
    monkeypatch.setattr(macrostep, "MOST_MICROSTEPS", 30)
    monkeypatch.setattr(step, "MOST_MACROSTEPS", 30)


def brute_force(seed):
    coin = Coin()
    chart = compiled(random_machine(seed, coin))
    return chart, run_every_way(chart, coin, most_snapshots=40)


def case(seed):
    if seed not in _runs:
        _runs[seed] = brute_force(seed)
    return _runs[seed]


def verdict_of(chart):
    return judge(chart, chart.rules[0], 200_000).kind


def false_proofs():
    for seed in SEEDS:
        chart, seen = case(seed)
        if seen.stopped_starts and verdict_of(chart) in ("proved", "never starts"):
            yield seed, seen.stopped_starts[0]


def test_no_run_starts_the_slot_unapproved_whether_or_not_its_rule_was_proved():
    assert [seed for seed in SEEDS if case(seed)[1].unapproved_starts] == []


def test_no_run_of_a_proved_machine_has_to_be_stopped():
    assert list(false_proofs()) == []


def test_a_direct_proof_agrees_with_the_search_and_the_runs():
    direct = [(chart, seen) for chart, seen in map(case, SEEDS) if is_direct(chart, chart.rules[0])]
    assert len(direct) > len(SEEDS) / 30
    for chart, seen in direct:
        assert not seen.stopped_starts
        with moves.open_mover(200_000) as mover, suppress(moves.BudgetSpent):
            assert search.Search(chart, chart.rules[0], mover).run() is None


def test_the_machines_are_a_fair_trial_and_most_refusals_are_borne_out():
    tally = Counter()
    for chart, seen in map(case, SEEDS):
        tally[verdict_of(chart), "stopped" if seen.stopped_starts else "started" if seen.starts else "idle"] += 1
    print(dict(tally))
    assert tally["proved", "started"] > len(SEEDS) / 8
    assert tally["broken", "stopped"] > len(SEEDS) / 5
    assert tally["broken", "stopped"] > tally["broken", "started"] + tally["broken", "idle"]
    assert tally["never starts", "started"] == 0


def test_no_state_that_a_run_reaches_is_called_unreachable():
    for chart, seen in map(case, SEEDS):
        for member in chart.family():
            if (entered := warnings._explore(member)[1]) is not None:
                assert seen.states.intersection(member.nodes) <= entered


def _only_moves(keep):
    def flaw(monkeypatch):
        work_out = moves.Mover._work_out

        def fewer(mover, spot):
            outlook = work_out(mover, spot)
            return outlook._replace(moves=list(filter(keep, outlook.moves)))

        monkeypatch.setattr(moves.Mover, "_work_out", fewer)

    return flaw


def _picks_approve(monkeypatch):
    happening = search.Search._happening
    monkeypatch.setattr(
        search.Search, "_happening", lambda *given: replace(happening(*given), approves=given[2].event == "approve")
    )


FLAWS = {
    "actions raise nothing": _only_moves(lambda move: move.senders or move.event in ("", "agent.fault")),
    "timers never fire": _only_moves(lambda move: move.cause is not moves.MoveCause.TIMER),
    "guards never pass": _only_moves(lambda move: not (move.plan and any(t.guard for t in move.plan.transitions))),
    "a pick approves": _picks_approve,
    "Turns do not count": lambda patch: patch.setattr(search.Search, "_turns", lambda *given: []),
    "children have no Turns": lambda patch: patch.setattr(search, "has_turns", lambda i: i.kind is InvokeKind.TURN),
    "nothing is spawned": lambda patch: patch.setattr(search.Search, "_options_of_spawns", lambda *given: ()),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_comparison_catches_a_search_with_a_flaw(flaw, monkeypatch):
    FLAWS[flaw](monkeypatch)
    assert next(false_proofs(), None) is not None


def test_the_comparison_catches_a_step_that_enforces_nothing(monkeypatch):
    monkeypatch.setattr(step, "enforce", lambda *given, ended: ())
    assert any(brute_force(seed)[1].unapproved_starts for seed in SEEDS)
