"""Ends at once, with its input as its output. That input has a field of each kind."""

from enum import IntEnum

from pydantic import BaseModel, Field

from jr2_trio import Machine


class Size(IntEnum):
    SMALL = 1
    LARGE = 2


class Order(BaseModel):
    item: str = Field(min_length=3)
    count: int = 1
    size: Size = Size.SMALL
    gift: bool | None = None
    note: str = "none"
    tags: list[str] = []


machine = Machine("order", context=Order, input=Order)
machine.state("taking").always(to=machine.final("done", output=lambda order: order))
