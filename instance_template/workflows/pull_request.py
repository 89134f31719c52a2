"""An Agent resolves an issue, you approve each push, and it follows the pull request until that is merged or closed.

jr2 run pull-request --input '{"issue": "https://github.com/you/app/issues/1"}'
"""

from jr2_trio.machines.pull_request import GitHub, pull_request

machine = pull_request(
    forge=GitHub(),
    model="anthropic/claude-sonnet-5-5",
    # Say how your project is set up and checked. List its package index in the Config's egress.
    # setup=["npm ci"],
    # check="npm test",
)
