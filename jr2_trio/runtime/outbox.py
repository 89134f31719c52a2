"""Notices that wait for their receivers. Each is saved with the step that it tells of, as a mark that expires."""

from collections.abc import Callable, Iterator
from urllib.parse import quote

import trio
from pydantic_core import from_json, to_json

from jr2_trio.authoring.config import Config
from jr2_trio.records import Delete, MarkRow
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.snapshot import LiveInvoke
from jr2_trio.statechart.step import gate_id
from jr2_trio.store.database import Store
from jr2_trio.wire import limits
from jr2_trio.wire.base import instant
from jr2_trio.wire.callers import covers
from jr2_trio.wire.notices import Notice, NoticeData

from .core.commit import Commit
from .core.state import RunState

_BAD_ENDS = ("failed", "error", "drifted", "lost")


class Outbox:
    """Implements `Subscriber`."""

    def __init__(self, store: Store, config: Callable[[], Config]) -> None:
        self._store, self._config = store, config
        self.added = trio.Event()
        """Set, and replaced, when notices have been saved."""

    def add_to(self, commit: Commit) -> None:
        """Call this before the commit is saved."""
        config, state = self._config(), commit.state
        receivers = config.notify and [each for each in config.notify if covers(each.workflows, state.row.workflow)]
        if not receivers:
            return
        now = commit.draft.moment.now
        for index, notice in enumerate(_notices(commit, config)):
            key, kind = f"{now * 1000:015.0f}-{state.row.id}-{state.progress.frames}-{index}", notice.kind
            expires, text = now + limits.NOTICE_SECONDS, to_json(notice)
            commit.writes += [MarkRow(_kind(each.name), key, expires, text) for each in receivers if kind in each.on]

    def committed(self, commit: Commit) -> None:
        if commit.writes and isinstance(commit.writes[-1], MarkRow):
            self.added.set()
            self.added = trio.Event()

    def ended(self, state: RunState) -> None:
        pass

    async def oldest(self, receiver: str) -> tuple[str, Notice] | None:
        """Its id, and the notice."""
        first = await self._store.first_mark(_kind(receiver))
        return first and (first[0], Notice.model_validate(first[1]))

    async def remove(self, receiver: str, id: str) -> None:
        await self._store.save([Delete(MarkRow, (_kind(receiver), id))])


def _kind(receiver: str) -> str:
    return f"notice/{receiver}"


def _notices(commit: Commit, config: Config) -> Iterator[Notice]:
    row, memory, at = commit.state.row, commit.state.memory, instant(commit.draft.moment.now)

    def about(**more: object) -> NoticeData:
        url = f"{(config.console_url or '').rstrip('/')}/workflows/{quote(row.workflow, safe='')}?run={row.id}"
        run = {"instance": config.name, "workflow": row.workflow, "run_id": row.id, "status": row.status, "url": url}
        return NoticeData.model_validate({**run, "started_by": memory.started_by, "labels": memory.labels, **more})

    if commit.row_changed and row.status in _BAD_ENDS and row.ended_at == commit.draft.moment.now:
        reason = from_json(row.output)["reason"] if row.status == "failed" and row.output else row.problem
        yield Notice(type="run.failed", timestamp=at, data=about(reason=reason and reason[: limits.FAULT_LENGTH]))
    started = commit.commands.start
    if commit.draft.is_taken_up:
        started = [(gate.path, gate.invocation) for gate in commit.state.gates()]
    for path, child in started if row.status == "active" else ():
        if isinstance(child, LiveInvoke) and child.invoke.kind is InvokeKind.GATE and not child.invoke.policy.quiet:
            meta = (child.input or {}).get("meta")
            meta = meta if len(to_json(meta)) <= limits.NOTICE_META_BYTES else None
            gate = about(gate=gate_id(path, child.invoke, child.input), by=child.invoke.policy.by or None, meta=meta)
            yield Notice(type="gate.opened", timestamp=at, data=gate)
