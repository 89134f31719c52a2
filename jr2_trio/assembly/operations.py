"""Checking a Config's limits, schedules, webhooks, Callers and receivers against the Workflows."""

from collections.abc import Collection, Iterator, Mapping

from jr2_trio.authoring.config import Config, Issuer, Notify
from jr2_trio.authoring.machines.door import root_input
from jr2_trio.statechart.chart import Chart
from jr2_trio.wire.callers import INSTANCE, WorkflowNames, caller_id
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
    for who, names in _workflows_named(config):
        for name in () if names == "all" else names:
            if name.partition("/")[0] not in charts:
                yield _unknown(who, name, charts)


def _workflows_named(config: Config) -> Iterator[tuple[str, WorkflowNames]]:
    for holder in (*config.callers, *(group for issuer in config.issuers for group in issuer.groups)):
        for scope, names in holder.may.items():
            yield f"The scope {scope} of the {type(holder).__name__} {holder.name}", names
    for receiver in config.notify:
        yield f"Notify {receiver.name}", receiver.workflows


def operations_warnings(charts: Mapping[str, Chart], config: Config) -> Iterator[str]:
    for webhook in config.webhooks:
        try:
            webhook.key()
        except LoadError as error:
            yield f"{error} Until then its deliveries are refused."
    parts: list[Notify | Issuer] = [*config.notify, *config.issuers]
    for part in parts:
        try:
            part.variables()
        except LoadError as error:
            yield f"{error} Until then {'its notices wait' if isinstance(part, Notify) else 'nobody can log in'}."
    if config.callers or config.issuers:  # with neither, only the Instance token answers, and `by` never binds it
        yield from _strangers(charts, config)


def _strangers(charts: Mapping[str, Chart], config: Config) -> Iterator[str]:
    """A warning, since a Machine may be shared by Instances that have different people."""
    known = {INSTANCE.id, *(caller_id(caller.name) for caller in config.callers)}
    known |= {f"hook/{webhook.name}" for webhook in config.webhooks}
    groups = {name for caller in config.callers for name in caller.groups}
    groups |= {group.name for issuer in config.issuers for group in issuer.groups}
    people = tuple(f"{issuer.name}/" for issuer in config.issuers)
    for member in dict.fromkeys(member for chart in charts.values() for member in chart.family()):
        for invoke in member.invokes():
            for name in invoke.policy.by:
                if name not in groups and caller_id(name) not in known and not name.startswith(people):
                    yield (
                        f"The Gate of {invoke.state.id} takes answers from {name!r}, which is no "
                        f"Caller, group or webhook of the Config ({invoke.origin})."
                    )


def _unknown(who: str, workflow: str, names: Collection[str]) -> str:
    return f"{who} names the Workflow {workflow!r}, which is not there. There are: {', '.join(names) or 'none'}."
