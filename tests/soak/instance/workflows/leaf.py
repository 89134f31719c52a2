"""What a dispatch starts. Its name is the dispatch's label."""

from jr2_trio import Machine

from ._tally import Order

machine = Machine("leaf", context=Order, input=Order)
machine.state("pausing").after(0.05, to=machine.final("done", output=lambda order: order))
