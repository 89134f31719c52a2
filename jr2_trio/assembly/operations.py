"""Checking a Config's limits, schedules and webhooks against the Workflows."""

from collections.abc import Collection, Iterator, Mapping

from jr2_trio.authoring.config import Config
from jr2_trio.authoring.machines.door import root_input
from jr2_trio.statechart.chart import Chart
from jr2_trio.wire.errors import BadRequest, LoadError


def operations_refusals(charts: Mapping[str, Chart], config: Config) -> Iterator[str]:
    """A named Chart may be put in later, so only its wrapper is looked for."""
    for limit in config.run_limits:
        if (chart := charts.get(limit.workflow.partition("/")[0])) is None:
            yield _unknown("A RunLimit", limit.workflow, charts)
        elif limit.per is not None and (model := chart.source.input_model) and limit.per not in model.model_fields:
            fields = ", ".join(model.model_fields) or "none"
            yield f"The RunLimit of {limit.workflow} is per {limit.per!r}, which its input lacks. It has: {fields}."
    for schedule in config.schedules:
        if schedule.workflow.partition("/")[0] not in charts:
            yield _unknown(f"The Schedule {schedule.name}", schedule.workflow, charts)
        elif schedule.workflow in charts and not callable(schedule.input):
            try:
                root_input(charts[schedule.workflow].source, schedule.input, "")
            except BadRequest as error:
                yield f"The Schedule {schedule.name}: {error}."


def operations_warnings(config: Config) -> Iterator[str]:
    for webhook in config.webhooks:
        try:
            webhook.key()
        except LoadError as error:
            yield f"{error} Until then its deliveries are refused."


def _unknown(who: str, workflow: str, names: Collection[str]) -> str:
    return f"{who} names the Workflow {workflow!r}, which is not there. There are: {', '.join(names) or 'none'}."
