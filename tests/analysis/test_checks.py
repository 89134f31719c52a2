"""What loading refuses, and what it warns of."""

import re
import runpy
from dataclasses import replace

import pytest

from jr2_trio import Agent, AgentFault, Command, Event, Machine, OpenBody, WorkspaceLost, from_event, workspace
from jr2_trio.analysis.checks import check_chart
from jr2_trio.authoring.machines.compile import compiled
from tests.needs import EXAMPLES

coder = Agent("coder", model="test/model", instructions="")
tests = Command("tests", ["make"])
plan = OpenBody("plan", agents=[coder], turns=1, wall_clock=1, transitions=1, fan_out=1, size=99)


class Go(Event): ...


class Check(Event):
    path: str
    verbose: bool


class Both(Event, audience="any"): ...


def nothing(*_): ...


def picks(state, event=Go):
    state.turn(coder, prompt="go")
    state.on(AgentFault, do=nothing)
    state.on(event, do=nothing)
    return state


def gate(state, event=Go, **route):
    state.gate()
    state.on(event, **{"do": nothing, **route})
    return state


def with_command(state, **options):
    state.invoke(tests, **options).on_outcome()
    return state


def findings(write):
    machine = Machine("m")
    write(machine, machine.state("a"))
    found = check_chart(compiled(machine))
    # These Machines are fragments, which the search rightly finds to have dead ends and states with no way in.
    of_search = re.compile("can wait for ever, since|can never be reached")
    return replace(found, warnings=[line for line in found.warnings if not of_search.search(line)])


REFUSED = {
    "nothing routes its fault. Add on(AgentFault": lambda m, a: (a.turn(coder, prompt=""), a.on(Go)),
    "Add on_error": lambda m, a: a.invoke(plan).on_outcome(),
    "accepts nothing": lambda m, a: a.gate(),
    '"p" is parallel': lambda m, a: picks(a).parallel("p").state("r"),
    'nothing leads to "c"': lambda m, a: (picks(a).state("b"), with_command(a.state("c"))),
    "nothing reads its path, verbose": lambda m, a: picks(a).on(Check, to=with_command(m.state("b"))),
    "nothing reads its verbose": lambda m, a: picks(a).on(
        Check, to=with_command(m.state("b"), input=from_event(Check, lambda _, check: {"path": check.path}))
    ),
}
WARNED = {
    "is never taken": lambda m, a: (a.on(Go), a.on(Go, do=nothing)),
    "tests ok is never taken": lambda m, a: [(run := a.invoke(tests)).on_outcome(), run.on_ok()],
    "routes only the success of tests": lambda m, a: a.invoke(tests).on_ok(),
    "has nothing to pick": lambda m, a: (a.turn(coder, prompt=""), m.on(AgentFault)),
    'nothing leads to "c"': lambda m, a: (picks(a).state("b"), a.state("c")),
    "so coder cannot pick it": lambda m, a: picks(gate(a).state("b"), Check),
    'is refused while "b" is active': lambda m, a: gate(gate(a).state("b")),
    "in another region": lambda m, a: [gate((p := m.parallel("p")).state("x")), p.state("y").on(Go)],
    "so that each has one meaning": lambda m, a: picks(a).state("b").on(Go, to=m.state("c")),
    'leaves the Gate of "b" open': lambda m, a: gate(picks(a).state("b"), Check),
    "never finishes": lambda m, a: picks(a).state("b").invoke(Machine("endless")),
    "no state in its reach handles": lambda m, a: (a.gate(accepts=[Go]), m.state("b").on(Go)),
}
CLEAN = {
    "a wildcard routes a fault": lambda m, a: (a.turn(coder, prompt=""), a.on(Go), m.on(Event)),
    "accepts is computed": lambda m, a: a.gate(accepts=lambda _: [Go]),
    "a guarded route comes first": lambda m, a: (a.on(Go, when=nothing), a.on(Go)),
    "success comes first": lambda m, a: [(run := a.invoke(tests)).on_ok(), run.on_outcome()],
    "the whole pick is the input": lambda m, a: picks(a).on(
        Check, to=with_command(m.state("b"), input=from_event(Check))
    ),
    "an action hands the pick on": lambda m, a: picks(a).on(
        Check, to=with_command(m.state("b")), do=lambda _, c: str(c)
    ),
    "the audience is stated": lambda m, a: picks(gate(a, Both).state("b")),
    "the deeper Gate is guarded": lambda m, a: gate(gate(a).state("b"), when=nothing),
    "a Gate takes over below an Agent": lambda m, a: gate(picks(a).state("b"), to=a.state("c")),
}


def is_told(problem):
    return re.compile(rf"m: .*{re.escape(problem)}.*test_checks.py:\d+\)").fullmatch


@pytest.mark.parametrize("problem", REFUSED)
def test_this_is_refused_with_its_line(problem):
    [refusal] = findings(REFUSED[problem]).refusals
    assert is_told(problem)(refusal), refusal


@pytest.mark.parametrize("problem", WARNED)
def test_this_loads_with_a_warning(problem):
    found = findings(WARNED[problem])
    [warning] = found.warnings
    assert is_told(problem)(warning), warning
    assert found.refusals == []


@pytest.mark.parametrize("case", CLEAN)
def test_nothing_is_said_when(case):
    found = findings(CLEAN[case])
    assert found.refusals + found.warnings == []


def test_a_workspaces_body_must_route_its_loss_in_every_state_that_it_can_stay_in():
    body = Machine("body")
    routed, passing, exposed = body.state("routed"), body.state("passing"), body.state("exposed")
    routed.on(WorkspaceLost, to=body.failure("lost", reason="lost"))
    passing.always(to=exposed)
    exposed.on(Go, to=body.final("done"))
    [refusal] = check_chart(compiled(workspace(body, repos={"app": "https://example.com/app.git"}))).refusals
    assert 'wait for ever in "exposed" if' in refusal


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_load_without_a_word(name):
    found = check_chart(compiled(runpy.run_path(EXAMPLES[name])["machine"]))
    assert found.refusals + found.warnings == []
