"""An image with a user of its own, whose home is on no volume."""

from jr2_trio import workspace

from ._bench import Order, bench

machine = workspace(bench("homely"), input=Order, repos={"app": lambda order: order.repo}, image="file:images/homely")
