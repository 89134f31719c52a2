"""The rows of the tables. Each is a function that runs what it needs and gives lines of cells."""

from contextlib import suppress
from functools import partial
from itertools import product

from .installs import DURABLE, STATECHARTS
from .running import NoFigure
from .trials import STEPS_OF_EACH


def duration(seconds):
    value, unit = next((seconds / size, unit) for size, unit in _UNITS if seconds >= size or unit == "µs")
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


_UNITS = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))


def _cell(measure, show, size=None, unit=None):
    try:
        figures = measure()
    except NoFigure as problem:
        return str(problem)
    bounded = f" (bounded: {figures['size']:,} {unit})" if size and figures["size"] < size else ""
    return show(figures) + bounded


def _race(bench, work, ours, peers, name, *, size, seconds, unit, counts):
    """A line of rates, and ours over the best peer's. They take turns, since a shared machine's speed drifts."""
    contenders, rates = (ours, *peers), {}

    def heat(who, number):
        return bench.figures(who, name, size, seconds, folder=f"{name}.{number}")

    def median_heat(who):
        heats = sorted((heat(who, number) for number in range(bench.heats)), key=lambda figures: figures["rate"])
        rates[who] = heats[len(heats) // 2]["rate"]
        return heats[len(heats) // 2] | {"least": heats[0]["rate"], "most": heats[-1]["rate"]}

    def show(figures):
        return f"{figures['rate']:,.0f} {counts}/s [{figures['least']:,.0f} to {figures['most']:,.0f}]"

    for number, who in product(range(bench.heats), contenders):
        with suppress(NoFigure):  # its cell says why
            heat(who, number)
    cells = [_cell(partial(median_heat, who), show, size, unit) for who in contenders]
    if ours in rates and len(rates) > 1:
        cells[0] += f", {rates.pop(ours) / max(rates.values()):.1f} times the best peer"
    return [[work, *cells]]


def one_run(bench):
    size = bench.scaled(1000)
    work = f"One run of {size:,} steps"
    return _race(bench, work, "embedded", DURABLE, "one_run", size=size, seconds=6, unit="steps", counts="steps")


def many_runs(bench):
    size = bench.scaled(1000)
    work = f"{size:,} runs at once, {STEPS_OF_EACH} steps each"
    return _race(bench, work, "embedded", DURABLE, "many_runs", size=size, seconds=12, unit="runs", counts="steps")


def pure_step(bench):
    size, work = bench.scaled(10_000), "Nested and parallel, with a guard and an update"
    return _race(
        bench, work, "pure_step", STATECHARTS, "pure_step", size=size, seconds=5, unit="events", counts="events"
    )


def _parked_peer(bench, peer):
    return bench.figures(peer, "parked", bench.scaled(10_000), 8)


def parked(bench):
    def show(figures):
        return f"{figures['bytes'] / 1000:.1f} KB each, {figures['idle']:.1%} CPU idle"

    size = bench.scaled(100_000)
    measures = [partial(bench.figures, "embedded", "parked", size), *(partial(_parked_peer, bench, p) for p in DURABLE)]
    return [[f"{size:,} runs parked, with a timer", *(_cell(measure, show, size, "runs") for measure in measures)]]


def _after_restart(bench, work, show):
    def of_peer(peer):
        _parked_peer(bench, peer)
        return bench.figures(peer, "answers", seconds=4, folder="parked")

    size = bench.scaled(10_000)
    measures = [partial(bench.figures, "served", "answers", size), *(partial(of_peer, peer) for peer in DURABLE)]
    return [[work.format(size), *(_cell(measure, show, size, "parked") for measure in measures)]]


def restart(bench):
    return _after_restart(bench, "Restart with {:,} parked, until one is answered", lambda of: duration(of["restart"]))


def answer(bench):
    def show(figures):
        post = f"; the POST alone, {duration(figures['post'])} median" if "post" in figures else ""
        return f"{duration(figures['median'])} median, {duration(figures['p99'])} p99 of {figures['answers']:,}{post}"

    return _after_restart(bench, "An answer until its run is done, {:,} parked", show)


def commands(bench):
    measure = partial(bench.figures, "served", "commands")
    return [
        ["`jr2 --help`", _cell(measure, lambda figures: duration(figures["help"]))],
        ["`jr2 status RUN`", _cell(measure, lambda figures: duration(figures["status"]))],
    ]


def _growth(module, name, full_size, lines, bench):
    size = bench.scaled(full_size)
    try:
        figures = bench.figures(module, name, size, 120)
    except NoFigure as problem:
        return [[name, str(problem), "", ""]]
    sizes = f"{size // 10:,} and {size:,}"
    return [
        [what.format(sizes=sizes, size=size), *map(duration, figures[key]), f"{figures[key][1] / figures[key][0]:.1f}"]
        for key, what in lines.items()
    ]


_GROWTH = (
    ("growth", "long_run", 100_000, {"step": "A step in the first and in the last tenth of a run of {size:,}"}),
    ("growth", "context", 1_000_000, {"step": "A step with a context of {sizes} bytes"}),
    (
        "growth",
        "children",
        1000,
        {"step": "A step in one of {sizes} children", "watched": "The same, with a reader on the run's feed"},
    ),
    ("growth", "chart", 2000, {"load": "Loading a Machine of {sizes} states", "step": "A step in it"}),
    ("served", "readers", 2000, {"reach": "An event reaching all of {sizes} SSE readers (wall time)"}),
    (
        "growth",
        "ended_runs",
        1_000_000,
        {
            "open": "Opening a store of {sizes} ended runs",
            "run": "Starting and answering a run in it",
            "lists": "Four listings of it, by status, Workflow and time",
        },
    ),
    (
        "growth",
        "busy_neighbour",
        1000,
        {
            "median": "Starting and answering a run, beside one with {sizes} busy children (wall time, median)",
            "worst": "The slowest of those",
        },
    ),
)

TABLES = {
    ("Durable work", "jr2", *(peer.name for peer in DURABLE)): {
        row.__name__: row for row in (one_run, many_runs, parked, restart, answer)
    },
    ("The pure step", "jr2", *(peer.name for peer in STATECHARTS)): {"pure_step": pure_step},
    ("Command", "Time"): {"commands": commands},
    ("Growth, in CPU time", "Usual", "Ten times the size", "Ratio"): {
        row[1]: partial(_growth, *row) for row in _GROWTH
    },
}
"""By each table's headings, its rows by name."""
