"""The order of exits, actions and entries, and which transition an event takes."""

import pytest
from pydantic import BaseModel

from jr2_trio import Event, Machine, cancel, current_run, emit, in_state, raise_event
from jr2_trio.testing import simulate


class Log(BaseModel):
    lines: list[str] = []


class Go(Event): ...


class Back(Event): ...


def say(line):
    return lambda log, *_: log.lines.append(line)


def logged(state, name):
    state.on_entry(say(f"+{name}"))
    state.on_exit(say(f"-{name}"))
    return state


def test_a_transition_exits_upwards_then_acts_then_enters_downwards():
    machine = Machine("m", context=Log)
    left, right = logged(machine.state("left"), "left"), logged(machine.state("right"), "right")
    logged(left.state("a"), "a").on(Go, to=logged(right.state("b"), "b"), do=say("go"))
    sim = simulate(machine)
    assert sim.send(Go())
    assert sim.context.lines == ["+left", "+a", "-a", "-left", "go", "+right", "+b"]
    assert not sim.send(Go())


@pytest.mark.parametrize(("reenter", "lines"), [(None, ["+a"]), (True, ["+a", "-a", "+a"])])
def test_a_state_that_targets_itself_is_left_only_with_reenter(reenter, lines):
    machine = Machine("m", context=Log)
    state = logged(machine.state("a"), "a")
    state.on(Go, to=state, reenter=reenter)
    sim = simulate(machine)
    sim.send(Go())
    assert sim.context.lines == lines


def test_a_false_guard_falls_to_the_wildcard_and_then_outwards():
    machine = Machine("m", context=Log)
    inner = machine.state("inner")
    inner.on(Event, when=lambda log, event: event.type == "back", do=say("any"))
    inner.on(Go, when=lambda log, go: False, do=say("inner"))
    machine.on(Go, do=say("outer"))
    sim = simulate(machine)
    sim.send(Go())
    sim.send(Back())
    assert sim.context.lines == ["outer", "any"]


def test_a_return_to_history_from_inside_enters_again_all_that_it_left():
    machine = Machine("m", context=Log)
    both = logged(machine.parallel("both"), "both")
    left, _ = both.state("left"), both.state("right")
    left.on(Go, to=both.history("again", deep=True))
    sim = simulate(machine)
    sim.send(Go())
    assert (sim.value, sim.context.lines) == ({"both": {"left": {}, "right": {}}}, ["+both", "-both", "+both"])


def test_eventless_transitions_come_before_raised_events():
    machine = Machine("m", context=Log)
    first, second = machine.state("first"), machine.state("second")
    first.on_entry(lambda log: raise_event(Go()))
    first.always(to=second, do=say("always"))
    machine.on(Go, do=lambda log, go: log.lines.append(f"go, in second: {in_state(second)}"))
    assert simulate(machine).context.lines == ["always", "go, in second: True"]


def test_an_endless_eventless_loop_ends_the_run_with_an_error_that_names_the_line():
    machine = Machine("m")
    ping, pong = machine.state("ping"), machine.state("pong")
    ping.always(to=pong)
    pong.always(to=ping)
    sim = simulate(machine)
    assert sim.status == "error"
    assert "without coming to rest" in sim.fault
    assert "test_transitions.py:" in sim.fault


def test_a_timer_counts_from_entry_through_a_restart_and_dies_with_its_state():
    machine = Machine("m", context=Log)
    waiting, away = machine.state("waiting"), machine.state("away")
    waiting.after("10s", do=lambda log: log.lines.append(f"{current_run().now:%M:%S}"))
    waiting.on(Go, to=away)
    away.on(Back, to=waiting)
    sim = simulate(machine)
    sim.advance(9)
    sim.send(Go())
    sim.advance(11)
    sim.send(Back())
    sim.advance(4)
    sim.restart()
    sim.advance("1h")
    assert sim.context.lines == ["00:30"]


def test_cancel_ends_every_delayed_event_with_that_id():
    machine = Machine("m", context=Log)
    for id in ("x", "x", "y"):
        machine.on_entry(lambda log, id=id: raise_event(Back(), after=5, id=id))
    machine.on(Go, do=lambda log, go: cancel("x"))
    machine.on(Back, do=say("back"))
    sim = simulate(machine)
    sim.send(Go())
    sim.advance(5)
    assert sim.context.lines == ["back"]


@pytest.mark.parametrize("error", [KeyError("gone"), SystemExit(3)])
def test_a_defect_keeps_nothing_of_its_step(error):
    def break_down(log, go):
        log.lines.append("half")
        emit(Back())
        raise error

    machine = Machine("m", context=Log)
    machine.state("before").on(Go, to=machine.state("after"), do=break_down)
    sim = simulate(machine)
    sim.send(Go())
    assert (sim.status, sim.value, sim.context.lines, sim.emitted) == ("error", "before", [], [])
    assert sim.fault.startswith(f'm, in state "before": {type(error).__name__}')


def test_a_guard_may_not_act_and_nothing_may_act_outside_a_step():
    machine = Machine("m")
    machine.on(Go, when=lambda _, go: emit(Back()))
    sim = simulate(machine)
    sim.send(Go())
    assert "emit() works only inside an action" in sim.fault
    with pytest.raises(RuntimeError, match="only inside a Machine's action"):
        emit(Back())


def test_what_a_guard_writes_to_the_context_is_not_saved():
    machine = Machine("m", context=Log)
    machine.on(Go, when=lambda log, go: log.lines.append("guard"))
    sim = simulate(machine)
    sim.send(Go())
    assert sim.context.lines == []
