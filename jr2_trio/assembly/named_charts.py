"""Named Charts: the current Assembly's files, and those kept at run time in `charts/<wrapper>/`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jr2_harness.protocol.disk import replace_file, sync
from jr2_trio.charts.door import ChartRefusal
from jr2_trio.charts.text import chart_hash, compact
from jr2_trio.charts.wrapper import CHART_NAME, CHART_SUFFIX, Wrapper, read_chart
from jr2_trio.statechart.chart import Chart
from jr2_trio.wire.workflows import ChartOrigin

from .check import Checked


@dataclass(frozen=True, slots=True)
class Named:
    name: str
    """`<wrapper>/<name>`, which is also its Workflow's name."""
    origin: ChartOrigin
    text: Any
    unrunnable: str | None = None

    @property
    def wrapper(self) -> str:
        return self.name.partition("/")[0]

    @property
    def hash(self) -> str | None:
        return None if self.text is None else chart_hash(self.text)


class ChartFolder:
    """The runtime Charts on disk. All methods block."""

    def __init__(self, state: Path) -> None:
        self._root = state / "charts"

    def names(self) -> list[str]:
        found = (
            (path.parent.name, path.name.removesuffix(CHART_SUFFIX)) for path in self._root.glob(f"*/*{CHART_SUFFIX}")
        )
        return sorted(f"{wrapper}/{name}" for wrapper, name in found if CHART_NAME.fullmatch(name))

    def write(self, name: str, text: Any) -> None:
        path = self._path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        sync(self._root, self._root.parent)
        replace_file(path, compact(text))

    def remove(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)
        sync(self._path(name).parent)

    def review(self, checked: Checked) -> list[Named]:
        """Every named Chart, files first, as it stands under this Assembly."""
        files = [Named(name, "file", text) for name, text in checked.file_charts.items()]
        return files + [self._review(name, checked.charts, name in checked.file_charts) for name in self.names()]

    def _review(self, name: str, charts: Mapping[str, Chart], is_shadowed: bool) -> Named:
        workflow, text = name.partition("/")[0], None
        wrapper = Wrapper.of(charts[workflow]) if workflow in charts else None
        try:
            text = read_chart(self._path(name).read_bytes())
            if is_shadowed:
                return Named(name, "runtime", text, "a Chart file of the Instance has this name")
            if wrapper is None or not wrapper.fields:
                return Named(name, "runtime", text, f"there is no Workflow {workflow} whose input takes a Chart")
            wrapper.admit(text)
        except ChartRefusal as refusal:
            return Named(name, "runtime", text, f"the Chart is refused: {'; '.join(refusal.report)}")
        except OSError as error:
            return Named(name, "runtime", None, f"its file cannot be read: {error.strerror}")
        return Named(name, "runtime", text)

    def _path(self, name: str) -> Path:
        return self._root / f"{name}{CHART_SUFFIX}"
