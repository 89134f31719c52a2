"""A new kind of Effect is one module. This one is: a slot that says what it needs, and its actor."""

from typing import Literal

import pytest

from jr2_trio import Config, LoadError, Secret, open_orchestrator
from jr2_trio.analysis.doc import machine_doc
from jr2_trio.analysis.effect_secrets import instance_effector_needs, sandbox_effector_needs
from jr2_trio.authoring.effects.slot import Effect, outcome_classes
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.authoring.slots import EffectNeeds
from jr2_trio.outcomes import Outcome, Unknown
from jr2_trio.sandbox.checks import missing_workspace_warnings
from jr2_trio.testing import simulate

from .one_effect import running


class Paged(Outcome):
    outcome: Literal["paged"] = "paged"
    who: str

    @property
    def ok(self):
        return True


class Page(Effect):
    kind = __name__
    outcomes = outcome_classes(Paged | Unknown)

    def __init__(self, name, **needs):
        super().__init__(name)
        self._needs = EffectNeeds(**needs)

    @property
    def needs(self):
        return self._needs

    def encode_input(self, value):
        return value


async def run(host, slot):
    return Paged(who=host.input).wire()


async def test_it_runs_once_the_config_lists_its_secret(tmp_path):
    workflows = {"one": running(Page("page", secrets=("PAGER",)), "Ann")}
    with pytest.raises(LoadError, match="page: the Config lists no secret PAGER"):
        async with open_orchestrator(workflows, store=tmp_path / "runs.db"):
            pass
    config = Config(name="test", secrets=[Secret(name="PAGER")])
    async with open_orchestrator(workflows, store=tmp_path / "runs.db", config=config) as jr2:
        assert (await (await jr2.start("one")).wait()).output == {"outcome": "paged", "who": "Ann"}


@pytest.mark.parametrize("workspace", [False, True])
def test_the_effector_that_it_names_gets_its_secret_and_its_host(workspace):
    slot = Page("page", program="Effector", workspace=workspace, secrets=("PAGER",), origin="https://pager.test")
    chart = compiled(running(slot))
    effectors = {False: instance_effector_needs([chart]), True: sandbox_effector_needs(chart)}
    assert effectors[workspace].origins == {"https://pager.test": ("PAGER",)}
    assert not effectors[not workspace]
    assert any("The Page page needs a Workspace" in line for line in missing_workspace_warnings(chart)) == workspace


def test_it_is_described_and_simulated():
    machine = running(slot := Page("page"), "Ann")
    assert '"src":"page"' in machine_doc("one", compiled(machine)).model_dump_json()
    sim = simulate(machine)
    sim.settle(slot, Paged(who="Bo"))
    assert sim.output == {"outcome": "paged", "who": "Bo"}
