"""A generated case under jr2, through the public API, giving the trace that the oracle gives."""

from contextlib import suppress

from pydantic import BaseModel

from jr2_trio import Event, Machine, cancel, emit, in_state, raise_event, send_parent, send_to, spawn, stop
from jr2_trio.testing import simulate

from .generator import EVENTS

MOST_ACTIONS = 150
CLASSES = {name: type(name.upper(), (Event,), {"__module__": __name__}) for name in EVENTS} | {"*": Event}


class Counters(BaseModel):
    count: int = 0
    fuel: int = 25
    spawned: int = 0


class Log(Event):
    text: str


def trace(machine, script, *, restarts):
    sim = simulate(machine)
    found, logged = [], 0
    for move in (None, *script):
        if restarts:
            sim.restart()
        if move is not None:
            sim.send(CLASSES[move]()) if isinstance(move, str) else sim.advance(move)
        log = [event.text for event in sim.emitted[logged:]]
        logged += len(log)
        found.append({**_place(sim), "log": sorted(log, key=lambda line: line.split("/")[0])})
    return found


def _place(sim):
    children = {id: _place(sim.child(id)) for id in sim.children}
    return {"status": sim.status, "value": sim.value, "children": children}


class Builder:
    def __init__(self, spec):
        self.machine = Machine(spec["name"], context=Counters, parallel=spec["root"]["type"] == "parallel")
        self.states = {}
        for state, written in list(self.add(self.machine, spec["root"])):
            self.furnish(state, written)
        if spawns := spec["spawns"]:
            self.spawned = Builder(spawns["machine"]).machine
            self.route(self.machine.spawns(self.spawned).on_ok, spawns["done"])

    def add(self, state, spec):
        self.states[spec["id"]] = state
        yield state, spec
        for child in spec["states"]:
            if child["type"] == "history":
                default = self.states.get(child["default"])
                self.states[child["id"]] = state.history(child["id"], deep=child["deep"], default=default)
            else:
                make = {"parallel": state.parallel, "final": state.final}.get(child["type"], state.state)
                yield from self.add(make(child["id"], initial=child["id"] == spec.get("initial")), child)

    def furnish(self, state, spec):
        for action in spec["entry"]:
            state.on_entry(self.action(*action))
        for action in spec["exit"]:
            state.on_exit(self.action(*action))
        for name, transitions in spec.get("on", {}).items():
            self.route(state.on, transitions, CLASSES[name])
        for delay, transitions in spec.get("after", ()):
            self.route(state.after, transitions, delay)
        self.route(state.always, spec.get("always", ()))
        self.route(state.on_done, spec.get("done", ()))
        if invoke := spec.get("invoke"):
            self.route(state.invoke(Builder(invoke["machine"]).machine, id=invoke["id"]).on_ok, invoke["done"])

    def route(self, add, transitions, *trigger):
        for each in transitions:
            add(
                *trigger,
                to=[self.states[id] for id in each["targets"]],
                reenter=each["reenter"],
                when=self.guard(each["guard"], each["burns"]),
                do=[self.action(*action) for action in [["burn"]] * each["burns"] + each["actions"]],
            )

    def guard(self, guard, burns):
        def passes(counters, payload=None):
            if counters.count >= MOST_ACTIONS or (burns and counters.fuel <= 0):
                return False
            if guard is None or "in" in guard:
                return guard is None or in_state(self.states[guard["in"]])
            return counters.count % guard["modulus"] == guard["rest"]

        return passes

    def action(self, kind, what=None, id=None, delay=None):
        def act(counters, payload=None):
            if kind == "log":
                emit(Log(text=what))
                counters.count += 1
            elif counters.fuel > 0:
                counters.fuel -= 1
                self.perform(counters, kind, what, id, delay)

        return act

    def perform(self, counters, kind, what, id, delay):
        match kind:
            case "raise":
                raise_event(CLASSES[what]())
            case "cancel":
                cancel(what)
            case "delay":
                cancel(id)
                raise_event(CLASSES[what](), after=delay, id=id)
            case "parent":
                send_parent(CLASSES[what]())
            case "send" | "tell":
                with suppress(LookupError):  # no such child is live
                    send_to(id or f"w.{counters.spawned}", CLASSES[what]())
            case "spawn":
                counters.spawned += 1
                spawn(self.spawned, id=f"w.{counters.spawned}")
            case "stop":
                stop(f"w.{counters.spawned}")
