"""Firing the Config's schedules.

A firing starts its run under a key made of the schedule's name and the firing's time, and only then moves the
schedule's saved mark past that time. A kill between the two repeats the start, which finds the same run. Overlap is
judged from those keys too, so it does not depend on the mark.
"""

import logging
import math
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, NamedTuple

import trio

from jr2_trio.authoring.config import Schedule
from jr2_trio.authoring.values import as_json
from jr2_trio.runtime.clock import WATCH_SECONDS
from jr2_trio.runtime.orchestrator import Orchestrator
from jr2_trio.store.writer import RETRY_SECONDS
from jr2_trio.wire import limits
from jr2_trio.wire.callers import Identity
from jr2_trio.wire.errors import RequestError, StoreError, Unavailable

log = logging.getLogger("jr2.schedules")

_KIND = "schedule"
_MISSED_AFTER_SECONDS = 60
_CORRECTION_SECONDS = 3 * 3600
"""A clock that goes back by less is waited for, so that nothing fires twice. One that goes back further was wrong."""
_SHORTEST_SLEEP = 0.001


class _Mark(NamedTuple):
    times: str
    """The cron and the zone. When they change, no firing of the new ones counts as missed."""
    upto: float


async def run_schedules(orchestrator: Orchestrator, *, task_status: trio.TaskStatus[None]) -> None:
    marks = {name: _Mark(*mark) for name, mark in (await orchestrator.marks(_KIND)).items()}
    if not orchestrator.unheld.is_set():  # the original store may have fired any since, so none counts as missed
        while marks:
            await orchestrator.set_mark(_KIND, marks.popitem()[0], None)
    scheduler = _Scheduler(orchestrator, marks)
    task_status.started()
    await orchestrator.unheld.wait()
    while not orchestrator.is_stopping:
        reconfigured = orchestrator.reconfigured
        try:
            wait = await scheduler.fire_due() - orchestrator.clock.now()
        except (Unavailable, StoreError):  # no mark has moved past what was not done
            wait = RETRY_SECONDS
        if wait < math.inf and orchestrator.clock.can_jump:
            wait = min(wait, WATCH_SECONDS)
        with trio.move_on_after(max(wait, _SHORTEST_SLEEP)):
            await reconfigured.wait()


class _Scheduler:
    def __init__(self, orchestrator: Orchestrator, marks: dict[str, _Mark]) -> None:
        self._orchestrator, self._marks = orchestrator, marks

    async def fire_due(self) -> float:
        """Returns the time of the next firing."""
        if self._orchestrator.catalog.current() is None:
            return math.inf
        schedules = {schedule.name: schedule for schedule in self._orchestrator.config.schedules}
        for name in self._marks.keys() - schedules.keys():
            await self._orchestrator.set_mark(_KIND, name, None)
            del self._marks[name]
        for schedule in schedules.values():
            await self._catch_up(schedule)
        return min(
            (next(schedule.firings(self._marks[name].upto), math.inf) for name, schedule in schedules.items()),
            default=math.inf,
        )

    async def _catch_up(self, schedule: Schedule) -> None:
        now, times = self._orchestrator.clock.now(), f"{schedule.cron} {schedule.timezone}"
        mark = self._marks.get(schedule.name)
        if mark is not None and mark.upto > now + _CORRECTION_SECONDS:
            ahead = schedule.local(mark.upto).isoformat(timespec="seconds")
            log.warning(
                "schedule %s: the clock was at %s and has gone back, so it fires from now", schedule.name, ahead
            )
            mark = None
        if mark is None or mark.times != times:
            await self._keep(schedule, _Mark(times, now))
            return
        due = _latest_firings(schedule, mark.upto, now)
        wanted = _wanted(schedule, due, now)
        if len(wanted) < len(due):
            since = schedule.local(mark.upto).isoformat(timespec="seconds")
            log.warning("schedule %s: not making up for firings that were missed since %s", schedule.name, since)
        for firing in wanted:
            await self._fire(schedule, firing)
            await self._keep(schedule, _Mark(times, firing))
        if due and not wanted:
            await self._keep(schedule, _Mark(times, due[-1]))

    async def _keep(self, schedule: Schedule, mark: _Mark) -> None:
        await self._orchestrator.set_mark(_KIND, schedule.name, mark)
        self._marks[schedule.name] = mark

    async def _fire(self, schedule: Schedule, firing: float) -> None:
        at = f"schedule {schedule.name}, at {schedule.local(firing).isoformat()}"
        prefix = f"schedule:{schedule.name}:"
        key = f"{prefix}{firing:.0f}"
        others = [] if schedule.overlap == "allow" else await self._orchestrator.active_besides(prefix, key)
        if others and schedule.overlap == "skip":
            log.info("%s: skipped, since run %s is still active", at, others[0], extra={"run": others[0]})
            return
        try:
            input = _input(schedule, firing)
        except (Exception, SystemExit):
            log.exception("%s: no run was started, since its input could not be made", at)
            return
        try:
            caller = Identity(via="schedule", name=schedule.name)
            for other in others:
                await self._orchestrator.cancel(other, caller=caller)
            run_id = (await self._orchestrator.start_once(schedule.workflow, input, key, caller=caller)).run_id
        except Unavailable:
            raise
        except RequestError as error:
            log.error("%s: no run was started: %s", at, error)
            return
        log.info("%s: started run %s", at, run_id, extra={"run": run_id})


def _input(schedule: Schedule, firing: float) -> Mapping[str, Any]:
    input = as_json(schedule.input(schedule.local(firing)) if callable(schedule.input) else schedule.input)
    if not isinstance(input, dict):
        raise TypeError(f"a run's input is a model or a dict; got {input!r:.100}")
    return input


def _latest_firings(schedule: Schedule, after: float, now: float) -> list[float]:
    """Looks back further and further, so that a long absence does not mean walking through all of it."""
    reach = 60
    while True:
        since = max(after, now - reach)
        found = list(takewhile(lambda firing: firing <= now, schedule.firings(since)))
        if since == after or len(found) >= limits.MISSED_FIRINGS:
            return found[-limits.MISSED_FIRINGS :]
        reach *= 2


def _wanted(schedule: Schedule, due: list[float], now: float) -> list[float]:
    if schedule.missed == "all":
        return due
    on_time = [firing for firing in due if now - firing <= _MISSED_AFTER_SECONDS]
    return on_time or (due[-1:] if schedule.missed == "latest" else [])
