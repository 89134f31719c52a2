"""`require`, as a Machine and an Open body both take it."""

from jr2_trio.authoring.origins import caller, refusal
from jr2_trio.authoring.slots import ServiceSlot, Slot
from jr2_trio.statechart.chart import ANY_EVENT, Rule

from .arguments import event_class
from .events import Event


def rule_of(slot: Slot | str, after: type[Event]) -> Rule:
    if not isinstance(slot, Slot | str) or isinstance(slot, ServiceSlot):
        raise refusal(f"require() takes an Effect, an Agent or an Open body, or the name of one; got {slot!r}.")
    name = event_class(after, "require: after=").__event_name__
    if name == ANY_EVENT or "." in name or after.__event_audience__ == "agent":
        raise refusal(f"require: no Gate can deliver {after.__name__}. Give after= an event that a person sends.")
    return Rule(slot if isinstance(slot, str) else slot.name, name, caller())
