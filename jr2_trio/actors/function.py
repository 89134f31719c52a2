"""The actor of an `@effect`. Beyond the intent, it writes a row only when a call is to be made later."""

import logging
import math
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import trio
from pydantic import JsonValue, ValidationError

from jr2_harness.protocol.scrub import Scrubber
from jr2_trio.authoring.config import Config
from jr2_trio.authoring.config.section import located
from jr2_trio.authoring.effects.function import CURRENT, CurrentEffect, Function, Misuse
from jr2_trio.authoring.machines.look import Looking
from jr2_trio.outcomes import Raised, TimedOut, Unknown
from jr2_trio.wire.bodies import explain
from jr2_trio.wire.errors import Jr2Error, LoadError

from .frames import show
from .host import Defect, Host

log = logging.getLogger("jr2.effects")

THREADS = 64
"""How many plain functions run at once. They do not share Trio's own limit, which DNS look-ups need."""
_LONGEST_MESSAGE = 4096
_threads: trio.lowlevel.RunVar[trio.CapacityLimiter] = trio.lowlevel.RunVar("jr2_effect_threads")


async def run(host: Host, slot: Function[Any]) -> JsonValue:
    if host.resumed and not slot.idempotent and not host.row.get("uncalled"):
        return Unknown(reason="the Orchestrator stopped while it was being called").wire()
    with host.uninterrupted():
        return await _call(host, slot)


async def _call(host: Host, slot: Function[Any]) -> JsonValue:
    secrets = await _secrets(host, slot) if slot.needs.secrets else {}
    # A thread that was abandoned at its timeout keeps this until it ends, so no retry overlaps it.
    one_thread = None if slot.is_async else trio.CapacityLimiter(1)
    show(host, slot.name, "started", slot.name)
    if isinstance(slot, Looking):
        return await _look(host, slot, one_thread, secrets)
    attempt, due = host.row.get("attempt", 1), host.row.get("due")
    while True:
        if due is not None:
            host.pause(f"the pause before attempt {attempt} of {slot.name}")
            await trio.sleep(max(0, due - host.services.now()))
            await host.go_on()
        current = _current(host, attempt, secrets)
        outcome, error = await _attempt(host, slot, current, one_thread, secrets)
        retry = slot.retry
        if retry is None or attempt >= retry.attempts or outcome["outcome"] == "returned":
            return outcome
        if error is not None and not isinstance(error, retry.on):
            return outcome
        attempt, due = attempt + 1, host.services.now() + retry.pause_after(attempt, error)
        await host.record({"attempt": attempt, "due": due})


async def _look(
    host: Host, slot: Looking, one_thread: trio.CapacityLimiter | None, secrets: Mapping[str, str]
) -> JsonValue:
    """Call it until it finds an event. The calls that find none leave nothing in the run's history or feed."""
    while True:
        outcome, _ = await _attempt(host, slot, _current(host, 1, secrets), one_thread, secrets)
        if slot.found(outcome):
            return outcome
        pause = slot.pause_after(outcome)
        last = "found nothing" if outcome["outcome"] == "returned" else f"gave {outcome.get('message', 'no answer')}"
        host.pause(f"the next look of {slot.name}; the last {last}")
        await trio.sleep(pause)
        await host.go_on()


def _current(host: Host, attempt: int, secrets: Mapping[str, str]) -> CurrentEffect:
    bundle = host.services.config().ca_bundle
    ca_bundle = located(bundle, Path()) if bundle else None
    return CurrentEffect(host.key, host.run_id, attempt, host.services.deps, secrets, ca_bundle)


async def _attempt(
    host: Host,
    slot: Function[Any],
    current: CurrentEffect,
    one_thread: trio.CapacityLimiter | None,
    secrets: Mapping[str, str],
) -> tuple[dict[str, JsonValue], Exception | None]:
    try:
        arguments = slot.arguments(host.input)
    except ValidationError as error:
        raise Defect(f"{slot.name}: the saved input no longer fits its parameter: {explain(error)}") from None
    host.waits_on(f"the function {slot.name}")
    token = CURRENT.set(current)
    try:
        if one_thread is not None:
            finished, value = await _in_thread(host, slot, arguments, one_thread)
        elif slot.timeout is None:
            finished, value = True, await slot.function(*arguments)
        else:
            finished, value = False, None
            with trio.move_on_after(slot.timeout):
                finished, value = True, await slot.function(*arguments)
    except Misuse as error:
        raise Defect(f"{slot.name}: {error}") from None
    except Exception as error:
        return _raised(host, slot, error, Scrubber(secrets))
    except BaseException as error:
        # Only Trio's own cancellation and Ctrl-C may pass. Any other, such as asyncio's, would end every run.
        passes = (trio.Cancelled, SystemExit, KeyboardInterrupt) if slot.is_async else (trio.Cancelled, SystemExit)
        _, stray = BaseExceptionGroup("", [error]).split((Exception, *passes))
        if stray is None:
            raise
        raise Defect(f"{slot.name} raised {type(_first(stray)).__name__}, which is not an Exception") from None
    finally:
        CURRENT.reset(token)
    if not finished:
        return TimedOut().wire(), None
    try:
        saved = slot.encode_result(value)
    except ValueError as error:
        cause = explain(error) if isinstance(error, ValidationError) else str(error)
        raise Defect(f"{slot.name} ran, but its result does not fit its annotation as JSON: {cause}") from None
    return {"outcome": "returned", "value": Scrubber(secrets).json(saved) if secrets else saved}, None


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def _in_thread(
    host: Host, slot: Function[Any], arguments: tuple[object, ...], one_thread: trio.CapacityLimiter
) -> tuple[bool, object]:
    try:
        threads = _threads.get()
    except LookupError:
        _threads.set(threads := trio.CapacityLimiter(THREADS))
    if is_queued := not threads.available_tokens:
        host.pause(f"a thread for {slot.name}")
    async with threads:
        if is_queued:
            await host.go_on()
        with trio.move_on_after(math.inf if slot.timeout is None else slot.timeout):
            return True, await trio.to_thread.run_sync(
                slot.function, *arguments, abandon_on_cancel=True, limiter=one_thread, thread_name=slot.name
            )
    return False, None


def _raised(
    host: Host, slot: Function[Any], error: Exception, scrubber: Scrubber
) -> tuple[dict[str, JsonValue], Exception]:
    whole = error
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:  # from a nursery of its own
        error = error.exceptions[0]
    message = scrubber.text(_causes(error))[:_LONGEST_MESSAGE].encode(errors="replace").decode()
    if isinstance(error, Jr2Error):  # raised on purpose, with the cause and the fix
        log.warning("run %s: the Effect %s raised %s: %s", host.run_id, slot.name, type(error).__name__, message)
    else:
        trace = scrubber.text("".join(traceback.format_exception(whole)))
        log.warning("run %s: the Effect %s raised:\n%s", host.run_id, slot.name, trace.rstrip())
    return Raised(error=type(error).__name__, message=message).wire(), error


def _causes(error: Exception) -> str:
    """A group's own text only counts what is in it."""
    if not isinstance(error, ExceptionGroup):
        return str(error)
    return "; ".join(f"{type(each).__name__}: {_causes(each)}" for each in error.exceptions)


async def _secrets(host: Host, slot: Function[Any]) -> dict[str, str]:
    """A missing value is a defect. The row then says that no call was made, so that a resume can make it."""
    config = host.services.config()
    try:
        values = {name: _value(config, name) for name in slot.needs.secrets}
    except LoadError as error:
        await host.record({**host.row, "uncalled": True})
        raise Defect(f"{slot.name}: {error}") from None
    if host.row.get("uncalled"):
        await host.record({**host.row, "uncalled": False})
    return values


def _value(config: Config, name: str) -> str:
    entry = config.secret(name)
    if entry is None:
        raise LoadError(f'the Config lists no secret {name}. Add Secret(name="{name}") to its secrets.')
    return entry.read()
