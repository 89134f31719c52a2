from pydantic import BaseModel

from jr2_trio import Machine


class Number(BaseModel):
    value: int


machine = Machine("double", context=Number, input=Number)
machine.final("done", output=lambda number: number.value * 2)
