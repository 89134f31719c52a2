"""`jr2 send`."""

import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress

from jr2_trio.client import Client
from jr2_trio.wire.bodies import read_key
from jr2_trio.wire.errors import BadRequest, Conflict, Jr2Error, NoAnswer, NotFound
from jr2_trio.wire.work import DiffChoice

from .payloads import Input, read_input
from .target import ANYWHERE, Target, flags_of, full_run_id, open_target
from .terminal import UsageError, one_line, safe, say
from .wording import brief, ending_of, gate_lines, place_of, short_id, unpublished_lines
from .work import diff_lines, read_diffs


async def send(
    run: str,
    /,
    *,
    event: str,
    gate: str | None = None,
    opening: int | None = None,
    input: Input = None,
    keep: bool = False,
    key: str | None = None,
    target: Target = ANYWHERE,
) -> None:
    """Answer a Gate, or cancel a run.

    It returns once the step is saved, with the exit code 1 if that step ended the run `error`. `jr2 status RUN`
    prints the line that answers each open Gate.

    Parameters
    ----------
    run
        The run's id, or at least its first 4 characters.
    event
        The event's name. With no --gate, only CANCEL, which ends the run.
    gate
        The open Gate to send it to.
    opening
        The Gate's opening that this answers; if that one is over, nothing is sent. Without it the event goes to
        whichever is open, and a terminal is first asked if the Gate has been open before.
    keep
        With CANCEL, keep the run's Workspaces for a while.
    key
        An idempotency key. A repeat with the same key does nothing.
    """
    cancels = gate is None and event == "CANCEL"
    payload = read_input(input)
    if keep and not cancels:
        raise UsageError("--keep goes only with --event CANCEL")
    if opening is not None and (gate is None or opening < 1):
        raise UsageError("--opening is a number that `jr2 status RUN` prints, and goes with --gate")
    if cancels and payload:
        raise UsageError("CANCEL takes no --input")
    if payload.get("type", event) != event:
        raise UsageError("--input has a field `type`, which is the event's name; give that with --event alone")
    key = read_key(key) or str(uuid.uuid4())
    async with open_target(target) as client:
        run_id = await full_run_id(client, run)
        if cancels:
            await _cancel(client, run_id, flags_of(target), keep=keep)
            return
        if gate is None:
            raise UsageError(f"{event} needs --gate.{await _open_gates(client, run_id, flags_of(target))}")
        if opening is None and sys.stdin.isatty() and sys.stderr.isatty():
            opening = await _confirmed_opening(client, run_id, gate, event)
        try:
            await client.send(run_id, gate, {**payload, "type": event}, key=key, opening=opening)
        except (BadRequest, Conflict, NotFound) as refusal:
            raise Jr2Error(f"{refusal}{await _open_gates(client, run_id, flags_of(target))}") from None
        except NoAnswer as error:
            same = f"--key {key}" + (f" --opening {opening}" if opening else "")
            raise Jr2Error(f"{error}. The event may have been taken; it is safe to repeat with {same}") from None
        after = await client.status(run_id)
    if after.status == "active":
        say(f"sent {event}; run {short_id(run_id)} is in {place_of(after)}")
        return
    ended = f"sent {event}; run {short_id(run_id)} " + "\n".join(ending_of(after, flags_of(target)))
    if after.status == "error":
        raise Jr2Error(ended)
    say(ended)


async def _confirmed_opening(client: Client, run_id: str, name: str, event: str) -> int | None:
    """If the Gate has reopened, show it and ask. Returns the opening that was shown."""
    gate = next((each for each in (await client.status(run_id)).gates if each.gate == name), None)
    if gate is None or gate.previous is None:
        return None
    say(f"The Gate {one_line(name)} has opened again since opening {gate.previous.opening}, and now shows:")
    for field, value in (gate.meta or {}).items():
        say(f"  {one_line(field)}: {brief(value, 400)}")
    opening = gate.opening
    if gate.previous.commits is not None:
        with suppress(NotFound, Conflict):
            for diff in await read_diffs(client, run_id, DiffChoice()):
                if name in diff.openings:
                    say("\n".join(diff_lines(diff, with_patches=False)))
                    opening = diff.openings[name]
    print(f"Send {safe(event)} to opening {opening}? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Jr2Error("nothing was sent")
    return opening


async def _cancel(client: Client, run_id: str, flags: Sequence[str], *, keep: bool) -> None:
    # The route answers 200 whatever it finds, so what happened is read from the run.
    before = await client.status(run_id)
    await client.cancel(run_id, keep=keep)
    after = await client.status(run_id)
    if after.status == "cancelled" != before.status:
        say(
            "\n".join([f"cancelled run {short_id(run_id)}", *unpublished_lines(run_id, after.unpublished or (), flags)])
        )
    else:
        say(f"run {short_id(run_id)} had already ended `{after.status}`; nothing changed")


async def _open_gates(client: Client, run_id: str, flags: Sequence[str]) -> str:
    run = await client.status(run_id)
    lines = [line for gate in run.gates for line in gate_lines(run_id, gate, flags)]
    without = f"The run is in {place_of(run)}, with no Gate open." if run.status == "active" and not run.reason else ""
    return "".join(f"\n{line}" for line in lines or [without] if line)
