"""What an Agent asks of its run: picks, and calls of the user's own tools."""

from collections.abc import Sequence
from typing import Any

from pydantic import JsonValue

from jr2_harness.protocol.attachments import Media
from jr2_harness.protocol.picks import AgentDeliveryReceipt
from jr2_trio.authoring.attachments import tool_result_of
from jr2_trio.records import Intent, JsonObject
from jr2_trio.statechart.parties import Party, menu_of
from jr2_trio.statechart.signals import Deliver, Fault, Settle
from jr2_trio.wire import limits
from jr2_trio.wire.agents import ToolAttachment, ToolResult
from jr2_trio.wire.base import instant
from jr2_trio.wire.errors import BadRequest, Conflict, NotFound

from . import openings
from .draft import Draft
from .holds import allowed
from .messages import CallTool, Pick, ToolEnded
from .state import HeldPick, KeptPick, TurnRecord, party_at, turn_record


def pick_key(iid: str, key: str) -> str:
    return f"pick/{iid}/{key}"


def turn_is_over(iid: str) -> NotFound:
    return NotFound(f"no Turn is open for {iid!r:.200}.")


def pick(draft: Draft, message: Pick) -> AgentDeliveryReceipt:
    key = message.key and pick_key(message.iid, message.key)
    if key and key in draft.memory.picks:
        return draft.memory.picks[key].receipt
    party, turn = _open_turn(draft, message)
    receipt = _deliver(draft, party, turn, message)
    if key:
        kept = KeptPick(turn.sandbox, receipt, message.turn)
        draft.memory = draft.memory._replace(picks={**draft.memory.picks, key: kept})
    return receipt


def _open_turn(draft: Draft, message: Pick | CallTool) -> tuple[Party, TurnRecord]:
    party, turn = party_at(draft.root, message.path, message.turn), turn_record(draft.intent(message.turn))
    if party is None or turn is None or turn.faulted or message.turn in draft.memory.stops:
        raise turn_is_over(message.iid)
    return party, turn


def _deliver(draft: Draft, party: Party, turn: TurnRecord, message: Pick) -> AgentDeliveryReceipt:
    invoke, earlier = party.invocation.invoke, draft.memory.holds.get(message.turn)
    if earlier is not None or not party.at_rest():
        more = {"outstanding": earlier.pick} if earlier else {}
        raise Conflict("the Workflow is still working; wait for its answer.", refused="outstanding", allowed=[], **more)
    name, event = _checked(draft, party, message.body)
    names: dict[str, Any] = {"delivery_id": message.delivery_id, "event": name}
    if event is None or not party.would_move(event, draft.moment):
        return AgentDeliveryReceipt(**names, moved=False, turn_complete=False, allowed=allowed(party, draft.moment))
    openings.note_agent_at_work(draft, party)
    draft.show("pick", {"agent": invoke.src, "endpoint": turn.endpoint, "event": name, "payload": event.data})
    hold = HeldPick(
        delivery_id=message.delivery_id,
        agent=invoke.src,
        pick=name,
        since=instant(draft.moment.now),
        turn=message.turn,
        path=party.path,
        state=invoke.state.keys,
        conversation=turn.base,
        sandbox=turn.sandbox,
    )
    draft.memory = draft.memory._replace(holds={**draft.memory.holds, message.turn: hold})
    if not draft.step(event, picker=message.turn):  # a defect has ended the run, and the pick is kept for a resume
        return AgentDeliveryReceipt(**names, moved=True, turn_complete=True, allowed=[])
    return draft.memory.last_picks[message.turn]


def _checked(draft: Draft, party: Party, body: JsonObject) -> tuple[str, Deliver | None]:
    """The event is None for a pick that is on the Menu but belongs to another state."""
    name = body.get("type")
    menu = menu_of(party.actor.chart, party.invocation.invoke.src)
    try:
        if "sender" in body:
            raise ValueError("jr2 sets `sender` itself. Leave it out.")
        if name not in menu:
            raise ValueError(f"{name!r:.100} is not on the Menu, which has: {', '.join(menu)}.")
        payload = {key: value for key, value in body.items() if key != "type"}
        return name, party.event(name, payload) if name in party.names else None
    except ValueError as error:
        raise BadRequest(str(error), allowed=allowed(party, draft.moment)) from None


def call_tool(draft: Draft, message: CallTool) -> str:
    """A call whose intent is open is started again only if no task has it, as after a restart."""
    _open_turn(draft, message)
    call = f"{message.turn}/{message.key or draft.new_serial()}"
    if call not in draft.memory.tool_results:
        serial = next((intent.serial for intent in draft.intents() if intent.call == call), None)
        if serial is None:
            serial = draft.new_serial()
            draft.ledger[serial] = Intent(serial, message.tool.kind, message.tool.name, draft.moment.now, call=call)
        draft.calls = [*draft.calls, (serial, message)]
    return call


def end_tool(draft: Draft, message: ToolEnded) -> None:
    ending, tool = message.ending, message.tool
    if isinstance(ending.result, Fault):  # a defect in a tool is the Turn's
        draft.step(Settle(ending.path, message.turn, ending.result))
        return
    outcome: Any = ending.result.output
    draft.settle(ending, outcome)
    draft.note(f"done.{tool.name}", outcome)
    if draft.intent(message.turn) is not None:
        returned = outcome["outcome"] == "returned"
        result = _returned(outcome["value"]) if returned else _told(str(tool.decode_outcome(outcome)), ok=False)
        results = {**draft.memory.tool_results, message.call: result}
        draft.memory = draft.memory._replace(tool_results=results)


def _returned(value: JsonValue) -> ToolResult:
    try:
        text, media = tool_result_of(value)
    except ValueError as error:
        return _told(f"The tool ran, but its result cannot be shown: {error}.", ok=False)
    return _told(text, ok=True, media=media)


def _told(text: str, *, ok: bool, media: Sequence[Media] = ()) -> ToolResult:
    if len(text) > limits.TOOL_RESULT_LENGTH:
        text = f"{text[: limits.TOOL_RESULT_LENGTH]}\n[cut: the result has {len(text)} characters]"
    return ToolResult(ok=ok, text=text, attachments=[ToolAttachment(**each.model_dump()) for each in media])
