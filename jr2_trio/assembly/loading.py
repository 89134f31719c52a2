"""Loading what an Instance defines: its Config, its Workflows and its Chart files."""

import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from jr2_trio.authoring.config import Config
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.charts.binding import attach
from jr2_trio.charts.wrapper import CHART_SUFFIX
from jr2_trio.statechart.chart import Chart
from jr2_trio.wire.errors import LoadError

from .instance import CONFIG_FILE
from .package import Package

_WORKFLOW_NAME = re.compile(r"[a-z0-9][a-z0-9-]*")


def read_config(root: Path) -> Config:
    """An Instance's Config, with none of its Workflows imported."""
    with closing(Package(root, "config")) as package:
        return load_config(package)


def load_config(package: Package) -> Config:
    if not (package.root / CONFIG_FILE).is_file():
        raise LoadError(f"there is no {CONFIG_FILE}, which marks the root of an Instance.")
    config = getattr(package.load(CONFIG_FILE), "config", None)
    if not isinstance(config, Config):
        raise LoadError(f'{CONFIG_FILE} must define `config = Config(name="...")`.')
    return config


def workflow_files(root: Path) -> dict[str, str]:
    """Each Workflow's file, by its name. An underscore in the file's name is a hyphen in the Workflow's."""
    files: dict[str, str] = {}
    problems = []
    for path in _visible(root / "workflows"):
        if path.suffix == ".py" and path.is_file():
            name, file = path.stem.replace("_", "-"), f"workflows/{path.name}"
            if not _WORKFLOW_NAME.fullmatch(name):
                problems.append(
                    f"{file}: name a Workflow's file in lower-case letters, digits and _. "
                    "If it is not a Workflow, start its name with _."
                )
            elif files.setdefault(name, file) != file:
                problems.append(f"{file} and {files[name]} are both the Workflow {name}. Rename one.")
    if problems:
        raise LoadError(*problems)
    return files


def load_workflow(package: Package, file: str) -> Chart:
    machine = getattr(package.load(file), "machine", None)
    if not isinstance(machine, Machine):
        raise LoadError(f"{file} must define `machine = Machine(...)`. If it is not a Workflow, start its name with _.")
    try:
        chart = compiled(machine)
        attach(chart)
    except Exception as error:
        raise package.explain(error, file) from None
    return chart


def load_workflows(package: Package) -> dict[str, Chart]:
    """Raises one `LoadError` for all the files that fail."""
    charts = {}
    problems: list[str] = []
    for name, file in workflow_files(package.root).items():
        try:
            charts[name] = load_workflow(package, file)
        except LoadError as error:
            problems += error.problems
    if problems:
        raise LoadError(*dict.fromkeys(problems))  # a broken sibling fails each file that imports it
    return charts


def chart_files(root: Path) -> Iterator[Path]:
    """Each file under `workflows/` that is, or was probably meant to be, a Chart; as a relative path."""
    pending = [root / "workflows"]
    for folder in pending:
        for path in _visible(folder):
            if path.is_dir() and not path.is_symlink():
                pending.append(path)
            elif path.name.lower().endswith(CHART_SUFFIX) or (path.suffix == ".json" and folder != pending[0]):
                yield path.relative_to(root)


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if not path.name.startswith(("_", ".")))
