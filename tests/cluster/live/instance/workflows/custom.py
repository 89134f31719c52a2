"""An image of the user's own, a User Container, a held secret, and a Repo that is bound and reached over ssh."""

import os

from jr2_trio import workspace

from ._bench import bench

machine = workspace(
    bench("custom"),
    repos={"app": os.environ["SSH_REPO"]},
    image="file:images/bare",
    user="file:images/visitor",
    secrets=["API_TOKEN"],
)
