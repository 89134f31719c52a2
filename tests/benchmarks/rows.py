"""The tables of docs/performance.md, each with its rows by the name that selects them."""

from functools import partial

from .agent_rows import AGENTS
from .installs import DBOS, LANGGRAPH, RELEASE, STATECHARTS, TEMPORAL
from .tables import Row, per_second
from .trials import STEPS_OF_EACH

_durable = partial(Row, peers=(RELEASE, LANGGRAPH, DBOS, TEMPORAL), bounds={DBOS: 3, TEMPORAL: 3})
_parked = partial(_durable, module="embedded", trial="parked", size=10_000, bounds={LANGGRAPH: 3, DBOS: 3, TEMPORAL: 3})
_restarted = partial(_parked, module="served", trial="answers", after="parked")
_RESTART = "Restart with {size} parked, to an answer"
_MANY = f"{{size}} runs at once, {STEPS_OF_EACH} steps each"

ENGINE = {
    "one_run": [_durable("One run of {size} steps", "embedded", "one_run", "rate", per_second, 1000)],
    "many_runs": [_durable(_MANY, "embedded", "many_runs", "rate", per_second, 1000)],
    "parked": [_parked("A parked run, of {size}", figure="bytes", show=lambda size: f"{size / 1000:.1f} KB")],
    "restart": [
        _restarted(_RESTART, figure="restart"),
        _restarted(_RESTART, figure="restart", size=100_000, peers=(RELEASE, LANGGRAPH)),
    ],
    "answer": [_restarted("A later answer, of {size}", figure="median")],
    "listing": [Row("Longest stall in listing {size}", "served", "listings", "stall", size=10_000, peers=(RELEASE,))],
    "commands": [Row("`jr2 status RUN`", "served", "commands", "status", peers=(RELEASE,))],
}

PURE_STEP = {
    "pure_step": [Row("Events", "pure_step", "pure_step", "rate", per_second, 10_000, (RELEASE, *STATECHARTS))],
}

_diffs = partial(Row, module="reviews", trial="diffs", size=50_000)
_sends = partial(Row, module="reviews", trial="sends", size=20_000)

REVIEWS = {
    "diff": [
        _diffs("A checkpoint of {size} files, unchanged", figure="unchanged"),
        _diffs("A diff of one line just edited, with its checkpoint", figure="edited"),
        _diffs("`git diff` of the same", figure="git"),
        _diffs("Ours over git's", figure="ratio", show="{:.1f}".format),
    ],
    "webhook": [
        _sends("A webhook's `send` among {size} open Gates", figure="many"),
        _sends("The same, among a hundredth of them", figure="few"),
        _sends("One that is kept, among {size}", figure="kept.many"),
    ],
}

TABLES = {"An Agent": AGENTS, "Durable work": ENGINE, "Reviews and webhooks": REVIEWS, "The pure step": PURE_STEP}


def _growth(module, trial, size, peers=(RELEASE,), **lines):
    """Two rows for each figure: at a tenth of the size, and at all of it."""
    return [
        Row(work.replace("{}", shown), module, trial, f"{figure}.{at}", size=size, peers=peers)
        for figure, work in lines.items()
        for at, shown in (("usual", "{tenth}"), ("large", "{size}"))
    ]


GROWTH = {
    "long_run": _growth("growth", "long_run", 100_000, step="A step, at step {}"),
    "context": _growth("growth", "context", 1_000_000, step="A step with a context of {} bytes"),
    "children": _growth(
        "growth", "children", 1000, step="A step in one of {} children", watched="The same, of {}, with a reader"
    ),
    "chart": _growth("growth", "chart", 2000, load="Loading {} states", step="A step among {} states"),
    "readers": _growth("served", "readers", 2000, reach="An event reaching {} SSE readers (wall time)"),
    "ended_runs": _growth(
        "growth",
        "ended_runs",
        1_000_000,
        open="Opening a store of {} ended runs",
        run="A whole run, beside {} ended",
        lists="Four listings of {} ended",
    ),
    "labels": _growth(
        "growth",
        "labels",
        1_000_000,
        peers=(),
        rare="Finding one run by its label, among {} ended",
        common="The newest 20 with a label that all {} have",
        live="The live runs with that label, among {} ended",
    ),
    "busy_neighbour": _growth(
        "growth",
        "busy_neighbour",
        1000,
        median="A whole run, beside {} busy children (wall time)",
        worst="The slowest, beside {}",
    ),
}

ON_REQUEST = {"Growth, in CPU time": GROWTH}
"""Tables whose rows run only when they are named."""
