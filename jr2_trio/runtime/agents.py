"""The facade's Agent routes: a Turn's surface, picks and calls of the user's own tools; and steering it."""

import uuid
from collections.abc import Mapping
from typing import Any

import trio

from jr2_harness.protocol.picks import AgentDeliveryReceipt, AgentSurfaceView
from jr2_trio.actors.attendant import menu_entries, notes_of
from jr2_trio.sandbox.tokens import INSTANCE_HARNESS
from jr2_trio.statechart.parties import Party
from jr2_trio.wire.agents import ToolResult
from jr2_trio.wire.errors import Forbidden, NotFound, Unavailable
from jr2_trio.wire.steering import AgentSlot, SteeringReceipt

from .core import holds, picks, steering
from .core.messages import CallTool, Pick, SteerAgent
from .core.state import RunState, TurnRecord, state_of
from .run import HostedRun
from .runs import RunRegistry

POLL_SECONDS = 25
_CATCH_UP_SECONDS = 5


class Agents:
    """`sandbox` is the caller's Sandbox, or None for the Instance token."""

    def __init__(self, runs: RunRegistry) -> None:
        self._runs = runs

    async def surface(self, iid: str, *, sandbox: str | None = None) -> AgentSurfaceView:
        run, party, turn = self._turn(iid, sandbox)
        menu = menu_entries(party)
        allowed = holds.allowed(party, run.state.moment(run.env.clock.now()))
        held = steering.held_for(run.state.memory, steering.slot_name(party.path, party.invocation.invoke.src))
        told = list(notes_of(held)) or None
        return AgentSurfaceView(
            instance_id=iid, run_id=run.state.row.id, sandbox=turn.sandbox, menu=menu, allowed=allowed, steering=told
        )

    async def pick(
        self, iid: str, body: Mapping[str, Any], *, key: str | None = None, sandbox: str | None = None
    ) -> AgentDeliveryReceipt:
        hosted = self._hosted(iid)
        if key and hosted and (earlier := _receipt(hosted.state, picks.pick_key(iid, key), sandbox)):
            return earlier
        run, party, _ = self._turn(iid, sandbox, key)
        host = run.tree.host(party.path, party.invocation.serial)
        if host is not None and host.catch_up is not None:
            with trio.move_on_after(_CATCH_UP_SECONDS):
                await host.catch_up()
            if self._hosted(iid) is not run:
                raise picks.turn_is_over(iid)
        return await run.ask(Pick(iid, party.path, party.invocation.serial, body, key, str(uuid.uuid4())))

    async def delivery(self, iid: str, delivery_id: str, *, sandbox: str | None = None) -> AgentDeliveryReceipt:
        """Wait for an outstanding pick's answer. `Unavailable` means ask again."""
        key = holds.delivery_key(delivery_id)
        with trio.move_on_after(POLL_SECONDS):
            while (run := self._hosted(iid)) and (receipt := _receipt(run.state, key, sandbox)) and receipt.outstanding:
                await run.wait_change()
            stored = None if run else await self._runs.store.run(iid.partition("/")[0])
            state = run.state if run else stored and state_of(stored)
            receipt = _receipt(state, key, sandbox) if state else None
            if receipt is None or receipt.outstanding:
                raise NotFound(f"there is no delivery {delivery_id!r:.100} for this Agent.")
            return receipt
        raise Unavailable("the pick is still outstanding. Ask again.")

    async def call_tool(
        self, iid: str, name: str, arguments: Mapping[str, Any], *, key: str | None = None, sandbox: str | None = None
    ) -> ToolResult:
        """Run one of the Agent's `@effect`s, at most once for each key. `Unavailable` means ask again."""
        run, party, _ = self._turn(iid, sandbox, key)
        tool = next((tool for tool in party.invocation.invoke.slot.tools if tool.name == name), None)
        if tool is None:
            return ToolResult(ok=False, text=f"There is no tool {name!r:.100}.")
        try:
            input = tool.tool_input(arguments)
        except ValueError as error:
            return ToolResult(ok=False, text=str(error))
        call = await run.ask(CallTool(iid, party.path, party.invocation.serial, tool, input, key))
        with trio.move_on_after(POLL_SECONDS):
            while call not in run.state.memory.tool_results:
                if self._turn(iid, sandbox)[1].invocation.serial != party.invocation.serial:
                    raise picks.turn_is_over(iid)
                await run.wait_change()
            return run.state.memory.tool_results[call]
        raise Unavailable(f"{name} is still running. Ask again, with the same key.")

    async def slots(self, run_id: str) -> list[AgentSlot]:
        found = await self._runs.find(run_id)
        return [slot.view() for slot in steering.slots(found.state)] if isinstance(found, HostedRun) else []

    async def steer(self, run_id: str, request: SteerAgent) -> SteeringReceipt:
        found = await self._runs.find(run_id)
        if run_id in self._runs.stalled:
            raise Unavailable(f"run {run_id} takes no message, since {self._runs.stalled[run_id]}")
        if isinstance(found, HostedRun):
            return await found.ask(request)
        if receipt := steering.earlier_receipt(state_of(found).memory, request):
            return receipt
        raise steering.not_live(found.row)

    def _hosted(self, iid: str) -> HostedRun | None:
        self._runs.refuse_if_stopping()
        run_id = iid.partition("/")[0]
        if run_id in self._runs.stalled or self._runs.catalog.current() is None:
            raise Unavailable("its run has not been restored yet. Ask again.")
        return self._runs.hosted.get(run_id)

    def _turn(self, iid: str, sandbox: str | None, key: str | None = None) -> tuple[HostedRun, Party, TurnRecord]:
        if (run := self._hosted(iid)) is not None:
            for party, turn in run.state.turns():
                if turn.iid == iid and not turn.faulted and party.invocation.serial not in run.state.memory.stops:
                    _check_owner(turn.sandbox, sandbox)
                    if not (key and _is_of_another_turn(key, run.state.invocation_id(party.invocation.serial))):
                        return run, party, turn
        raise picks.turn_is_over(iid)


def _receipt(state: RunState, key: str, sandbox: str | None) -> AgentDeliveryReceipt | None:
    if (kept := state.memory.picks.get(key)) is None:
        return None
    _check_owner(kept.sandbox, sandbox)
    return kept.receipt


def _is_of_another_turn(key: str, turn_id: str) -> bool:
    """A Harness's keys begin with its Turn's id, and a continued conversation has one iid for many Turns."""
    return key.startswith(turn_id[:24]) and not key.startswith(turn_id)


def _check_owner(owner: str | None, caller: str | None) -> None:
    if caller is not None and caller != (owner or INSTANCE_HARNESS):
        raise Forbidden("that Agent works in another Sandbox.")
