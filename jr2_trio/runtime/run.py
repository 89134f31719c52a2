"""One hosted run: its mailbox, and the task that alone advances it and writes its rows.

The task takes reports first, then due timers in deadline order, then requests up to a bound, and saves it all at
once. It lasts while the run is live, has tasks to join or has duties left.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import trio

from jr2_trio.store.database import Store
from jr2_trio.store.writer import RETRY_SECONDS
from jr2_trio.wire import limits
from jr2_trio.wire.errors import NoAnswer, RequestError, StoreError, TooMany, Unavailable
from jr2_trio.wire.runs import TaskNode

from .core import messages as m
from .core.advance import advance
from .core.commit import Commit
from .core.state import RunState
from .host import Environment
from .tree import Tree

T = TypeVar("T")
log = logging.getLogger("jr2.runs")

REQUESTS_PER_SAVE = 128
REPORTS_PER_SAVE = 128
STOPPING = "the Orchestrator is stopping. Ask again once it is back."


class RunOwner(Protocol):
    def before_save(self, commit: Commit) -> None:
        """It may add rows to the commit."""

    def committed(self, commit: Commit) -> None: ...
    def ended(self, state: RunState) -> None:
        """The run is no longer active, and its tasks have been joined."""

    def release(self, run: HostedRun) -> None:
        """Its task is over."""


class _Asked:
    __slots__ = ("done", "reply", "request")
    reply: Any

    def __init__(self, request: m.Request[Any]) -> None:
        self.request, self.done = request, trio.Event()


class HostedRun:
    """Implements `Mailbox`. `state` is always what is on disk."""

    __slots__ = (
        "_alert", "_asked", "_changed", "_due", "_ended", "_is_ending", "_owner", "_reports", "_saving", "_store",
        "_waiters", "_wake", "env", "state", "tree", "unbegun",
    )  # fmt: skip

    def __init__(self, state: RunState, env: Environment, store: Store, owner: RunOwner) -> None:
        self.state, self.env, self._store, self._owner = state, env, store, owner
        self.tree = Tree(self)
        self.unbegun: dict[int, None] = {}
        self._reports: list[m.Report] = []
        self._waiters: list[tuple[m.Report, trio.Event]] = []
        self._due: list[m.TimerDue] = []
        self._asked: list[_Asked] = []
        self._saving: Sequence[_Asked] | None = None
        """While a save is in flight, the requests in it."""
        self._is_ending = False
        self._wake: trio.lowlevel.Task | None = None
        self._changed: trio.Event | None = None
        self._ended: trio.Event | None = None
        self._alert: trio.Event | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._reports or self._due or self._asked) or self._saving is not None

    @property
    def has_ended(self) -> bool:
        return self.state.row.status != "active" and not self._is_ending

    def read_tree(self) -> TaskNode:
        waits_on = "a save" if self.is_busy else "events"
        return TaskNode(name=self.state.row.workflow, waits_on=waits_on, children=self.tree.read())

    # The mailbox

    def report(self, report: m.Report) -> None:
        self._reports.append(report)
        self._rouse()

    def fire(self, timer: m.TimerDue) -> None:
        self._due.append(timer)
        self._rouse()

    async def ask(self, request: m.Request[T]) -> T:
        """Return, or raise a `RequestError`, once what it did is saved. It is done even if the caller goes."""
        if self.env.is_stopping:
            raise Unavailable(STOPPING)
        if len(self._asked) >= limits.QUEUED_EVENTS:
            most = limits.QUEUED_EVENTS
            raise TooMany(f"run {self.state.row.id} has {most} events queued, which is the limit. Slow down.")
        self._asked.append(asked := _Asked(request))
        self._rouse()
        await asked.done.wait()
        if isinstance(asked.reply, RequestError):
            raise asked.reply
        reply: T = asked.reply
        return reply

    def notify(self) -> None:
        if self._changed is not None:
            self._changed.set()
            self._changed = None
        if self.env.is_stopping or not self.state.is_live:
            self._rouse()

    def _rouse(self) -> None:
        if self._wake is not None:
            trio.lowlevel.reschedule(self._wake)
            self._wake = None

    async def wait_reported(self) -> None:
        self._waiters.append((self._reports[-1], saved := trio.Event()))
        await saved.wait()

    async def wait_change(self) -> None:
        """Return after the next save at the latest."""
        if self._changed is None:
            self._changed = trio.Event()
        await self._changed.wait()

    def alert_turns(self) -> None:
        if self._alert is not None:
            self._alert.set()
            self._alert = None

    async def wait_alert(self) -> None:
        if self._alert is None:
            self._alert = trio.Event()
        await self._alert.wait()

    async def wait_ended(self) -> None:
        """Return when next the run has ended and its tasks are joined, or its own task ends."""
        if self._ended is None:
            self._ended = trio.Event()
        await self._ended.wait()

    # The task

    async def main(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                is_refitted = bool(self._reports) and isinstance(self._reports[0], m.Refitted)
                self.tree.open(nursery, starts_actors=not is_refitted)
                while True:
                    if self.unbegun and (self.env.is_stopping or not self.state.is_live):
                        self.report(m.IntentsWithdrawn(tuple(self.unbegun)))
                        self.unbegun.clear()
                    if self._is_ending and self.tree.is_joined:
                        self._is_ending = False
                        self._owner.ended(self.state)
                        self._announce_end()
                    if self._reports or self._due or self._asked:
                        await self._take_mail()
                    elif self.state.is_live or self.state.duties or not self.tree.is_joined:
                        self._wake = trio.lowlevel.current_task()
                        await trio.lowlevel.wait_task_rescheduled(self._stop_sleeping)
                    else:
                        break
                self._owner.release(self)
                self.tree.close()
                nursery.cancel_scope.cancel()
        finally:
            self._owner.release(self)
            doubt = "the Orchestrator stopped while it was saving this, so whether it was done is in doubt."
            _refuse(self._saving or (), NoAnswer, f"{doubt} Look once it is back, or ask again with the same key.")
            _refuse(self._asked, Unavailable, "the Orchestrator stopped. Ask again once it is back.")
            self._announce_end()
            self.notify()

    def _stop_sleeping(self, raise_cancel: object) -> trio.lowlevel.Abort:
        self._wake = None
        return trio.lowlevel.Abort.SUCCEEDED

    async def _take_mail(self) -> None:
        reports, self._reports = self._reports, []
        due: Sequence[m.TimerDue] = ()
        asked: Sequence[_Asked] = ()
        messages: Sequence[m.Message] = reports
        if self._due or self._asked:
            due, self._due = sorted(self._due), []
            asked, self._asked = self._asked[:REQUESTS_PER_SAVE], self._asked[REQUESTS_PER_SAVE:]
            messages = [*reports, *due, *[each.request for each in asked]]
        elif len(reports) > REPORTS_PER_SAVE:
            reports, self._reports = _cut(reports)
            messages = reports
        env = self.env
        commit = advance(self.state, messages, env.clock.now(), starts_work=not env.is_stopping)
        if commit.writes:
            self._owner.before_save(commit)
            self._saving = asked
            if env.probe is not None:
                env.probe("before-save", self.state.row.id, None)
            try:
                await self._store.save(commit.writes, is_urgent=commit.state.row.status == "cancelled")
            except StoreError as error:
                self._saving = None
                _refuse(asked, Unavailable, f"nothing was done, since {error}")
                self._reports[:0], self._due[:0] = reports, due
                self.notify()
                if reports or due:
                    await trio.sleep(RETRY_SECONDS)
                return
            if env.probe is not None:
                env.probe("after-save", self.state.row.id, None)
            self._saving = None
        self._apply(commit)
        if self._waiters:
            self._wake_reporters(reports)
        for each, reply in zip(asked, commit.replies, strict=True):
            each.reply = reply
            each.done.set()
        self._owner.committed(commit)
        self.notify()

    def _apply(self, commit: Commit) -> None:
        self.state, draft = commit.state, commit.draft
        if self.unbegun:
            self.unbegun = {serial: None for serial in self.unbegun if serial in self.state.intents}
        for serial in commit.intended:
            self.unbegun[serial] = None
        if self.state.memory.steering is not draft.base.memory.steering:
            self.alert_turns()
        if commit.row_changed:
            self._is_ending = self.state.row.status != "active"
        if draft.fault is not None:
            row = self.state.row
            log.error("run %s of %s hit a defect: %s", row.id, row.workflow, draft.fault, exc_info=draft.fault.cause)
        self.tree.apply(commit)

    def _wake_reporters(self, reports: Sequence[m.Report]) -> None:
        taken = set(map(id, reports))
        for report, saved in self._waiters:
            if id(report) in taken:
                saved.set()
        self._waiters = [waiter for waiter in self._waiters if not waiter[1].is_set()]

    def _announce_end(self) -> None:
        if self._ended is not None:
            self._ended.set()
            self._ended = None


def _cut(reports: list[m.Report]) -> tuple[list[m.Report], list[m.Report]]:
    """The actors that one save starts all run in one turn of the event loop, which every other run waits for.

    So a crowded mailbox is cut, but only after an actor's last report: what one reports together is saved together.
    """
    ends = (at for at in range(REPORTS_PER_SAVE, len(reports)) if isinstance(reports[at - 1], m.ActorEnded))
    at = next(ends, len(reports))
    return reports[:at], reports[at:]


def _refuse(asked: Sequence[_Asked], refusal: type[RequestError], why: str) -> None:
    for each in asked:
        each.reply = refusal(why)
        each.done.set()
