"""`jr2 serve --reload`: publishing each saved change."""

from pathlib import Path
from typing import NoReturn

import trio

from jr2_trio.assembly.staging import stage
from jr2_trio.assembly.watching import Watcher
from jr2_trio.publishing.publisher import Publisher
from jr2_trio.wire.errors import LoadError, StoreError

from .publish import report
from .terminal import say


async def publish_changes(root: Path, publisher: Publisher) -> NoReturn:
    """A change that is refused leaves the current Assembly serving."""
    watcher, was_refused = Watcher(root), False
    while True:
        await watcher.wait_changed()
        try:
            published = await publisher.publish(await trio.to_thread.run_sync(stage, root))
        except (LoadError, StoreError) as error:
            was_refused = True
            for problem in error.problems if isinstance(error, LoadError) else [str(error)]:
                say(f"refusing: {problem}")
            say("the current Assembly goes on serving")
            continue
        if not published.unchanged and publisher.assembly is not None:
            for warning in publisher.assembly.checked.warnings:
                say(f"warning: {warning}")
        if was_refused or not published.unchanged:
            report(published)
        was_refused = False
