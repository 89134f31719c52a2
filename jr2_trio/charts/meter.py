"""A Chart's work in one step, which holds up every other run while it lasts.

Work is counted and never timed, so a Chart ends the same way on every host. The unit is a byte copied, and other work
counts as the bytes that take about as long.
"""

from dataclasses import dataclass
from typing import NoReturn

from jr2_trio.outcomes import CeilingHit, CeilingName
from jr2_trio.statechart.chart import EndMachine
from jr2_trio.statechart.scope import STEPPING
from jr2_trio.statechart.signals import Path
from jr2_trio.wire.limits import CHART_STEP_BYTES, MIB

from .payloads import ChartEvent

_BLIND_WEIGHT = 8  # every status makes these dry runs, for each open Gate
_CALL = 512
_ITEM = 16  # of a list or an object; or one operand of a guard
_TEMPLATE_ITEM = 128
_GUARD = 128
_STATE = 256
_TIMER = 1024
_INVOKE = 8192


@dataclass(slots=True)
class _Meter:
    """One Chart may take many macrosteps in a step, as when what it invokes fails at once."""

    scope: object
    path: Path
    used: int = 0


def hit_ceiling(ceiling: CeilingName, detail: str) -> NoReturn:
    raise EndMachine(CeilingHit(ceiling=ceiling, detail=detail).wire())


def charge_call(size: int) -> None:
    _charge(_CALL + size)


def charge_copy(encoded: bytes) -> None:
    charge_call(len(encoded) + _ITEM * _items(encoded))


def charge_template(written: bytes) -> None:
    """For filling one in, apart from what its references copy."""
    charge_call(len(written) + _TEMPLATE_ITEM * _items(written))


def charge_context(encoded: bytes) -> None:
    """For loading or saving all of it, which is much quicker for each byte than a copy."""
    _charge(len(encoded) // 16)  # first, since counting its items is work too
    _charge(4 * _items(encoded))


def charge_guard(operands: int) -> None:
    _charge(_GUARD + _ITEM * operands)


def charge_microstep() -> None:
    if (step := STEPPING.get()) is not None:
        states = (entry.state for entry in step.plans[-1].entries)
        _charge(sum(_STATE + _TIMER * len(state.delays) + _INVOKE * len(state.invokes) for state in states))


def _items(encoded: bytes) -> int:
    return sum(map(encoded.count, b",[{"))


def _charge(size: int) -> None:
    step = STEPPING.get()
    if step is None or step.actor.chart.ceilings is None:
        return
    # The dry runs that list what a party may send share a meter. Past it a guard raises, which they count as true.
    is_blind = step.signal is None and not step.plans and not isinstance(step.payload, ChartEvent)
    scope, cache = step.shared.moment if is_blind else step.shared, step.actor.chart.cache
    meter = cache.get(_Meter)
    if meter is None or meter.scope is not scope or meter.path != step.path:
        meter = cache[_Meter] = _Meter(scope, step.path)
    meter.used += size * _BLIND_WEIGHT if is_blind else size
    if meter.used > CHART_STEP_BYTES:
        hit_ceiling("size", f"it would have done more in one step than copying {CHART_STEP_BYTES // MIB} MiB takes")
