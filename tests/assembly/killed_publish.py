"""Publishes an Instance into copies of a state folder, with a SIGKILL before each file operation in turn.

python -m tests.assembly.killed_publish STATE INSTANCE OUT
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import trio

from jr2_trio.assembly.staging import stage

from .instances import serving

OPERATIONS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.chmod", "os.symlink"}


async def publish(state, tree, fatal):
    count = itertools.count()

    def die_on_cue(event, arguments):
        # A tree is deleted by names relative to an open folder.
        is_ours = event in OPERATIONS and (str(state) in str(arguments[0]) or event in ("os.remove", "os.rmdir"))
        if is_ours and next(count) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    async with serving(state) as (_, publisher):
        sys.addaudithook(die_on_cue)
        await publisher.publish(tree)
        os._exit(0)


def main(state, instance, out):
    tree = stage(instance)
    for fatal in itertools.count():
        copy = shutil.copytree(state, out / str(fatal))
        if (child := os.fork()) == 0:
            trio.run(publish, copy, tree, fatal)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(code)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
