"""Diagrams of Machines: what is in them, and that a user's text stays text."""

import itertools
import math
import re
from xml.etree import ElementTree

import pygraphviz
import pytest
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from jr2_trio import Event, Machine
from jr2_trio.analysis.diagram.figure import Picture
from jr2_trio.analysis.diagram.layout import lay_out
from jr2_trio.analysis.diagram.mermaid import to_mermaid
from jr2_trio.analysis.diagram.process import draw_svg
from jr2_trio.analysis.diagram.svg import to_svg
from jr2_trio.analysis.doc import machine_doc
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.cli.main import main
from jr2_trio.server.console.diagrams import Diagrams
from jr2_trio.wire.docs import MachineBodyDoc, MachineStateDoc, MachineTransitionDoc
from jr2_trio.wire.errors import Conflict


class Go(Event):
    pass


def picture_of(machine):
    return Picture(doc=machine_doc("it", compiled(machine)))


def one_gate(description=None):
    machine = Machine("it")
    waiting = machine.state("waiting", description=description)
    waiting.gate()
    waiting.on(Go, to=machine.final("done"))
    return machine


@st.composite
def docs(draw):
    """Any tree of states, with transitions between any two."""
    ids = []

    def state(depth):
        ids.append(id := f"s{len(ids)}")
        kind = draw(st.sampled_from(["compound", "parallel", "atomic"][: 2 if depth == 0 else 3]))
        inner = [state(depth + 1) for _ in range(draw(st.integers(1, 3)))] if kind != "atomic" and depth < 3 else []
        kind, initial = (kind, inner[0].id) if inner else ("atomic", None)
        return MachineStateDoc(id=id, key=id, type=kind, initial=initial, invoke=[], tags=[], states=inner, children=[])

    root = state(0)
    pairs = draw(st.lists(st.tuples(st.sampled_from(ids), st.sampled_from(ids)), min_size=1, max_size=10))
    transitions = [
        MachineTransitionDoc(source=source, targets=[target], event="go", label=f"go{number}", kind="event")
        for number, (source, target) in enumerate(pairs)
    ]
    return MachineBodyDoc(id="s0", root=root, transitions=transitions, events=[], seats=[], warnings=[])


def check_nesting(placed):
    for inner in placed.children:
        assert -1 <= inner.x <= placed.width - inner.width + 1
        assert -1 <= inner.y <= placed.height - inner.height + 1
        check_nesting(inner)
    for one, other in itertools.permutations(placed.children, 2):
        gaps = (other.x - one.x - one.width, one.x - other.x - other.width)
        assert max(*gaps, other.y - one.y - one.height, one.y - other.y - other.height) >= 0


@settings(max_examples=40)
@given(docs())
def test_every_transition_is_drawn_and_every_state_lies_within_its_parent_and_clear_of_its_siblings(doc):
    figure = Picture(doc=doc).figure()
    check_nesting(lay_out(figure))
    words = set(ElementTree.fromstring(to_svg(figure, styled=False)).itertext())
    assert {transition.label for transition in doc.transitions} <= words


def test_an_arrow_that_graphviz_finds_no_way_for_is_drawn_straight(monkeypatch):
    draw = pygraphviz.AGraph.draw
    monkeypatch.setattr(pygraphviz.AGraph, "draw", lambda *a, **k: re.sub(rb'"pos": "e,', b'"lost": "', draw(*a, **k)))
    placed = lay_out(picture_of(one_gate()).figure())
    done = placed.children[-1]
    assert placed.routes[-1].tip == (done.x + done.width / 2, done.y)


def test_a_description_stays_text_in_both_formats():
    figure = picture_of(one_gate('"]\n</text><script>&\x1b`茶`')).figure()
    svg = ElementTree.fromstring(to_svg(figure, styled=True))
    assert '"] </text><script>&\ufffd`茶`' in svg.itertext()
    assert "#34;#93; #60;/text#62;#60;script#62;#38;#65533;#96;茶#96;" in to_mermaid(figure)


def test_a_layout_that_passes_its_deadline_is_ended_and_the_error_names_another_way():
    with pytest.raises(Conflict, match=r"30 seconds.*mermaid"):
        trio.run(draw_svg, picture_of(one_gate()), clock=trio.testing.MockClock(rate=1e6))


async def test_a_server_tries_a_layout_that_ran_out_of_time_again_but_not_at_once(mock_clock):
    diagrams, doc = Diagrams(), picture_of(one_gate()).doc
    for mock_clock.autojump_threshold in (0, math.inf):
        with pytest.raises(Conflict, match="30 seconds"):
            await diagrams.svg(doc, [])
    mock_clock.jump(61)
    assert "<svg" in await diagrams.svg(doc, [])


def test_draw_needs_no_orchestrator_in_an_instances_folder(tmp_path, monkeypatch, capsys):
    (tmp_path / "workflows").mkdir()
    (tmp_path / "jr2_config.py").touch()
    source = 'from jr2_trio import Machine\nmachine = Machine("nap")\n'
    (tmp_path / "workflows/nap.py").write_text(source + 'machine.state("asleep").after("2h", to=machine.final("up"))')
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("JR2_URL", raising=False)
    assert main(["draw", "nap", "--format", "mermaid"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "flowchart TB",
        '  b1((" "))',
        '  b2("asleep")',
        '  b3(["up"])',
        "  b1 --> b2",
        '  b2 -->|"after 2h"| b3',
    ]
    assert main(["draw", "nop"]) == 1
    assert "There are: nap" in capsys.readouterr().err
