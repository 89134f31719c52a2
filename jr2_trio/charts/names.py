"""The door's rules on what a Chart names: its slots, guards, actions, delays, events, Agents and inputs."""

import re
from collections.abc import Iterator, Mapping
from typing import get_args

from jr2_harness.protocol.turns import ThinkingLevel
from jr2_trio.authoring.wrappers.open_body import LentFunction, OpenBody
from jr2_trio.statechart.chart import AGENT_FAULT, WORKSPACE_LOST, InvokeKind, RouteKind

from .lent import BUILT_IN_ACTIONS, FAILURE, SENT_BY, Inputs, allowed_access
from .outline import InvokeOutline, Outline, Use
from .references import whole_reference
from .text import ReportLine, Where, choices, shown

_OWN_EVENTS = (AGENT_FAULT, WORKSPACE_LOST)
_MILLISECONDS = re.compile(r"0|[1-9][0-9]{0,14}")


def name_faults(outline: Outline, body: OpenBody) -> Iterator[ReportLine]:
    for call in outline.calls:
        if call.lent is None:
            yield _unknown((*call.where, "src"), call.text["src"], "lent", "It may be", outline.slots)
    parties = {call.id: None for call in outline.calls if call.runs(InvokeKind.GATE)}
    parties |= {call.text["src"]: None for call in outline.calls if call.runs(InvokeKind.TURN)}
    for guard in outline.guards:
        yield from _guard_faults(guard, body, parties)
    for action in outline.actions:
        if (name := action.text["type"]) in body.actions:
            yield from _params_faults(action, body.actions[name])
        elif name not in BUILT_IN_ACTIONS:
            known = dict.fromkeys([*BUILT_IN_ACTIONS, *body.actions])
            yield _unknown((*action.where, "type"), name, "an action", "The actions are", known)
    for state in outline.states:
        for delay in state.text.get("after", ()):
            yield from _delay_faults((*state.where, "after", delay), delay, body)
        for name in state.text.get("on", ()):
            if (name == "*" or "." in name) and name not in _OWN_EVENTS:
                why = f"name a declared event. Of dotted names, only these exist: {choices(_OWN_EVENTS)}"
                yield ReportLine((*state.where, "on", name), why)


def event_faults(outline: Outline) -> Iterator[ReportLine]:
    declared = outline.text.get("events", {})
    for state in outline.states:
        for name in state.text.get("on", ()):
            if name not in declared and name != "*" and "." not in name:
                yield _unknown((*state.where, "on", name), name, 'declared in "events"', "Declared are", declared)
    handled = {edge.key for edge in outline.edges if edge.route is RouteKind.EVENT}
    for name in declared:
        if name not in handled:
            yield ReportLine(("events", name), 'no state handles it. Add it to a state\'s "on", or remove it')
        yield from outline.payload_faults[name]


def agent_faults(outline: Outline, body: OpenBody) -> Iterator[ReportLine]:
    access = allowed_access(body)
    for name, agent in outline.text.get("agents", {}).items():
        if name in outline.lent or name in ("gate", "fail"):
            yield ReportLine(("agents", name), "that name is lent or built in. Give the Chart's own Agent another")
        yield from _model_faults(("agents", name, "model"), agent["model"], body)
        if (asked := agent.get("workspace", "write")) not in access:
            default = "" if "workspace" in agent else ", the default,"
            yield ReportLine(
                ("agents", name, "workspace"), f'"{asked}"{default} is not allowed. Set: {choices(access)}'
            )


def input_faults(outline: Outline, body: OpenBody) -> Iterator[ReportLine]:
    for call in outline.calls:
        if call.lent is None or call.lent.inputs is None:
            continue
        where, input = (*call.where, "input"), call.text.get("input", {})
        if not isinstance(input, dict) or "$ref" in input:
            yield ReportLine(where, f"must be written out as an object: {call.lent.inputs}")
            continue
        yield from _key_faults(where, input, call.lent.inputs)
        if call.runs(InvokeKind.TURN):
            yield from _dial_faults(call, body)
        elif call.runs(InvokeKind.GATE):
            yield from _gate_faults(call)


def _unknown(where: Where, name: object, what: str, lead: str, known: Mapping[str, object]) -> ReportLine:
    return ReportLine(where, f"{shown(name)} is not {what}. {lead}: {choices(known)}")


def _guard_faults(guard: Use, body: OpenBody, parties: Mapping[str, None]) -> Iterator[ReportLine]:
    name, params = guard.text["type"], guard.text.get("params", {})
    if name in body.guards:
        yield from _params_faults(guard, body.guards[name])
    elif name == SENT_BY:
        yield from _key_faults((*guard.where, "params"), params, Inputs(("id",)))
        if "id" in params and not (isinstance(params["id"], str) and params["id"] in parties):
            where = (*guard.where, "params", "id")
            yield _unknown(where, params["id"], "an Agent or a Gate of this Chart", "They are", parties)
    elif name == FAILURE:
        yield from _key_faults((*guard.where, "params"), params, Inputs())
    else:
        known = dict.fromkeys([*body.guards, SENT_BY, FAILURE])
        yield _unknown(guard.where, name, "a guard", "The guards are", known)


def _params_faults(use: Use, lent: LentFunction) -> Iterator[ReportLine]:
    fields = lent.params.model_fields.values()
    inputs = Inputs(
        tuple(str(field.alias) for field in fields if field.is_required()),
        tuple(str(field.alias) for field in fields if not field.is_required()),
    )
    return _key_faults((*use.where, "params"), use.text.get("params", {}), inputs)


def _key_faults(where: Where, given: Mapping[str, object], inputs: Inputs) -> Iterator[ReportLine]:
    if missing := [key for key in inputs.required if key not in given]:
        yield ReportLine(where, f"needs {choices(missing)}. It takes {inputs}")
    for key, value in given.items():
        if key not in inputs.required and key not in inputs.optional:
            yield ReportLine((*where, key), f"is not a key here. It takes {inputs}")
        elif key in inputs.text and not isinstance(value, str) and whole_reference(value) is None:
            yield ReportLine((*where, key), f"must be a string or a reference; got {shown(value)}")


def _delay_faults(where: Where, delay: str, body: OpenBody) -> Iterator[ReportLine]:
    wall_clock = round(body.ceilings.wall_clock * 1000)
    if not _MILLISECONDS.fullmatch(delay):
        if delay not in body.delays:
            yield _unknown(where, delay, "whole milliseconds or a lent delay", "The lent delays are", body.delays)
    elif int(delay) > wall_clock:
        yield ReportLine(where, f"could never fire: the Chart may run for {wall_clock} ms (its wallClock ceiling)")


def _model_faults(where: Where, model: object, body: OpenBody) -> Iterator[ReportLine]:
    if model not in body.models:
        yield _unknown(where, model, "an allowed model", "Allowed are", dict.fromkeys(body.models))


def _dial_faults(call: InvokeOutline, body: OpenBody) -> Iterator[ReportLine]:
    where, input = (*call.where, "input"), call.text.get("input", {})
    if "model" in input:
        yield from _model_faults((*where, "model"), input["model"], body)
    if input.get("continue", True) is not True:
        yield ReportLine((*where, "continue"), "must be true, or left out for a fresh conversation")
    if (level := input.get("thinkingLevel", "off")) not in get_args(ThinkingLevel):
        levels = dict.fromkeys(get_args(ThinkingLevel))
        yield _unknown((*where, "thinkingLevel"), level, "a thinking level", "The levels are", levels)


def _gate_faults(call: InvokeOutline) -> Iterator[ReportLine]:
    where, input = (*call.where, "input"), call.text.get("input", {})
    id = input.get("gate", "unset")
    if not isinstance(id, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", id):
        yield ReportLine((*where, "gate"), f"must be a literal name, in letters, digits, _ and -; got {shown(id)}")
    if not isinstance(meta := input.get("meta", {}), dict) and whole_reference(meta) is None:
        yield ReportLine((*where, "meta"), f"must be an object; got {shown(meta)}")
