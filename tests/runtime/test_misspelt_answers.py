"""An answer cannot be taken back, so a slip in an optional field's name must not lose its value."""

import pytest
from pydantic import BaseModel, Field

from jr2_trio import BadRequest, Event, Machine, open_orchestrator


class Invoice(BaseModel):
    total: int = 1


class Approve(Event):
    total: int = 1
    paid_by: str = Field(default="", alias="paidBy")
    paid_on: str = ""


machine = Machine("invoice", context=Invoice)
review = machine.state("review")
review.gate()
review.on(Approve, to=machine.final("filed", output=lambda invoice: invoice.total)).keep(lambda invoice: invoice.total)


@pytest.mark.parametrize("slip", ["totl", "Total", "totals"])
async def test_a_misspelt_field_is_refused_and_other_unknown_ones_are_dropped(tmp_path, slip):
    async with open_orchestrator({"invoice": machine}, store=tmp_path / "runs.db") as jr2:
        run = await jr2.start("invoice")
        gate = await run.wait_gate()
        with pytest.raises(BadRequest, match=f"no field '{slip}'. Did you mean 'total'"):
            await run.send(gate, {"type": "approve", slip: 30})
        await run.send(gate, {"type": "approve", "total": 30, "paidBy": "card", "channel": "mail"})
        assert (await run.wait()).output == 30
