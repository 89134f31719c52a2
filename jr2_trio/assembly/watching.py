"""Noticing that an Instance's files were saved."""

from pathlib import Path
from stat import S_ISDIR

import trio

from jr2_trio.wire.errors import LoadError

from .staging import own_files

_POLL_SECONDS = 0.25


class Watcher:
    """It polls, since that works on every file system, network mounts and container volumes too."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._seen: object = None

    async def wait_changed(self) -> None:
        """Return once the files differ from the last return and have stopped changing; at first, at once."""
        previous = self._seen
        while True:
            await trio.sleep(_POLL_SECONDS)
            now = await trio.to_thread.run_sync(self._look)
            if now == previous != self._seen:
                self._seen = now
                return
            previous = now

    def _look(self) -> object:
        try:
            return {
                path: None if S_ISDIR(status.st_mode) else (status.st_ctime_ns, status.st_size)
                for path, status in own_files(self._root)
            }
        except (OSError, LoadError) as error:  # staging meets it again, and reports it
            return str(error)
