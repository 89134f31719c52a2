import os

from jr2_trio import workspace

from ._bench import Order, bench

machine = workspace(
    bench("stock"), input=Order, repos={"app": lambda order: order.repo}, egress=[os.environ["INDEX_HOST"]]
)
