"""The warnings of the search, which every Machine gets."""

import runpy

import pytest

from jr2_trio import AgentFault, Machine, Source, effect, pool, raise_event, workspace
from jr2_trio.machines.task import task, task_body
from tests.needs import EXAMPLES

from .machines import MODEL, Approve, Finish, Release, Skip, coder, findings, publish, working


def warning(machine):
    [text] = findings(machine).warnings
    return text


def test_a_state_with_no_way_in_is_warned_of_once_for_all_its_children():
    release = Release()
    release.machine.state("orphan").state("inner")
    assert '"orphan" can never be reached' in warning(release.machine)


def test_a_state_behind_a_join_that_never_completes_is_unreachable():
    machine = Machine("m")
    both = machine.parallel("both")
    both.state("left").final("finished")
    asking = both.state("right")
    asking.gate()
    asking.on(Approve)
    both.on_done(to=machine.final("joined"))
    assert '"joined" can never be reached' in warning(machine)


def test_a_forgotten_gate_is_a_wait_on_nothing_unless_an_action_may_send():
    def remind(context):
        raise_event(Approve(), after="1h")

    def waiting(action):
        machine = Machine("m")
        state = machine.state("waiting")
        state.on_entry(action)
        state.on(Approve, to=machine.final("done"))
        return machine

    assert '"waiting" can wait for ever, since nothing can send it approve' in warning(waiting(lambda context: None))
    assert findings(waiting(lambda context: remind(context))).warnings == []


def test_a_child_whose_end_leads_nowhere_is_a_wait_on_nothing():
    machine = Machine("m")
    machine.state("running").invoke(working()).on_failure(to=machine.final("done"))
    assert "the end of worker leads nowhere" in warning(machine)


def test_a_nested_final_state_with_no_on_done_is_a_wait_on_nothing():
    assert '"work.done" can wait for ever' in warning(Release(inside=lambda machine: machine.state("work")).machine)


def looping(*, when=None, budget_usd=None, deadline=False):
    machine = Machine("m", budget_usd=budget_usd)
    coding, testing = map(machine.state, ("coding", "testing"))
    done = machine.final("done")
    coding.turn(coder, prompt="Go.")
    coding.on(Finish, to=testing)
    coding.on(AgentFault, to=done)
    call = testing.invoke(publish)
    call.on_ok(to=done)
    if when:
        call.on_outcome(to=done, when=when)
    call.on_outcome(to=coding)
    if deadline:
        machine.after("2h", to=done)
    return machine


def test_an_agent_loop_with_nothing_to_bound_it_is_warned_of():
    assert 'coder can be run again and again, by "coding" -> "testing" and back' in warning(looping())


@pytest.mark.parametrize("bound", [{"when": lambda context, outcome: True}, {"budget_usd": 5}, {"deadline": True}])
def test_a_guard_a_budget_or_a_deadline_bounds_a_loop(bound):
    assert findings(looping(**bound)).warnings == []


def test_an_agent_that_consults_another_within_one_turn_is_no_loop():
    machine = Machine("m")
    leading = machine.state("leading")
    idle, consulting = map(leading.state, ("idle", "consulting"))
    leading.turn(coder, prompt="Go.")
    leading.on(AgentFault, to=machine.final("done"))
    idle.on(Skip, to=consulting)
    consulting.invoke(working()).on_ok(to=idle)
    assert findings(machine).warnings == []


def test_a_budget_above_bounds_a_childs_loop():
    parent = Machine("parent", budget_usd=5)
    parent.state("running").invoke(looping()).on_ok(to=parent.final("done"))
    assert findings(parent).warnings == []


@pytest.mark.parametrize("regions", [30, 300])
def test_a_machine_too_large_to_search_is_still_told_of_states_that_no_route_names(regions):
    machine = Machine("m")
    crowd = machine.parallel("crowd")
    for n in range(regions):
        region = crowd.state(f"r{n}")
        region.state("a").after("1s", to=region.final("b"))
    crowd.on_done(to=machine.final("done"))
    machine.state("orphan")
    assert '"orphan" can never be reached' in warning(machine)


@effect(idempotent=True)
async def poll(asked: Source.Poll) -> str | None: ...


SHIPPED = {
    "task": lambda: task(repos={"app": "https://a.example/a"}, model=MODEL),
    "task that pushes": lambda: workspace(task_body(model=MODEL, push=True), repos={"app": "https://a.example/a"}),
    "pool of items": lambda: pool(working(), items=lambda input: [], failures="report", defects="report"),
    "pool that drains": lambda: pool(working(), source=Source(poll)),
    "pool that waits": lambda: pool(working(), source=Source(poll, poll_every="1m", wake=Skip), on_drained="wait"),
}


@pytest.mark.parametrize("name", SHIPPED)
def test_what_jr2_ships_gets_no_warning(name):
    assert findings(SHIPPED[name]()).warnings == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_get_no_warning(name):
    assert findings(runpy.run_path(EXAMPLES[name])["machine"]).warnings == []
