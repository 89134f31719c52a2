"""An Ask with a tool that gives a document, under a budget."""

from pydantic import BaseModel, Field

from jr2_trio import Ask, Attachment, Machine, effect


class Invoice(BaseModel):
    type: str
    total: int = Field(gt=0)


class Mail(BaseModel):
    scan: Attachment
    invoice: Invoice | None = None


class Order(BaseModel):
    number: int
    pdf: Attachment


@effect(idempotent=True)
async def fetch_order(number: int) -> Order:
    """Fetch the order that an invoice names."""
    return Order(number=number, pdf=Attachment.of(b"%PDF-order", name="order.pdf"))


extract = Ask(
    "extract", model="anthropic/claude-haiku-4-5", instructions="Read the invoice.", output=Invoice, tools=[fetch_order]
)

machine = Machine("invoices", context=Mail, input=Mail, budget_usd=1)
read = machine.final("read", output=lambda mail: mail.invoice)
reading = machine.state("reading", initial=True)
reading.invoke(extract, input=lambda mail: ["Is it due?", mail.scan]).on_ok(to=read).keep(lambda mail: mail.invoice)
