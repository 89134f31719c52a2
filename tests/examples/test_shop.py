import subprocess
import sys

import pytest

from examples import shop as program
from examples.shop import Cancel, Charged, Order, Payments, Shipped, Shop, machine, open_shop
from jr2_trio import RequestError
from jr2_trio.testing import crash_everywhere, simulate

ORDER = Order(id="A-17", cents=500)


class FakePayments(Payments):
    def __init__(self, outages=0):
        self.charges, self.refund_keys, self.outages = [], [], outages

    async def charge(self, cents):
        self.charges.append(cents)
        return f"receipt-{len(self.charges)}"

    async def refund(self, receipt, *, key):
        self.refund_keys.append(key)
        if len(self.refund_keys) <= self.outages:
            raise ConnectionError("the provider is down")


def test_a_crash_during_the_charge_goes_to_billing():
    sim = simulate(machine, ORDER)
    sim.restart()
    assert sim.gates == {"checking": {"order": "A-17", "desk": "billing"}}


async def test_an_order_placed_twice_is_charged_once_and_ships_after_a_restart(jr2_store):
    payments = FakePayments()
    async with open_shop(jr2_store, payments) as shop:
        await shop.place(ORDER)
        run = await shop.place(ORDER)
        await run.wait_gate("packing")
    async with open_shop(jr2_store, payments) as shop:
        await shop.tell("A-17", Shipped(tracking="ZX9"))
        status = await shop.jr2.run(run.id).wait()
    assert (status.output, payments.charges) == ({"tracking": "ZX9"}, [500])


async def test_an_order_that_never_ships_is_refunded_through_an_outage(jr2_store, autojump_clock):
    payments = FakePayments(outages=2)
    async with open_shop(jr2_store, payments) as shop:
        status = await (await shop.place(ORDER)).wait()
    assert status.value == "cancelled"
    assert payments.refund_keys == 3 * payments.refund_keys[:1]


async def test_the_warehouse_cannot_say_what_only_billing_may(jr2_store):
    async with open_shop(jr2_store, FakePayments()) as shop:
        await (await shop.place(ORDER)).wait_gate("packing")
        with pytest.raises(RequestError, match="charged"):
            await shop.tell("A-17", Charged(receipt="made-up"))


async def test_no_crash_charges_twice():
    async def scenario(jr2):
        run = await Shop(jr2).place(ORDER)
        await run.wait_gate()
        await Shop(jr2).tell("A-17", Cancel())

    await crash_everywhere(machine, scenario, deps=[FakePayments()])


def test_the_program_charges_once_however_often_it_is_run(tmp_path):
    said = [subprocess.check_output([sys.executable, program.__file__], cwd=tmp_path, text=True) for _ in range(2)]
    assert said == ["charged 500\n{'tracking': 'ZX9'}\n", "{'tracking': 'ZX9'}\n"]
