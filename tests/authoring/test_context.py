"""A context is saved as JSON, and must come back as it went in."""

import math
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, Field, PrivateAttr, SecretStr, create_model

from jr2_trio import Event, LoadError, Machine
from jr2_trio.testing import simulate
from jr2_trio.wire.errors import BadRequest


class Pet(BaseModel):
    name: str = ""


class Dog(Pet):
    tricks: int = 1


class Stuff(BaseModel):
    ratio: float = 0
    text: str = ""
    pets: list[Pet] = []
    anything: Any = None
    when: datetime | None = None
    price: Decimal = Decimal(0)
    pair: tuple[int, int] = (0, 0)
    seen: set[int] = set()
    aliased: str = Field("", alias="Aliased")


class Go(Event): ...


def after_setting(field, value):
    machine = Machine("m", context=Stuff)
    machine.on(Go, do=lambda stuff, go: setattr(stuff, field, value))
    sim = simulate(machine)
    sim.send(Go())
    return sim


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("when", datetime(2030, 1, 2, tzinfo=UTC)),
        ("price", Decimal("0.10")),
        ("pair", (1, 2)),
        ("seen", {1, 2}),
        ("text", "naïve 日本語 \u2028 \0"),
        ("aliased", "x"),
        ("anything", {"big": 2**80}),
    ],
)
def test_a_typed_value_survives_a_restart(field, value):
    sim = after_setting(field, value)
    sim.restart()
    assert getattr(sim.context, field) == value


@pytest.mark.parametrize(
    ("field", "value", "named"),
    [
        ("ratio", math.inf, "ratio"),
        ("ratio", math.nan, "ratio"),
        ("text", None, "text"),
        ("text", "\ud800", "context.text"),
        ("pets", [Pet(), Dog()], "context.pets.1"),
        ("anything", {"at": (1, 2)}, "context.anything.at"),
        ("anything", object(), "context.anything"),
    ],
)
def test_a_value_that_would_change_is_a_defect_that_names_the_field(field, value, named):
    sim = after_setting(field, value)
    assert named in sim.fault
    assert sim.context == Stuff()


class Private(BaseModel):
    _cache: int = PrivateAttr(0)


@pytest.mark.parametrize(
    ("field", "problem"),
    [
        ((list[SecretStr] | None, None), "Bad.field is a secret"),
        ((int, Field(0, exclude=True)), "Bad.field is excluded"),
        ((dict[str, Private], {}), "Private._cache is private"),
    ],
)
def test_a_field_that_saving_would_drop_or_expose_is_refused(field, problem):
    with pytest.raises(LoadError, match=problem):
        Machine("m", context=create_model("Bad", field=field))


def test_the_door_fills_defaults_drops_unknown_keys_and_sets_the_instance_id():
    door = create_model("Door", title=str, size=(int, 3))
    machine = Machine("m", input=door, context=create_model("Case", __base__=door, instance_id=str))
    case = simulate(machine, {"title": "t", "other": 1, "instanceId": "mine", "instance_id": "mine"}).context
    assert (case.title, case.size, len(case.instance_id)) == ("t", 3, 36)
    with pytest.raises(BadRequest, match="title: Field required"):
        simulate(machine, {})


def test_with_no_door_a_caller_still_cannot_choose_the_instance_id():
    machine = Machine("m", context=create_model("Case", instance_id=str))
    assert simulate(machine, {"instance_id": "mine"}).context.instance_id != "mine"
