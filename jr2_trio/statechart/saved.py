"""A Machine's saved form, and reading it back into a chart that may have changed since.

Each live Machine is saved as two JSON texts: its context, and its *place*:

    {"serial": 3, "version": 1, "value": "review",
     "by": [state keys, slot, n],                 how its parent runs it; the state is null for a spawn
     "history": {state keys: [state keys]},
     "invocations": [[serial, state keys, slot, n, input]],     a Gate adds the time at which it opened
     "timers": [[serial, deadline, seconds, {"state", "key", "targets"} or {"event", "data", "to", "id"}]],
     "binding": Chart text, "spent": [turns, microsteps],
     "approved": [[slot, event]]}                 its rules for which an approval stands

`n` tells apart several invokes of one slot on one state. Empty fields are left out.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import from_json, to_json

from .chart import Chart, Delay, Invoke, InvokeKind, Node, NodeKind, Spent
from .configuration import Configuration
from .macrostep import Macrostep, Shared
from .scope import STEPPING
from .signals import Moment, Path
from .snapshot import Actor, After, Delayed, LiveInvoke, Snapshot, Timer

Saved = Mapping[Path, tuple[bytes, bytes]]
"""The place and the context of each Machine of a run."""


class Misfit(Exception):
    """A saved run cannot go on in this chart."""


def place_of(actor: Actor) -> bytes:
    place: dict[str, Any] = {
        "serial": actor.serial,
        "version": actor.chart.version,
        "value": actor.active.value,
    }
    if actor.invoke is not None:
        is_invoked = actor.invoke in actor.invoke.state.invokes
        place["by"] = _address(actor.invoke) if is_invoked else (None, actor.invoke.src, 0)
    if actor.history:
        place["history"] = {marker.keys: [s.keys for s in states] for marker, states in actor.history.items()}
    if actor.invocations:
        place["invocations"] = [_running(each) for each in actor.invocations.values()]
    if actor.timers:
        place["timers"] = [(t.serial, t.deadline, t.seconds, _purpose(t.what)) for t in actor.timers.values()]
    if actor.binding is not None:
        place["binding"] = actor.binding
        place["spent"] = (actor.spent.turns, actor.spent.microsteps)
    if actor.approved:
        place["approved"] = sorted((rule.slot, rule.event) for rule in actor.approved)
    return to_json(place)


def save(snapshot: Snapshot) -> Saved:
    return {path: (place_of(actor), actor.context) for path, actor in snapshot.root.walk()}


def _running(invocation: LiveInvoke) -> tuple[object, ...]:
    saved = (invocation.serial, *_address(invocation.invoke), invocation.input)
    return saved if invocation.opened_at is None else (*saved, invocation.opened_at)


def _address(invoke: Invoke) -> tuple[str, str, int]:
    invokes = invoke.state.invokes
    n = 0 if invokes[0] is invoke else [other for other in invokes if other.src == invoke.src].index(invoke)
    return invoke.state.keys, invoke.src, n


def _purpose(what: After | Delayed) -> dict[str, Any]:
    if isinstance(what, After):
        return {"state": what.state.keys, "key": what.delay.key, "targets": [t.keys for t in _targets(what.delay)]}
    return {"event": what.name, "data": what.data, "to": what.to, "id": what.id}


def restore(chart: Chart, saved: Saved, serial: int, moment: Moment) -> Snapshot:
    """Read a saved run into a chart, following renames and migrations. Raises `Misfit`.

    A Gate that an active state has gained is opened, and a Gate or timer that it has lost is dropped.
    Anything else that it has gained starts when the state is next entered, since it may have run and finished
    before.
    """
    shared = Shared(moment, serial, [])
    actors: dict[Path, Actor] = {}
    for path in sorted(saved, key=len):
        place_text, context = saved[path]
        place = from_json(place_text)
        invoke, own_chart = _child_chart(actors[path[:-1]].chart, place) if path else (None, chart)
        actor = actors[path] = _actor(own_chart, invoke, place, context)
        _open_new_gates(Macrostep(shared, path, actor))
    for path in sorted(actors, key=lambda path: actors[path].serial):
        if path:
            actors[path[:-1]].children[path[-1]] = actors[path]
    return Snapshot(actors[()], shared.serial)


def _child_chart(parent: Chart, place: Mapping[str, Any]) -> tuple[Invoke, Chart]:
    keys, src, n = place["by"]
    invoke = _nth(parent.spawns if keys is None else _state(parent, keys).invokes, src, n)
    if invoke is not None and invoke.binder is not None and "binding" in place:
        try:
            return invoke, invoke.binder.chart(place["binding"])
        except ValueError as error:
            raise Misfit(f"the Chart that {src} runs is no longer admitted: {error}") from None
    if invoke is None or invoke.machine is None:
        raise Misfit(f"{parent.id} no longer runs the child Machine {src}, which is live. Put it back.")
    return invoke, invoke.machine


def _nth(invokes: tuple[Invoke, ...], src: str, n: int) -> Invoke | None:
    return next(iter([invoke for invoke in invokes if invoke.src == src][n:]), None)


def _actor(chart: Chart, invoke: Invoke | None, place: Mapping[str, Any], context: bytes) -> Actor:
    history = {}
    for keys, remembered in place.get("history", {}).items():
        if (marker := _find(chart, keys)) is not None and marker.kind is NodeKind.HISTORY:
            history[marker] = tuple(_state(chart, state) for state in remembered)
    return Actor(
        chart=chart,
        serial=place["serial"],
        invoke=invoke,
        active=Configuration.of(chart, _active(chart, chart.root, place["value"])),
        history=history,
        context=_context(chart, context, place["version"]),
        invocations={i.serial: i for i in _invocations(chart, place.get("invocations", ()))},
        timers={timer.serial: timer for timer in _timers(chart, place.get("timers", ()))},
        children={},
        binding=place.get("binding"),
        spent=Spent(*place.get("spent", ())),
        approved=frozenset(rule for rule in chart.rules if [rule.slot, rule.event] in place.get("approved", ())),
    )


def _child(state: Node, key: str) -> Node | None:
    renamed = (child for child in state.children if key in child.was)
    return next((child for child in state.children if child.key == key), None) or next(renamed, None)


def _find(chart: Chart, keys: str) -> Node | None:
    if keys in chart.by_keys:
        return chart.by_keys[keys]
    above, _, key = keys.rpartition(".")
    parent = _find(chart, above)
    return parent and _child(parent, key)


def _state(chart: Chart, keys: str) -> Node:
    state = _find(chart, keys)
    if state is None:
        old = keys.rpartition(".")[2]
        raise Misfit(f'{chart.id} no longer has the state "{keys}". If it was renamed, give the new one was="{old}".')
    return state


def _active(chart: Chart, state: Node, value: Any) -> Iterator[Node]:
    yield state
    below = {value: {}} if isinstance(value, str) else value
    expected = len(state.regions()) if state.kind is NodeKind.PARALLEL else bool(state.children)
    if len(below) != expected:
        raise Misfit(f'the child states of "{state.id}" have changed, and the run is in it. Put them back.')
    for key, inner in below.items():
        child = _state(chart, f"{state.keys}.{key}" if state.keys else key)
        yield from _active(chart, child, inner)


def _invocations(chart: Chart, saved: Any) -> Iterator[LiveInvoke]:
    for serial, keys, src, n, input, *opened_at in saved:
        invoke = _nth(_state(chart, keys).invokes, src, n)
        if invoke is not None:
            yield LiveInvoke(serial, invoke, input, *opened_at)
        elif src != InvokeKind.GATE:
            raise Misfit(f'"{keys}" of {chart.id} no longer runs {src}, which is running. Put it back.')


def _timers(chart: Chart, saved: Any) -> Iterator[Timer]:
    delays = _match_delays(chart, {serial: what for serial, _, _, what in saved if "key" in what})
    for serial, deadline, seconds, what in saved:
        if "event" in what:
            yield Timer(serial, deadline, seconds, Delayed(what["event"], what["data"], what["to"], what["id"]))
        elif serial in delays:
            yield Timer(serial, deadline, seconds, After(_state(chart, what["state"]), delays[serial]))


def _match_delays(chart: Chart, timers: Mapping[int, Mapping[str, Any]]) -> dict[int, Delay]:
    """A key may be only a position, and removing a reminder must not hand its deadline to an expiry."""
    matched: dict[int, Delay] = {}
    for by_key, by_targets in ((True, True), (False, True), (True, False)):
        for serial, what in timers.items():
            targets = [_find(chart, keys) for keys in what.get("targets", ())]
            for delay in _state(chart, what["state"]).delays:
                fits = (not by_key or delay.key == what["key"]) and (not by_targets or _targets(delay) == targets)
                if fits and serial not in matched and delay not in matched.values():
                    matched[serial] = delay
    return matched


def _targets(delay: Delay) -> list[Node]:
    return [target for transition in delay.transitions for target in transition.targets]


def _open_new_gates(macrostep: Macrostep) -> None:
    actor = macrostep.actor
    running = [invocation.invoke for invocation in actor.invocations.values()]
    gained: list[Invoke] = []
    for invoke in [invoke for state in actor.active.states for invoke in state.invokes]:
        if (invoke.kind is InvokeKind.GATE or invoke.looks_for in gained) and invoke not in running:
            gained.append(invoke)
            token = STEPPING.set(macrostep)
            try:
                macrostep.start(invoke)
            finally:
                STEPPING.reset(token)
    if macrostep.deferred:
        raise Misfit(f"a Gate that {actor.chart.id} has gained cannot be opened from the saved context.")


def _context(chart: Chart, text: bytes, version: int) -> bytes:
    if version > chart.version:
        raise Misfit(f"it was saved by version {version} of {chart.id}, and this is version {chart.version}.")
    try:
        if version < chart.version:
            data = json.loads(text)
            for migrate in filter(None, map(chart.migrations.get, range(version, chart.version))):
                migrate(data)
            text = json.dumps(data, allow_nan=False).encode()
        fitted = chart.context.dump(chart.context.load(text))
    except (Exception, SystemExit) as error:
        raise Misfit(
            f"the saved context of {chart.id} does not fit ({type(error).__name__}: {error}). "
            f"Raise version= and mend it in a @machine.migration(from_version={version})."
        ) from error
    if fitted != text and (lost := list(_lost_keys(json.loads(text), json.loads(fitted), "context"))):
        raise Misfit(
            f"{chart.id} no longer has {', '.join(lost)}, which the run has saved. "
            f"Raise version= and remove it in a @machine.migration(from_version={version})."
        )
    return fitted


def _lost_keys(old: Any, new: Any, at: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from _lost_keys(value, new[key], f"{at}.{key}") if key in new else [f"{at}.{key}"]
    elif isinstance(old, list) and isinstance(new, list):
        for index, (value, kept) in enumerate(zip(old, new, strict=False)):
            yield from _lost_keys(value, kept, f"{at}.{index}")
