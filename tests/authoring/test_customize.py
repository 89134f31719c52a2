import re

import pytest

from jr2_trio import OPEN, Agent, Command, Event, LoadError, Machine, OpenBody, customize, pool, workspace
from jr2_trio.analysis.checks import check_chart
from jr2_trio.analysis.fingerprint import fingerprint
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.testing import simulate

coder = Agent("coder", model=OPEN, instructions="Be brief.")
tests = Command("tests", OPEN)
MODEL = {"coder": {"model": "test/model"}}


def body():
    machine = Machine("body")
    machine.on(Event, do=lambda *_: None)
    machine.state("coding").turn(coder, prompt="go")
    machine.invoke(tests).on_outcome()
    return machine


def nested():
    machine = Machine("top")
    machine.invoke(pool(workspace(body(), repos={"app": OPEN}), items=lambda _: [{}]), id="jobs")
    return machine


def slots(machine):
    return {invoke.src: invoke.slot for chart in compiled(machine).family() for invoke in chart.invokes()}


def test_options_are_merged_into_a_copy_with_the_same_shape():
    original = body()
    changed = customize(original, agents=MODEL, effects={"tests": {"argv": ["make"]}})
    assert (slots(changed)["coder"].model, slots(changed)["coder"].instructions) == ("test/model", "Be brief.")
    assert simulate(changed).input_of(tests) == {"argv": ["make"]}
    assert slots(original)["coder"].model is OPEN
    assert fingerprint(compiled(changed)) == fingerprint(compiled(original))


def test_each_open_part_is_refused_with_a_call_that_binds_it_through_any_wrappers():
    machine = nested()
    refusals = check_chart(compiled(machine)).refusals
    assert len(refusals) == 3
    for refusal in refusals:
        call = re.search(r"machine = (customize.*\)) \(.*test_customize.py:\d+\)$", refusal)[1]
        call = call.replace("<provider>/<id>", "test/model").replace("<url>", "https://example.com/app.git")
        machine = eval(call, {"customize": customize, "machine": machine})
    assert simulate(machine).running(coder)


def test_what_an_open_body_lends_is_customized_by_its_own_name():
    machine = Machine("m")
    machine.invoke(OpenBody("plan", agents=[coder], turns=1, wall_clock=1, transitions=1, fan_out=1, size=99))
    assert slots(customize(machine, agents=MODEL))["plan"].agents["coder"].model == "test/model"


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        ({"agents": MODEL}, "top has no Agent 'coder'. It has: none"),
        ({"actors": {"jobs": {"agents": {"codr": {}}}}}, "body has no Agent 'codr'. It has: coder"),
        ({"actors": {"jobs": {"agent": MODEL}}}, "'agent' is not one of agents, effects"),
        ({"actors": {"jobs": {"agents": {"coder": "test/model"}}}}, "maps each name to its options"),
        ({"actors": {"jobs": {"effects": {"tests": {"argv": "make"}}}}}, "argv is a list"),
        ({"image": "debian"}, r"image is for a workspace\(\), and top is not one"),
    ],
)
def test_a_part_that_is_not_there_or_does_not_fit_is_refused(parts, problem):
    with pytest.raises(LoadError, match=problem):
        customize(nested(), **parts)
