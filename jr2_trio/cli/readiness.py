"""What this machine lacks for an Instance's Workflows to run on it.

These are warnings, since the machine that checks an Instance is often not the one that runs it.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from jr2_trio.analysis.effect_secrets import effects_of
from jr2_trio.analysis.providers import agents_of
from jr2_trio.assembly.check import Checked
from jr2_trio.authoring.config import Config
from jr2_trio.authoring.config.section import located
from jr2_trio.sandbox.local import bubblewrap
from jr2_trio.sandbox.local.agent_programs import missing_program_warnings
from jr2_trio.sandbox.specs import wrappers
from jr2_trio.statechart.chart import Chart
from jr2_trio.wire.errors import LoadError


def machine_warnings(checked: Checked, root: Path) -> Iterator[str]:
    """One line for each thing that is missing, with the Workflows that need it."""
    config = checked.config
    added = [located(path, root) for path in config.sandbox.read_only]
    no_isolation = bubblewrap.isolation_problem() if wrappers(checked.charts.values()) else None
    needed_by: dict[str, dict[str, None]] = defaultdict(dict)
    for name, chart in checked.charts.items():
        lacks = [*_missing_keys(chart, config), *missing_program_warnings(agents_of([chart]), added)]
        if no_isolation and wrappers([chart]):
            lacks.append(no_isolation)
        for lack in lacks:
            needed_by[lack][name] = None
    for lack, names in needed_by.items():
        yield f"{', '.join(names)} cannot run on this machine: {lack}"


def _missing_keys(chart: Chart, config: Config) -> Iterator[str]:
    providers = config.all_providers()
    for model in (model for agent in agents_of([chart]) for model in agent.models):
        provider = providers[model.partition("/")[0]]
        if provider.key and not os.environ.get(provider.key, "").strip():
            yield f"{provider.key}, the key for {provider.name}, is not set. Add it to .env, or to the environment."
    named = [name for slot in effects_of([chart]) for name in slot.needs.secrets]
    held = [name for options in wrappers([chart]) for name in options.secrets]
    for secret in filter(None, map(config.secret, [*named, *held])):
        try:
            secret.read()
        except LoadError as error:
            yield str(error)
