"""Child Machines: their results, their mail, and how Failures and defects climb."""

import pytest
from pydantic import BaseModel

from jr2_trio import Event, Machine, current_child, emit, send_parent, send_to, spawn, stop
from jr2_trio.testing import simulate


class Log(BaseModel):
    lines: list[str] = []


class Result(BaseModel):
    score: int


class Finish(Event): ...


class GiveUp(Event): ...


class Crash(Event): ...


class Hello(Event): ...


def worker():
    machine = Machine("worker", output=Result)
    working = machine.state("working")
    working.on(Finish, to=machine.final("done", output={"score": 7}))
    working.on(GiveUp, to=machine.failure("gave_up", reason="too hard", detail={"tries": 2}))
    working.on(Crash, do=lambda *_: 1 / 0)
    return machine


def parent(route=None):
    machine = Machine("parent", context=Log)
    running = machine.state("running")
    running.on_exit(lambda log: log.lines.append("exit"))
    work = running.invoke(worker())
    if route:
        getattr(work, route)(to=machine.state("after"), do=lambda log, result: log.lines.append(str(result)))
    return simulate(machine)


@pytest.mark.parametrize(
    ("route", "event", "status", "lines"),
    [
        ("on_ok", Finish, "active", ["exit", "score=7"]),
        ("on_failure", GiveUp, "active", ["exit", "too hard"]),
        ("on_error", GiveUp, "active", ["exit", "too hard"]),
        ("on_error", Crash, "active", ["exit", 'worker, in state "working": ZeroDivisionError: division by zero']),
        ("on_failure", Crash, "error", []),
        ("on_ok", GiveUp, "failed", []),
    ],
)
def test_a_childs_end_takes_its_route_or_climbs_with_no_exit_actions(route, event, status, lines):
    sim = parent(route)
    sim.child("worker").send(event())
    assert (sim.status, sim.context.lines) == (status, lines)


def test_an_uncaught_failure_is_the_runs_output():
    sim = parent()
    sim.child("worker").send(GiveUp())
    assert sim.output == {"reason": "too hard", "detail": {"tries": 2}}


def test_what_a_child_emitted_on_its_way_to_a_caught_defect_is_dropped():
    child, machine = Machine("child"), Machine("m")
    child.on_entry(lambda _: (emit(Crash()), 1 / 0))
    machine.on_entry(lambda _: emit(Hello()))
    machine.invoke(child).on_error(do=lambda *_: emit(Finish()))
    assert simulate(machine).emitted == [Hello(), Finish()]


def test_a_failure_with_no_reason_is_a_defect():
    machine = Machine("m")
    machine.failure("mute", reason=lambda _: " ")
    assert "a Failure needs a reason" in simulate(machine).fault


def test_a_spawned_child_is_addressed_after_a_restart_and_its_end_reaches_the_parent():
    child, machine = worker(), Machine("m", context=Log)
    machine.spawns(child).on_ok(do=lambda log, result: log.lines.append(f"{current_child()}: {result.score}"))
    machine.on_entry(lambda log: [spawn(child, id=id) for id in ("T-1", "T-2", "T-3")])
    machine.on(Hello, do=lambda log, hello: (send_to("T-2", Finish()), stop("T-3")))
    sim = simulate(machine)
    third = sim.child("T-3")
    sim.restart()
    sim.send(Hello())
    assert (sim.children, sim.context.lines, third.status) == (["T-1"], ["T-2: 7"], "stopped")


@pytest.mark.parametrize(
    ("action", "fault"),
    [
        (lambda child: spawn(worker()), "Declare it with machine.spawns"),
        (lambda child: [spawn(child, id="a"), spawn(child, id="a")], 'the id "a" is live already'),
        (lambda child: send_to("nobody", Hello()), 'there is no child "nobody"'),
        (lambda child: send_parent(Hello()), "it has no parent"),
    ],
)
def test_a_misaddressed_action_is_a_defect_that_says_why(action, fault):
    child, machine = worker(), Machine("m")
    machine.spawns(child)
    machine.on_entry(lambda _: action(child))
    assert fault in simulate(machine).fault


def test_a_machine_that_runs_itself_without_end_is_stopped_at_the_depth_limit():
    machine = Machine("m")
    machine.state("deeper").invoke(machine)
    assert "nest at most 32 deep" in simulate(machine).fault
