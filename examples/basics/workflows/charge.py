"""An Effect that must not happen twice. If the bank's answer is lost, jr2 does not call again: it asks a person."""

import httpx
from pydantic import BaseModel, PositiveInt

from jr2_trio import Event, Machine, effect


class Bill(BaseModel):
    url: str
    cents: PositiveInt


class Account(Bill):
    receipt: str = ""


class MarkPaid(Event):
    """The bank has the money."""


class TryAgain(Event):
    """The bank never got the request."""


@effect(timeout="30s")
async def charge(bill: Bill) -> str:
    async with httpx.AsyncClient(timeout=30) as bank:
        return (await bank.post(bill.url, json={"cents": bill.cents})).raise_for_status().text


machine = Machine("charge", context=Account, input=Bill)
charging, unsure = machine.state("charging"), machine.state("unsure")
paid = machine.final("paid", output=lambda account: {"receipt": account.receipt})

charged = charging.invoke(charge, input=lambda account: Bill(url=account.url, cents=account.cents))
charged.on_ok(to=paid).keep(lambda account: account.receipt)
charged.on_outcome(to=unsure)  # it raised, timed out, or was cut by a crash

unsure.gate(meta=lambda account: {"cents": account.cents})
unsure.on(TryAgain, to=charging)
unsure.on(MarkPaid, to=paid)
