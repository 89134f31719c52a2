"""What is proved, what is refused, and how a refusal reads."""

import re
from pathlib import Path

import pytest

from jr2_trio import (
    Agent,
    AgentFault,
    Event,
    LoadError,
    Machine,
    WorkspaceLost,
    customize,
    effect,
    pool,
    raise_event,
    spawn,
    workspace,
)
from jr2_trio.analysis.proofs import verdicts
from jr2_trio.machines.task import task
from jr2_trio.testing import simulate

from .machines import (
    MODEL,
    Approve,
    Finish,
    Reject,
    Release,
    Skip,
    coder,
    findings,
    is_proved,
    publish,
    refusal,
    working,
)


def test_a_slot_that_only_an_approval_leads_to_is_proved():
    assert is_proved(Release().ruled())


def test_a_refusal_gives_the_shortest_path_with_the_line_of_each_route():
    release = Release()
    release.review.after("2h", to=release.pushing)
    text = refusal(release.ruled())
    assert re.sub(r" \(\S+:\d+\)", "", text).splitlines() == [
        'release: this path breaks the rule "publish starts only after a Gate delivers approve"',
        '  1. it begins -> "coding"',
        '  2. coder picks finish -> "review"',
        '  3. the timer of "review" fires after 2h -> "pushing"',
        "  So publish starts, and no Gate has delivered approve. Lead this path through a Gate that takes it.",
    ]
    file, line = re.search(r'"pushing" \((\S+):(\d+)\)', text).groups()
    assert 'after("2h"' in Path(file).read_text().splitlines()[int(line) - 1]


def test_an_agents_pick_of_the_same_name_is_no_approval():
    release = Release()
    release.coding.on(Approve, to=release.pushing)
    assert 'coder picks approve -> "pushing"' in refusal(release.ruled())


def test_a_guard_is_taken_both_ways():
    release = Release()
    release.review.always(to=release.pushing, when=lambda context: False)
    assert "and its guard passes" in refusal(release.ruled())


def test_a_retry_needs_its_own_approval():
    release = Release()
    release.push.on_outcome(to=release.pushing, reenter=True)
    assert "a second time on one approve" in refusal(release.ruled())


def test_an_event_that_only_an_action_could_raise_is_a_path():
    release = Release()
    release.machine.on(WorkspaceLost, to=release.coding)
    release.pushing.on(Skip, to=release.pushing, reenter=True)
    assert "some action raises or sends skip" in refusal(release.ruled())


def approved_then(between):
    machine = Machine("release")
    review, middle, pushing = map(machine.state, ("review", "middle", "pushing"))
    review.gate()
    review.on(Approve, to=middle)
    between(middle, pushing)
    pushing.invoke(publish).on_outcome(to=machine.final("done"))
    machine.require(publish, after=Approve)
    return machine


def test_a_turn_after_the_approval_ends_it_and_a_wait_does_not():
    def turn(middle, pushing):
        middle.turn(coder, prompt="Tidy up.")
        middle.on(AgentFault, to=pushing)

    assert "coder has had a Turn since approve" in refusal(approved_then(turn))
    assert "an Agent in worker" in refusal(approved_then(lambda middle, to: middle.invoke(working()).on_ok(to=to)))
    assert is_proved(approved_then(lambda middle, to: middle.after("1h", to=to)))


def test_a_turn_in_another_region_ends_the_approval():
    def beside_a_worker(machine):
        both = machine.parallel("both")
        both.state("docs").invoke(working())
        return both.state("main")

    assert "an Agent in worker" in refusal(Release(inside=beside_a_worker).ruled())


def test_history_that_returns_to_the_slot_is_a_path():
    release = Release(inside=lambda machine: machine.state("work"))
    work, paused = release.parent, release.machine.state("paused")
    work.after("1h", to=paused)
    paused.after("1h", to=work.history("back"))
    assert 'the timer of "paused" fires after 1h -> "work.pushing"' in refusal(release.ruled())


def test_a_review_that_ends_in_a_final_state_is_proved():
    machine = Machine("release")
    coding, review, pushing = map(machine.state, ("coding", "review", "pushing"))
    coding.turn(coder, prompt="Go.")
    coding.on(Finish, to=review)
    coding.on(AgentFault, to=review)
    asking = review.state("asking")
    asking.gate()
    asking.on(Approve, to=review.final("approved"))
    review.on(Reject, to=coding)
    review.on_done(to=pushing)
    pushing.invoke(publish).on_outcome(to=review)
    machine.require(publish, after=Approve)
    assert is_proved(machine)


@pytest.mark.parametrize("route", ["on_ok", "on_failure", "on_error"])
def test_a_childs_gate_approves_for_its_parent_on_the_routes_that_must_follow_it(route):
    child = Machine("ask")
    asking = child.state("asking")
    asking.gate()
    asking.on(Approve, to=child.final("yes"))
    asking.on(Reject, to=child.failure("no", reason="rejected"))
    machine = Machine("release")
    review, pushing = map(machine.state, ("review", "pushing"))
    getattr(review.invoke(child), route)(to=pushing)
    pushing.invoke(publish).on_outcome(to=machine.final("done"))
    machine.require(publish, after=Approve)
    assert is_proved(machine) is (route == "on_ok")


def test_two_spawned_children_cannot_share_one_approval():
    child = Machine("pusher")
    child.state("pushing").invoke(publish).on_outcome(to=child.final("done"))
    machine = Machine("release")
    machine.spawns(child)
    machine.gate()
    machine.on(Approve, do=lambda context, event: spawn(child))
    machine.require(publish, after=Approve)
    assert "an action spawns pusher" in refusal(machine)


def test_the_workers_of_a_pool_each_need_the_rule_themselves():
    around = pool(Release().machine, items=lambda input: [1, 2], cap=2)
    around.require(publish, after=Approve)
    assert "put the rule on it" in refusal(around)
    assert is_proved(pool(Release().ruled(), items=lambda input: [1, 2], cap=2))


def test_a_rule_survives_wrapping_and_customize_and_sees_the_tools_that_it_adds():
    @effect
    async def publish() -> None: ...

    def wrapped(*, rule_outside):
        release = Release(slot=publish)
        release.machine.on(WorkspaceLost, to=release.done)
        machine = workspace(release.machine if rule_outside else release.ruled(), repos={"app": "https://a.example/a"})
        if rule_outside:
            machine.require(publish, after=Approve)
        return machine

    for rule_outside in (False, True):
        assert is_proved(customize(wrapped(rule_outside=rule_outside), agents={"coder": {"nudges": 1}}))
        armed = customize(wrapped(rule_outside=rule_outside), agents={"coder": {"tools": [publish]}})
        assert "coder can call publish as a tool" in refusal(armed)


def test_a_customized_machine_can_gain_a_rule_that_its_original_lacks():
    original = Release().machine
    changed = customize(original, agents={"coder": {"nudges": 1}})
    changed.require(publish, after=Approve)
    assert (is_proved(changed), is_proved(original)) == (True, False)


def test_an_agent_can_be_the_slot():
    release = Release()
    release.machine.require(coder, after=Reject)
    assert "So coder starts" in refusal(release.machine)
    machine = Machine("costly")
    asking, coding = map(machine.state, ("asking", "coding"))
    asking.gate()
    asking.on(Approve, to=coding)
    coding.turn(coder, prompt="Go.")
    coding.on(AgentFault, to=asking)
    machine.require(coder, after=Approve)
    assert is_proved(machine)
    sim = simulate(machine)
    assert sim.send(Approve())
    assert sim.running(coder)


def test_a_machine_that_runs_itself_is_searched_to_the_nesting_limit():
    release = Release()
    deeper = release.machine.state("deeper")
    release.review.on(Skip, to=deeper)
    deeper.invoke(release.machine).on_ok(to=release.review)
    assert is_proved(release.ruled())


def test_the_shipped_task_proves_its_push():
    assert is_proved(task(repos={"app": "https://a.example/a"}, model=MODEL, push=True))


def test_past_the_bound_nothing_is_claimed(monkeypatch):
    monkeypatch.setattr(verdicts, "MACHINE_WORK", 100)
    machine = approved_then(lambda middle, to: middle.after("1h", to=to))
    assert not is_proved(machine)
    assert any("is NOT proved: the search stopped at its bound" in line for line in findings(machine).warnings)


def test_an_approval_that_leads_straight_to_the_slot_is_proved_at_any_size():
    release = Release()
    crowd = release.machine.parallel("crowd")
    release.coding.on(Skip, to=crowd)
    crowd.on_done(to=release.review)
    for n in range(40):
        region = crowd.state(f"r{n}")
        region.state("a").after("1s", to=region.final("b"))
    assert is_proved(release.ruled())


def test_a_rule_that_holds_only_because_no_gate_opens_is_a_warning():
    machine = Machine("release")
    review, pushing = map(machine.state, ("review", "pushing"))
    review.on_entry(lambda context: raise_event(Approve()))
    review.on(Approve, to=pushing)
    pushing.invoke(publish).on_outcome(to=machine.final("done"))
    machine.require(publish, after=Approve)
    assert not is_proved(machine)
    assert "holds only because publish can never start" in findings(machine).warnings[0]


class Picked(Event, audience="agent"): ...


@pytest.mark.parametrize(
    ("slot", "after", "message"),
    [
        (working(), Approve, "takes an Effect, an Agent or an Open body"),
        (None, Approve, "takes an Effect"),
        (publish, "approve", "takes a subclass of Event"),
        (publish, Approve(), "takes a subclass of Event"),
        (publish, Event, "no Gate can deliver Event"),
        (publish, AgentFault, "no Gate can deliver AgentFault"),
        (publish, Picked, "no Gate can deliver Picked"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused_at_its_line(slot, after, message):
    with pytest.raises(LoadError, match=rf"{message}.*test_rules.py:\d+"):
        Release().machine.require(slot, after=after)


def test_a_rule_must_name_a_slot_that_runs_and_come_before_the_machine_is_used():
    machine = Release().machine
    machine.require(Agent("pubish", model=MODEL, instructions=""), after=Approve)
    assert "require() names pubish, which nothing here runs" in refusal(machine)
    with pytest.raises(LoadError, match="already in use"):
        machine.require(publish, after=Approve)
