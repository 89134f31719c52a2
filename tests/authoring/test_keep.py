import pytest
from pydantic import BaseModel

from jr2_trio import Event, LoadError, Machine, effect
from jr2_trio.outcomes import Raised
from jr2_trio.testing import simulate


class Parcel(BaseModel):
    tracking: str = ""


class Order(BaseModel):
    parcel: Parcel = Parcel()
    by: str = ""
    receipt: str | None = None
    problem: str = ""


class Shipped(Event):
    tracking: str
    clerk: str


@effect
def charge() -> str: ...


def test_an_events_field_goes_to_the_field_of_that_name_or_to_any_other():
    machine = Machine("order", context=Order)
    packing = machine.state("packing")
    packing.gate()
    shipped = packing.on(Shipped, to=machine.final("done"))
    shipped.keep(lambda order: order.parcel.tracking).keep(lambda order: order.by, lambda event: event.clerk)
    run = simulate(machine)
    run.send(Shipped(tracking="T1", clerk="Ada"))
    assert run.context == Order(parcel=Parcel(tracking="T1"), by="Ada")


@pytest.mark.parametrize(
    ("result", "kept"), [("R1", Order(receipt="R1")), (Raised(error="Declined"), Order(problem="raised Declined"))]
)
def test_a_result_is_kept_whole_or_through_a_function(result, kept):
    machine = Machine("order", context=Order)
    call, done = machine.state("charging").invoke(charge), machine.final("done")
    call.on_ok(to=done).keep(lambda order: order.receipt)
    call.on_outcome(to=done).keep(lambda order: order.problem, str)
    run = simulate(machine)
    run.settle(charge, result)
    assert run.context == kept


@pytest.mark.parametrize(
    ("field", "says"),
    [
        (lambda order: order.by, "Shipped has no field by"),
        (lambda order: order, "only names a field"),
        (lambda order: order.notes[0], "only names a field"),
        (lambda order: order.by or order.problem, "only names a field"),
        ("by", "only names a field"),
    ],
)
def test_what_names_no_field_is_refused_where_it_is_written(field, says):
    with pytest.raises(LoadError, match=says):
        Machine("order", context=Order).state("packing").on(Shipped).keep(field)
