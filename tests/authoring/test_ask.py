"""`Ask` and `Attachment`, with no model."""

import json

import pytest
from pydantic import BaseModel

from jr2_trio import OPEN, Agent, AgentFault, Ask, Attachment, LoadError, Machine, customize, pool
from jr2_trio.authoring.attachments import for_a_model, tool_result_of
from jr2_trio.authoring.values import as_json
from jr2_trio.testing import simulate
from jr2_trio.wire import limits

MODEL = "anthropic/claude-haiku-4-5"
PDF = Attachment.of(b"%PDF-1.4", name="a.pdf")


class Kind(BaseModel):
    type: str


class Sorted(BaseModel):
    kind: Kind | None = None


def sorter(given, **options):
    ask = Ask("sort", **{"model": MODEL, "instructions": "Sort it.", "output": Kind} | options)
    machine = Machine("inbox", context=Sorted)
    machine.state("sorting").invoke(ask, input=given).on_ok(to=machine.final("done")).keep(lambda c: c.kind)
    return machine, ask


def test_on_ok_gets_a_value_of_the_output_type():
    machine, ask = sorter("A bill.")
    run = simulate(machine)
    run.settle(ask, {"type": "bill"})
    assert (run.status, run.context.kind) == ("done", Kind(type="bill"))


def test_an_ask_can_be_a_pools_worker():
    _, ask = sorter(None)
    run = simulate(pool(ask, items=lambda _: [PDF], item_id=lambda file: file.name.removesuffix(".pdf")))
    assert run.child("a").input_of("sort")["prompt"] == '[The PDF "a.pdf" is attached.]'
    run.settle(ask, Kind(type="bill"))
    assert run.output["items"] == {"a": {"type": "bill"}}


def test_a_fault_needs_no_route_and_fails_the_run_with_its_reason():
    run = simulate(sorter("A bill.")[0])
    run.send(AgentFault(reason="provider limit: no credit"))
    assert (run.status, run.output["reason"]) == ("failed", "provider limit: no credit")


@pytest.mark.parametrize(
    ("given", "text", "files"),
    [
        ("A bill.", "A bill.", 0),
        (["One.", "Two."], "One.\n\nTwo.", 0),
        (["Read it.", PDF], 'Read it.\n\n[The PDF "a.pdf" is attached.]', 1),
        (
            {"from": "Zoë", "scan": PDF},
            '{"from":"Zoë","scan":"[attached: a.pdf]"}\n\n[The PDF "a.pdf" is attached.]',
            1,
        ),
    ],
)
def test_the_input_is_text_attachments_or_data(given, text, files):
    turn = simulate(sorter(given)[0]).child("sort").input_of("sort")
    assert (turn["prompt"], len(turn["attachments"])) == (text, files)


@pytest.mark.parametrize("given", [None, " ", []])
def test_an_empty_question_is_a_defect_before_any_model_is_paid(given):
    run = simulate(sorter(given)[0])
    assert (run.status, "prompt" in run.fault) == ("error", True)


def test_an_open_model_is_bound_as_an_agents_is():
    machine, _ = sorter("A bill.", model=OPEN)
    with pytest.raises(LoadError, match=r'agents=\{"sort": \{"model"') as refused:
        simulate(machine)
    assert "actors" not in str(refused.value)
    assert simulate(customize(machine, agents={"sort": {"model": MODEL}})).status == "active"


@pytest.mark.parametrize("options", [{"output": str}, {"output": None}, {"fallback": MODEL}, {"fallback": ["haiku"]}])
def test_a_wrong_option_is_refused_by_name_at_the_users_line(options):
    with pytest.raises(LoadError, match=rf"{next(iter(options))}.*test_ask.py"):
        sorter("A bill.", **options)


def test_a_turns_prompt_is_not_just_any_data():
    machine = Machine("m")
    machine.state("s").turn(Agent("a", model=MODEL, instructions="", workspace="none"), prompt=lambda _: ["a", 1])
    machine.on(AgentFault, to=machine.final("t"))
    assert "a prompt must be text, an Attachment or a list" in simulate(machine).fault


def test_a_text_file_reads_the_same_however_it_was_saved(tmp_path):
    (tmp_path / "счёт.pdf").write_bytes("\ufeff合計\r\n5 ₽".encode())
    assert for_a_model([Attachment.read(tmp_path / "счёт.pdf")]) == (
        '<document name="счёт.pdf">\n合計\n5 ₽\n</document>',
        [],
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04\0", "is not a PDF"),
        ("Total".encode("utf-16"), "is not a PDF.*UTF-8"),
        ("é".encode("latin-1"), "is not a PDF.*UTF-8"),
    ],
)
def test_a_file_that_cannot_be_shown_is_refused_by_name(content, words):
    with pytest.raises(ValueError, match=rf"^odd\.bin {words}"):
        Attachment.of(content, name="odd.bin")


def test_attachments_past_the_limit_are_refused_alone_or_together():
    most = b"%PDF-".ljust(limits.ATTACHMENT_BYTES)
    with pytest.raises(ValueError, match="is over 10 MiB"):
        Attachment.of(most + b" ", name="big.pdf")
    with pytest.raises(ValueError, match="over 10 MiB together"):
        for_a_model([Attachment.of(most, name="big.pdf"), PDF])


@pytest.mark.parametrize("value", [[], ["a", "b"], None, {"type": "attachment", "name": "a"}])
def test_a_tools_result_with_no_attachment_is_plain_json(value):
    text, media = tool_result_of(as_json(value))
    assert (json.loads(text), media) == (value, [])
