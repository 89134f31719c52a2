"""Taking a guard out of the Orchestrator, to show that the soak notices."""

from jr2_trio.runtime.checkpoints import Checkpoints
from jr2_trio.runtime.core import openings


def take_out(guard):
    if guard == "openings":  # An answer goes to whichever opening is there.
        openings.refuse_stale = lambda *arguments: None
    elif guard == "checkpoints":  # Nothing is captured when a Turn ends, or before a Sandbox is deleted.
        capture = Checkpoints.capture

        async def unless_ending(self, sandbox, **options):
            return None if options.get("ending") else await capture(self, sandbox, **options)

        async def only_delete(self, sandbox, *, keep=False):
            await self._sandboxes.delete(sandbox)

        Checkpoints.capture, Checkpoints.release = unless_ending, only_delete
