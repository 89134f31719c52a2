"""`jr2 run`."""

import shlex
import uuid

from jr2_trio.client import Client
from jr2_trio.wire.base import Json
from jr2_trio.wire.bodies import read_key
from jr2_trio.wire.errors import Forbidden, Jr2Error, NoAnswer
from jr2_trio.wire.runs import RunStatus, StartedRun

from .filters import Labels, labels_of
from .payloads import Input, read_input
from .progress import ProgressPrinter
from .target import ANYWHERE, Target, flags_of, open_target
from .terminal import result, say, without_data
from .unpublished import warn_of_unpublished_code
from .wording import short_id


async def run(
    workflow: str,
    /,
    *,
    input: Input = None,
    label: Labels = None,
    detach: bool = False,
    key: str | None = None,
    target: Target = ANYWHERE,
) -> int:
    """Start a run and follow it to its end.

    Progress goes to stderr, and the last status to stdout as JSON. The exit code is 0 if the run ends `done`,
    and otherwise 1. Ctrl-C only stops following; the run goes on.

    Parameters
    ----------
    workflow
        The Workflow's name.
    label
        A label to find the run by, as KEY=VALUE. It may be repeated.
    detach
        Print the run's id as JSON, and return at once.
    key
        An idempotency key. A repeat with the same key finds the same run.
    """
    payload, labels = read_input(input), labels_of(label)
    async with open_target(target) as client:
        warn_of_unpublished_code(client.url)
        started = await _start(client, workflow, payload, read_key(key) or str(uuid.uuid4()), labels)
        say(f"run {started.run_id}" + (" was already started with this key" if started.existing else ""))
        for name in started.unread or ():
            say(f"warning: {workflow} has no input {name!r}, so it was dropped")
        if detach:
            result(started)
            return 0
        try:
            last = await _follow(ProgressPrinter(client, started.run_id, flags_of(target)))
        except* KeyboardInterrupt:
            again = shlex.join(["jr2", "logs", short_id(started.run_id), "-f", *flags_of(target)])
            say(f"\nThe run goes on. Follow it again with: {again}")
            raise
    result(last.model_copy(update={"context": without_data(last.context)}), whole=True)  # a pipe may want the output
    return 0 if last.status == "done" else 1


async def _follow(printer: ProgressPrinter) -> RunStatus:
    try:
        return await printer.follow()
    except* Forbidden:
        say("This token lacks the scope read, so only the run's states are shown.")
    return await printer.poll()


async def _start(
    client: Client, workflow: str, payload: dict[str, Json], key: str, labels: dict[str, str]
) -> StartedRun:
    try:
        return await client.start(workflow, payload, key=key, labels=labels)
    except NoAnswer as error:
        raise Jr2Error(f"{error}. The run may have started; to be sure of one run, repeat with --key {key}") from None
