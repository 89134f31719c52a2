"""What a row is, and how passes over the rows become Markdown."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .installs import Peer
from .running import NoFigure

_UNITS = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))


def duration(seconds):
    value, unit = next((seconds / size, unit) for size, unit in _UNITS if seconds >= size or unit == "µs")
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def per_second(rate):
    return f"{rate:,.0f}/s"


@dataclass(frozen=True)
class Row:
    """One figure of one trial, for jr2 and for each of `peers`. Rows that name the same trial and size share a run."""

    work: str
    """The first cell, in which `{size}` and `{tenth}` are filled in."""
    module: str
    """Ours, which the release runs too."""
    trial: str
    figure: str
    show: Callable[[float], str] = duration
    """More is better for `per_second`, and less for any other."""
    size: int = 0
    peers: tuple[Peer, ...] = ()
    bounds: Mapping[Peer, float] = field(default_factory=dict)
    """The seconds that a peer gets, if it is too slow for `size`. It does as much as fits, and gets no ratio."""
    after: str | None = None
    """A trial that a peer with a module of its own runs first, in the same folder."""
    compares: bool = True

    def measure(self, bench, peer=None):
        """The figure and the size that it was taken at, or why there is none."""
        size = bench.scaled(self.size)
        options = {"bound": self.bounds.get(peer), "peer": peer, "folder": f"{self.after or self.trial}.{size}"}
        try:
            if self.after and peer and peer.module:
                bench.figures(self.module, self.after, size, **options)
            figures = bench.figures(self.module, self.trial, size, **options)
        except NoFigure as problem:
            return str(problem)
        return figures[self.figure], figures.get("size", size)

    def cell(self, taken, ours, size):
        """The median of the passes. For a peer, also how many times better jr2 did in its worst pass."""
        if problem := next((each for each in taken if isinstance(each, str)), None):
            return problem
        text = self.show(statistics.median(figure for figure, _ in taken))
        if (reached := min(at for _, at in taken)) < size:
            return f"{text} (at {reached:,})"
        if taken is ours or not self.compares or any(isinstance(each, str) for each in ours):
            return text
        pairs = [(our[0], their[0]) for our, their in zip(ours, taken, strict=True)]
        return f"{text} ({min(a / b if self.show is per_second else b / a for a, b in pairs):.2f}×)"  # noqa: RUF001


def measure(rows, bench):
    return [{peer: row.measure(bench, peer) for peer in (None, *row.peers)} for row in rows]


def markdown(title, rows, passes, scaled):
    peers = list(dict.fromkeys(peer for row in rows for peer in row.peers))
    names = list(dict.fromkeys(peer.name for peer in peers))
    lines = [[title, "jr2", *names], ["---"] * (len(names) + 2)]
    for row, results in zip(rows, zip(*passes, strict=True), strict=True):
        size, ours = scaled(row.size), [result[None] for result in results]
        cells = {peer.name: row.cell([result[peer] for result in results], ours, size) for peer in row.peers}
        work = row.work.format(size=f"{size:,}", tenth=f"{size // 10:,}")
        lines.append([work, row.cell(ours, ours, size), *(cells.get(name, "") for name in names)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
