"""Checking a run's input: that it fits its Workflow, and names no model or Repo that could only fail the run.

Nothing here asks a provider or a remote, so a start stays quick and does not depend on them.
"""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from jr2_trio.analysis.providers import agents_of, choice_refusals, cost_limited_agents, price_problem
from jr2_trio.authoring.agents import ModelOf
from jr2_trio.authoring.config import Config
from jr2_trio.authoring.machines.context import read_input
from jr2_trio.authoring.machines.door import unread_fields
from jr2_trio.authoring.wrappers.workspace_options import WorkspaceOptions
from jr2_trio.sandbox.port import SandboxError, Sandboxes
from jr2_trio.sandbox.specs import binding, check_fence
from jr2_trio.statechart.chart import Chart
from jr2_trio.statechart.macrostep import Broken
from jr2_trio.wire.bodies import InvalidFields, misfit_refusal
from jr2_trio.wire.errors import BadRequest, RequestError

from .workflows import Workflow

log = logging.getLogger("jr2.runs")


def checked_input(
    workflow: Workflow, input: Mapping[str, Any], instance_id: str, config: Config, sandboxes: Sandboxes
) -> tuple[Mapping[str, Any], list[str]]:
    """The root Machine's input, and the fields that it dropped. Raises a `RequestError`."""
    try:
        given = workflow.door(input, instance_id)
        unread = unread_fields(workflow.chart.source, input, given)
    except RequestError:
        raise
    except (Exception, SystemExit) as error:  # the input model's validators are user code
        log.exception("a validator of the input of %s raised", workflow.name)
        raise BadRequest(f"checking the input of {workflow.name} raised {type(error).__name__}: {error}") from None
    _refuse_unusable(workflow.chart, given, config, sandboxes)
    return given, unread


def _refuse_unusable(chart: Chart, input: Mapping[str, Any], config: Config, sandboxes: Sandboxes) -> None:
    machine, what = chart.source, f"the input does not fit {chart.id}"
    for field, mark in _model_fields(machine.input_model):
        if (model := input.get(field)) is not None:
            for problem in _model_refusals(chart, model, mark, config, sandboxes):
                raise misfit_refusal(what, InvalidFields(f"{field}: {problem}", [((field,), problem)]))
    if isinstance(options := machine.wrapper, WorkspaceOptions):
        try:
            plan = options.plan(read_input(machine.input_model, dict(input)))
        except Broken as error:
            raise misfit_refusal(what, ValueError(error)) from None
        except (Exception, SystemExit):  # a defect of the Workflow's own functions, which its run will report
            return
        try:
            check_fence([binding(slot, repo) for slot, repo in plan.repos.items()], config)
        except SandboxError as error:
            raise misfit_refusal(what, ValueError(error)) from None


def _model_fields(model: type[BaseModel] | None) -> list[tuple[str, ModelOf]]:
    fields = model.model_fields.items() if model else ()
    return [(name, mark) for name, field in fields for mark in field.metadata if isinstance(mark, ModelOf)]


def _model_refusals(chart: Chart, model: str, mark: ModelOf, config: Config, sandboxes: Sandboxes) -> Iterator[str]:
    yield from choice_refusals(model, (agent for agent in agents_of([chart]) if agent.name in mark.agents), config)
    provider = config.all_providers().get(model.partition("/")[0])
    if provider and provider.key and sandboxes.lacks_key(provider.key):
        yield f"{provider.key} is not set. Add it to .env, and start the Orchestrator again."
    is_limited = any(agent.name in mark.agents for agent in cost_limited_agents(chart))
    if is_limited and (problem := price_problem(model, config)):
        yield problem
