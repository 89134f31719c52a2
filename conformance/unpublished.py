"""The `jr2` command, with a `serve` that starts as a pod's does: on what was last published, if anything was."""

import sys

from jr2_trio.cli import service
from jr2_trio.cli.main import main
from jr2_trio.publishing.publisher import open_published

if __name__ == "__main__":
    service.open_published = lambda state, sandboxes, instance: open_published(state, sandboxes)
    sys.exit(main(sys.argv[1:]))
