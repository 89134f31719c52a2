"""Drawing in a process of its own.

Graphviz holds the GIL, cannot be cancelled, and takes minutes over a tangled graph, which an Agent's Chart may be.
"""

import sys

import trio

from jr2_trio.wire.errors import Conflict

from .figure import Picture

LAYOUT_SECONDS = 30
_INSTEAD = "`jr2 draw --format mermaid` needs no layout."


async def draw_svg(picture: Picture) -> str:
    with trio.move_on_after(LAYOUT_SECONDS):
        done = await trio.run_process(
            [sys.executable, "-P", "-m", __package__],
            stdin=picture.model_dump_json().encode(),
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            deliver_cancel=_kill,
        )
        if done.returncode == 0:
            return done.stdout.decode()
        *_, cause = [f"exit status {done.returncode}", *done.stderr.decode(errors="replace").strip().splitlines()]
        raise Conflict(f"Graphviz could not lay out this Machine ({cause:.200}). {_INSTEAD}")
    raise Conflict(f"this Machine was not laid out within the limit of {LAYOUT_SECONDS} seconds. {_INSTEAD}")


async def _kill(process: trio.Process) -> None:
    process.kill()
