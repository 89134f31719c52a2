"""The SCION corpus of SCXML cases, each built with the public API."""

import json
import types
from xml.etree import ElementTree

from jr2_trio import Event, Machine, raise_event
from jr2_trio.testing import simulate
from tests.needs import need_shared

STATES = ("state", "parallel", "final", "history")


class Scxml:
    def __init__(self, path):
        root = ElementTree.parse(path).getroot()
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        self.machine, self.states, self.events = Machine("scion"), {}, {}
        for state, element in list(self.add(self.machine, root)):
            self.furnish(state, element)

    def event(self, name):
        return self.events.setdefault(name, types.new_class("Named", (Event,), {"name": name}))

    def add(self, state, element):
        yield state, element
        initial = element.get("initial") or next((t.get("target") for t in element.findall("initial/*")), None)
        for child in element:
            id = child.get("id")
            if child.tag in STATES and child.tag != "history":
                self.states[id] = getattr(state, child.tag)(id.replace(".", "-"), initial=id == initial)
                yield from self.add(self.states[id], child)
        for child in element.findall("history"):
            default = self.targets(child.find("transition"))
            id, deep = child.get("id"), child.get("type") == "deep"
            self.states[id] = state.history(id, deep=deep, default=default, initial=id == initial)

    def targets(self, transition):
        return [self.states[id] for id in transition.get("target", "").split()]

    def furnish(self, state, element):
        for block in element.findall("onentry"):
            state.on_entry(self.action(block))
        for block in element.findall("onexit"):
            state.on_exit(self.action(block))
        for transition in element.findall("transition"):
            options = {
                "to": self.targets(transition),
                "when": (lambda *_: False) if transition.get("cond") == "false" else None,
                "do": self.action(transition),
                "reenter": transition.get("type") != "internal",
            }
            for name in transition.get("event", "").split():
                state.on(self.event(name), **options)
            if "event" not in transition.attrib:
                state.always(**options)

    def action(self, block):
        def act(*_):
            for step in block:
                if step.tag != "log":
                    after = step.get("delay", 0) if step.tag == "send" else None
                    raise_event(self.event(step.get("event"))(), after=after)

        return act


def leaves(value):
    if isinstance(value, str):
        return {value.replace("-", ".")}
    return {leaf for key, below in value.items() for leaf in (leaves(below) or {key})}


def test_all_69_cases_pass(subtests):
    paths = sorted(need_shared("corpora/scion").glob("*/*.scxml"))
    assert len(paths) == 69
    for path in paths:
        with subtests.test(f"{path.parent.name}/{path.stem}"):
            script, chart = json.loads(path.with_suffix(".json").read_text()), Scxml(path)
            sim = simulate(chart.machine)
            assert leaves(sim.value) == set(script["initialConfiguration"]), path
            for step in script["events"]:
                sim.advance(step.get("after", 0) / 1000)
                sim.send(chart.event(step["event"]["name"])())
                assert leaves(sim.value) == set(step["nextConfiguration"]), path
