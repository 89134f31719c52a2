"""jr2 inside a Trio service, with no Agent and no server: `python shop.py`.

An order is charged, waits days for the warehouse, and is refunded if it is cancelled or never shipped. The provider
takes an idempotency key for a refund, so `refund` can be tried again. It takes none for a charge, so `charge` runs at
most once. The order's id is the start's key, so a client that retries makes no second order, and nor does running this
twice.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio
from pydantic import BaseModel, PositiveInt

from jr2_trio import Event, Jr2, Machine, Retry, Run, current_effect, effect, open_orchestrator


class Payments:
    """Stands for your payment provider's client. Effects find it by its class, so tests can pass another."""

    async def charge(self, cents: int) -> str:
        print("charged", cents)
        return f"receipt-for-{cents}"

    async def refund(self, receipt: str, *, key: str) -> None:
        print("refunded", receipt, "with the key", key)


class Order(BaseModel):
    id: str
    cents: PositiveInt


class Progress(Order):
    receipt: str = ""
    tracking: str = ""


class Shipped(Event):
    """The parcel has left the warehouse."""

    tracking: str


class Cancel(Event):
    """Call the order off."""


class Charged(Event):
    """The provider's records show the charge."""

    receipt: str


@effect(timeout="30s")
async def charge(cents: int) -> str:
    return await current_effect().dep(Payments).charge(cents)


@effect(timeout="30s", idempotent=True, retry=Retry(attempts=10, on=OSError))
async def refund(receipt: str) -> None:
    await current_effect().dep(Payments).refund(receipt, key=current_effect().id)


machine = Machine("order", context=Progress, input=Order)

charging = machine.state("charging")
checking = machine.state("checking")
packing = machine.state("packing")
refunding = machine.state("refunding")
shipped = machine.final("shipped", output=lambda order: {"tracking": order.tracking})
cancelled = machine.final("cancelled")

charged = charging.invoke(charge, input=lambda order: order.cents)
charged.on_ok(to=packing).keep(lambda order: order.receipt)
charged.on_outcome(to=checking)

checking.gate(meta=lambda order: {"order": order.id, "desk": "billing"})
checking.on(Charged, to=packing).keep(lambda order: order.receipt)
checking.on(Cancel, to=cancelled)

packing.gate(meta=lambda order: {"order": order.id, "desk": "warehouse"})
packing.on(Shipped, to=shipped).keep(lambda order: order.tracking)
packing.on(Cancel, to=refunding)
packing.after("14d", to=refunding)

refunded = refunding.invoke(refund, input=lambda order: order.receipt)
refunded.on_ok(to=cancelled)
refunded.on_outcome(to=machine.failure("owed", reason=lambda order: f"{order.receipt} is still to be refunded"))


@dataclass
class Shop:
    jr2: Jr2

    async def place(self, order: Order) -> Run:
        return await self.jr2.start("order", order, key=order.id)

    async def tell(self, order_id: str, event: Event) -> None:
        gates = await self.jr2.gates(meta={"order": order_id})
        if not gates:
            raise LookupError(f"order {order_id} is not waiting for anything")
        await self.jr2.run(gates[0].run_id).send(gates[0], event)


@asynccontextmanager
async def open_shop(store: Path, payments: Payments) -> AsyncIterator[Shop]:
    async with open_orchestrator({"order": machine}, store=store, deps=[payments]) as jr2:
        yield Shop(jr2)


async def main() -> None:
    async with open_shop(Path("shop.db"), Payments()) as shop:
        run = await shop.place(Order(id="A-17", cents=500))
        if (await run.status()).status == "active":
            await run.send(await run.wait_gate("packing"), Shipped(tracking="ZX9"))
        print((await run.wait()).output)


if __name__ == "__main__":
    trio.run(main)
