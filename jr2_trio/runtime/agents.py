"""The Agent routes: a Turn's surface, its picks, and its calls of the user's own tools."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import trio
from pydantic_core import to_json

from jr2_trio.authoring.effects.function import Function
from jr2_trio.sandbox.tokens import INSTANCE_HARNESS
from jr2_trio.statechart.parties import Party, menu_of
from jr2_trio.statechart.signals import Done, Fault
from jr2_trio.store import reads
from jr2_trio.store.records import StoredRun
from jr2_trio.wire import limits
from jr2_trio.wire.agents import AgentDeliveryReceipt, AgentSurfaceView, SurfaceEvent, ToolResult
from jr2_trio.wire.errors import Forbidden, NotFound, Unavailable

from . import memos, picks
from .batch import Batch
from .home import Home
from .invocation import Running
from .run import Run

POLL_SECONDS = 25
_CATCH_UP_SECONDS = 5


class Agents:
    """`sandbox` is the caller's Sandbox, or None for the Instance token."""

    def __init__(self, home: Home) -> None:
        self._home = home

    async def surface(self, iid: str, *, sandbox: str | None = None) -> AgentSurfaceView:
        run, turn = await self._turn(iid, sandbox)
        party = turn.party()
        assert party is not None
        chart = party.actor.chart
        events = [chart.events[name] for name in menu_of(chart, turn.slot.name)]
        menu = [
            SurfaceEvent(name=event.name, description=event.description, input=event.schema(), briefing=event.briefing)
            for event in events
        ]
        return AgentSurfaceView(
            instance_id=iid, run_id=run.row.id, sandbox=turn.row["sandbox"], menu=menu, allowed=list(turn.allowed())
        )

    async def pick(
        self, iid: str, body: Mapping[str, Any], *, key: str | None = None, sandbox: str | None = None
    ) -> AgentDeliveryReceipt:
        receipt_key = key and f"pick/{iid}/{key}"
        if receipt_key and (earlier := self._kept(self._hosted(iid), receipt_key, sandbox)):
            return AgentDeliveryReceipt.model_validate(earlier)
        run, turn = await self._turn(iid, sandbox, key)
        if turn.catch_up is not None:
            with trio.move_on_after(_CATCH_UP_SECONDS):
                await turn.catch_up()

        def deliver(batch: Batch) -> Any:
            if receipt_key and (kept := batch.recall(memos.RECEIPT + receipt_key)):
                return kept[1]
            receipt = picks.deliver(batch, _still_open(batch, turn, iid), turn.row, body)
            if receipt_key:
                batch.keep_receipt(receipt_key, [turn.row["sandbox"], receipt])
            return receipt

        return AgentDeliveryReceipt.model_validate(await _ask(run, iid, deliver))

    async def delivery(self, iid: str, delivery_id: str, *, sandbox: str | None = None) -> AgentDeliveryReceipt:
        """Wait for an outstanding pick's answer. `Unavailable` means ask again."""
        key = picks.DELIVERY + delivery_id
        with trio.move_on_after(POLL_SECONDS):
            while (run := self._hosted(iid)) and (kept := self._kept(run, key, sandbox)) and "outstanding" in kept:
                await run.wait_saved()
            stored: Run | StoredRun | None = run
            if stored is None:
                stored = await self._home.store.read(reads.by_id, iid.partition("/")[0])
            kept = self._kept(stored, key, sandbox)
            if kept is None or "outstanding" in kept:
                raise NotFound(f"there is no delivery {delivery_id!r:.100} for this Agent.")
            return AgentDeliveryReceipt.model_validate(kept)
        raise Unavailable("the pick is still outstanding. Ask again.")

    async def call_tool(
        self, iid: str, name: str, arguments: Mapping[str, Any], *, key: str | None = None, sandbox: str | None = None
    ) -> ToolResult:
        """Run one of the Agent's `@effect`s, at most once for each key. `Unavailable` means ask again."""
        run, turn = await self._turn(iid, sandbox, key)
        tool: Function[Any] | None = next((t for t in turn.slot.tools if t.name == name), None)  # type: ignore[attr-defined]
        if tool is None:
            return ToolResult(ok=False, text=f"There is no tool {name!r:.100}.")
        try:
            input = tool.tool_input(arguments)
        except ValueError as error:
            return ToolResult(ok=False, text=str(error))
        call = await _ask(run, iid, lambda batch: _ToolCall.begin(batch, turn, iid, tool, input, key))
        with trio.move_on_after(POLL_SECONDS):
            while (kept := self._kept(run, f"tool/{call}", sandbox)) is None:
                await self._turn(iid, sandbox)
                await run.wait_saved()
            return ToolResult.model_validate(kept)
        raise Unavailable(f"{name} is still running. Ask again, with the same key.")

    def _hosted(self, iid: str) -> Run | None:
        self._home.refuse_if_stopping()
        run_id = iid.partition("/")[0]
        if run_id in self._home.stalled or self._home.catalog.current() is None:
            raise Unavailable("its run has not been restored yet. Ask again.")
        return self._home.runs.get(run_id)

    async def _turn(self, iid: str, sandbox: str | None, key: str | None = None) -> tuple[Run, Running]:
        run = self._hosted(iid)
        while run is not None and run.is_live:
            row = next((row for row in run.ledger.values() if row.row and row.row.get("iid") == iid), None)
            if row is None or (row.row and row.row.get("faulted")):
                break
            turn = run.tasks.running.get(row.serial)
            if turn is not None:
                _check_owner(turn.row["sandbox"], sandbox)
                if key and _is_of_another_turn(key, turn):
                    break
                return run, turn
            await trio.lowlevel.checkpoint()  # its task is about to start
            run = self._hosted(iid)
        raise _over(iid)

    def _kept(self, run: Any, key: str, sandbox: str | None) -> Any:
        kept = run and run.memos.get(memos.RECEIPT + key)
        if not kept:
            return None
        _check_owner(kept[0], sandbox)
        return kept[1]


class _ToolCall(Running):
    """An Effect that a Turn started. It is on the ledger, though no state runs it, and it ends with its Turn."""

    turn: Running

    @classmethod
    def begin(cls, batch: Batch, turn: Running, iid: str, tool: Function[Any], input: Any, key: str | None) -> str:
        _still_open(batch, turn, iid)
        call = f"{turn.entry.serial}/{key or batch.new_serial()}"
        if batch.recall(f"{memos.RECEIPT}tool/{call}"):
            return call
        serial = next((row.serial for row in batch.open_rows() if row.call == call), None)
        if serial is None:
            batch.intend(serial := batch.new_serial(), tool, call)
        run = batch.run

        def start() -> None:
            nursery = run.tasks.nursery_of(turn.path)
            if nursery and serial in run.ledger and serial not in run.tasks.running and run.is_live:
                running = cls(run, turn.path, run.ledger[serial], tool, input)
                running.turn = turn
                run.tasks.start_actor(nursery, running, f"{turn.slot.name}.{tool.name}")

        batch.afterwards.append(start)
        return call

    def _is_running(self, batch: Batch) -> bool:
        return batch.is_running(self.path, self.turn.entry.serial)

    def settle(self, batch: Batch, result: Done | Fault) -> None:
        assert isinstance(self.slot, Function)
        if isinstance(result, Fault):
            batch.settle(self.path, self.turn.entry, result)  # a defect in a tool is the Turn's
            return
        batch.close_row(self.entry, result.output)
        batch.note(f"done.{self.slot.name}", result.output)
        outcome: Any = result.output
        is_ok = outcome["outcome"] == "returned"
        if is_ok:
            text = outcome["value"] if isinstance(outcome["value"], str) else to_json(outcome["value"]).decode()
        else:
            text = str(self.slot.decode_outcome(outcome))
        if len(text) > limits.TOOL_RESULT_LENGTH:
            text = f"{text[: limits.TOOL_RESULT_LENGTH]}\n[cut: the result has {len(text)} characters]"
        batch.keep_receipt(f"tool/{self.entry.call}", [self.turn.row["sandbox"], {"ok": is_ok, "text": text}])


async def _ask(run: Run, iid: str, apply: Any) -> Any:
    if run.home.runs.get(run.row.id) is not run:
        raise _over(iid)
    return await run.ask(apply)


def _still_open(batch: Batch, turn: Running, iid: str) -> Party:
    party = picks.party_at(batch.root, turn.path, turn.entry.serial)
    if party is None or turn.row.get("faulted"):
        raise _over(iid)
    return party


def _is_of_another_turn(key: str, turn: Running) -> bool:
    """A Harness's keys begin with its Turn's id, and a continued conversation has one iid for many Turns."""
    return key.startswith(turn.id[:24]) and not key.startswith(turn.id)


def _check_owner(owner: str | None, caller: str | None) -> None:
    if caller is not None and caller != (owner or INSTANCE_HARNESS):
        raise Forbidden("that Agent works in another Sandbox.")


def _over(iid: str) -> NotFound:
    return NotFound(f"no Turn is open for {iid!r:.200}.")
