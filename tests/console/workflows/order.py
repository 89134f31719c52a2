"""Ends at once, with its input as its output. That input has a field of each kind."""

from datetime import date, datetime
from decimal import Decimal
from enum import IntEnum
from typing import Any

from pydantic import BaseModel, Field

from jr2_trio import Machine


class Size(IntEnum):
    SMALL = 1
    LARGE = 2


class Address(BaseModel):
    street: str
    floor: int = Field(default=0, ge=0)


class Line(BaseModel):
    price: Decimal


class Order(BaseModel):
    item: str = Field(min_length=3, description="What is ordered.")
    count: int = 1
    size: Size = Size.SMALL
    gift: bool | None = None
    note: str = "none"
    coupon: str | None = "welcome"
    code: int | str = 0
    due: date | None = None
    paid: datetime | None = None
    address: Address | None = None
    lines: list[Line] = []
    stock: dict[str, int] = {}
    extra: Any = None


machine = Machine("order", context=Order, input=Order)
machine.state("taking").always(to=machine.final("done", output=lambda order: order))
