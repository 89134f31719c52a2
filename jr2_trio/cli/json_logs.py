"""`jr2 serve --log-format json`: one JSON object on each line of stderr."""

import io
import json
import logging
import re
import sys
from datetime import UTC, datetime

import trio

from jr2_trio.authoring.effects.function import CURRENT

_RUN_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LEVELS = {"warning": logging.WARNING, "error": logging.ERROR, "refusing": logging.ERROR}


def log_as_json() -> None:
    stream, sys.stderr = sys.stderr, _PrintedLines()
    handler = logging.StreamHandler(stream)
    handler.setFormatter(_JsonFormatter())
    logging.getLogger().addHandler(handler)
    logging.raiseExceptions = False  # or a record that cannot be written would be printed, and so logged again
    # Libraries stay at warnings: httpx would log each URL that an Effect calls, with any key in it.
    logging.getLogger("jr2").setLevel(logging.INFO)
    logging.getLogger("jr2.activity").setLevel(logging.DEBUG)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if run_id := _run_of(record):
            fields["runId"] = run_id
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


def _run_of(record: logging.LogRecord) -> str | None:
    """Found only when something is logged, so that runs carry nothing for it. A run's task is named by its id."""
    names = [getattr(record, "run", None), getattr(CURRENT.get(None), "run_id", None)]
    task = trio.lowlevel.current_task() if trio.lowlevel.in_trio_task() else None
    while task is not None:
        names.append(task.name)
        task = task.parent_nursery.parent_task if task.parent_nursery else None
    if record.name.startswith("jr2") and isinstance(record.args, tuple):
        names += record.args[:1]
    return next((name for name in names if isinstance(name, str) and _RUN_ID.fullmatch(name)), None)


class _PrintedLines(io.TextIOBase):
    """Stands in for stderr, so that what jr2 or a user's code prints there is a record too."""

    def __init__(self) -> None:
        self._begun = ""

    def fileno(self) -> int:
        return 2

    def write(self, text: str) -> int:
        *lines, self._begun = (self._begun + text).split("\n")
        for line in filter(None, lines):
            logging.getLogger("jr2.stderr").log(_LEVELS.get(line.partition(":")[0], logging.INFO), "%s", line)
        return len(text)
