"""Reading a saved run into a Machine that has changed."""

import pytest
from pydantic import BaseModel, create_model

from jr2_trio import Event, Machine, effect
from jr2_trio.testing import simulate
from jr2_trio.wire.errors import DriftError


class Go(Event): ...


class Named(BaseModel):
    name: str = "Ada"


Titled = create_model("Titled", title=str)


def waiting_machine(outer="outer", inner="waiting", renamed=False, delay=10, **options):
    machine = Machine("m", **{"context": Named, **options})
    above = machine.state(outer, was="outer" if renamed else ())
    waiting = above.state(inner, was="waiting" if renamed else ())
    waiting.gate()
    waiting.on(Go, to=machine.final("done"))
    waiting.after(delay, to=machine.final("late"))
    return machine


def test_a_renamed_state_keeps_its_gate_and_its_deadline():
    sim = simulate(waiting_machine())
    sim.advance(4)
    sim.restart(waiting_machine("top", "pending", renamed=True, delay=1000))
    assert (sim.value, list(sim.gates)) == ({"top": "pending"}, ["top.pending"])
    sim.advance(6)
    assert sim.value == "late"


def test_a_rename_without_was_is_refused_with_the_fix_and_the_run_goes_on():
    sim = simulate(waiting_machine())
    with pytest.raises(DriftError, match='give the new one was="waiting"'):
        sim.restart(waiting_machine(inner="pending"))
    assert sim.send(Go())


@pytest.mark.parametrize(("before", "after"), [(True, False), (False, True)])
def test_adding_or_removing_a_reminder_does_not_move_the_expiry(before, after):
    def build(reminds):
        machine = Machine("m")
        waiting = machine.state("waiting")
        if reminds:
            waiting.after("1d", do=lambda _: None)
        waiting.after("7d", to=machine.final("expired"))
        return machine

    sim = simulate(build(before))
    sim.restart(build(after))
    sim.advance("6d")
    assert sim.value == "waiting"
    sim.advance("1d")
    assert sim.value == "expired"


def test_history_follows_a_rename():
    def build(key, **was):
        machine = Machine("m")
        work, away = machine.state("work"), machine.state("away")
        first, second = work.state("first"), work.state(key, **was)
        first.on(Go, to=second)
        second.on(Go, to=away)
        away.on(Go, to=work.history("again"))
        return machine

    sim = simulate(build("second"))
    sim.send(Go())
    sim.send(Go())
    sim.restart(build("later", was="second"))
    sim.send(Go())
    assert sim.value == {"work": "later"}


def test_migrations_run_in_order_from_the_saved_version():
    newest = waiting_machine(context=Titled, version=4)
    newest.migration(from_version=1)(lambda data: 1 / 0)
    newest.migration(from_version=3)(lambda data: data.update(title=f"Dr {data['title']}"))
    newest.migration(from_version=2)(lambda data: data.update(title=data.pop("name")))
    sim = simulate(waiting_machine(version=2))
    sim.restart(newest)
    sim.restart()
    assert sim.context.title == "Dr Ada"


@pytest.mark.parametrize(
    ("options", "migrate", "reason"),
    [
        ({"context": Titled, "version": 2}, None, "title: Field required"),
        ({"context": create_model("Empty"), "version": 2}, None, "no longer has context.name"),
        ({"version": 1}, None, "saved by version 2"),
        ({"version": 3}, lambda data: data["missing"], "KeyError"),
    ],
)
def test_a_context_that_does_not_fit_is_refused_and_left_as_it_was(options, migrate, reason):
    sim, newer = simulate(waiting_machine(version=2)), waiting_machine(**options)
    if migrate:
        newer.migration(from_version=2)(migrate)
    with pytest.raises(DriftError, match=reason):
        sim.restart(newer)
    assert sim.context == Named()


def test_a_gained_gate_opens_and_a_running_effect_may_not_be_removed():
    @effect(idempotent=True)
    def fetch() -> None: ...

    def build(gate=False, runs=True):
        machine = Machine("m")
        state = machine.state("a")
        state.on(Go, to=machine.final("done"))
        if gate:
            state.gate()
        if runs:
            state.invoke(fetch)
        return machine

    sim = simulate(build())
    sim.restart(build(gate=True))
    assert (list(sim.gates), sim.running(fetch)) == (["a"], True)
    with pytest.raises(DriftError, match="no longer runs fetch"):
        sim.restart(build(runs=False))
