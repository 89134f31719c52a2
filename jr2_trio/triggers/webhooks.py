"""Doing what a webhook's function asks, once.

Each start and send is saved under a key made of the delivery's identity and its place in the list. The delivery is
marked as taken only when all are done, so a redelivery finishes one that was cut short and repeats no part of it.
A send that no Gate takes is done once it is kept. It is not done while a run that it is meant for waits to be
restored. Copies of one delivery that come at once take turns, so all but the first are redeliveries.
"""

import logging
from contextlib import suppress
from weakref import WeakValueDictionary

import trio
from pydantic_core import from_json

from jr2_trio.authoring.config import Webhook
from jr2_trio.authoring.config.deliveries import Delivery, Send, Start
from jr2_trio.records import StoredRun
from jr2_trio.runtime.orchestrator import Orchestrator
from jr2_trio.wire import limits
from jr2_trio.wire.callers import Identity
from jr2_trio.wire.errors import BadRequest, Conflict, NotFound, RequestError, TooLarge, Unavailable, Unprocessable
from jr2_trio.wire.webhooks import Delivered

log = logging.getLogger("jr2.webhooks")

_KIND = "delivery"
_SAME_BODY = (
    "an earlier delivery had the same body, and GitHub signs nothing else, so this one cannot be told from a replay. "
    "To have it done again, make the body differ, as with a workflow input that takes a new value each time."
)
_turns = WeakValueDictionary[tuple[Orchestrator, str], trio.Lock]()


async def take(
    orchestrator: Orchestrator, webhook: Webhook, identity: str, delivery: Delivery, label: str
) -> Delivered:
    """`identity` is made of what was signed. `label` is the sender's own id for the delivery, which may not be."""
    key = f"{webhook.name}:{identity}"
    async with _turns.setdefault((orchestrator, key), trio.Lock()):
        return await _take(orchestrator, webhook, key, delivery, label)


async def _take(orchestrator: Orchestrator, webhook: Webhook, key: str, delivery: Delivery, label: str) -> Delivered:
    if orchestrator.is_stopping:
        raise Unavailable("the Orchestrator is stopping. Deliver this again once it is back.")
    if (earlier := await orchestrator.mark(_KIND, key)) is not None:
        if earlier.get("label", label) != label:
            log.warning("webhook %s: delivery %r did nothing, since %s", webhook.name, label, _SAME_BODY)
            raise Conflict(f"nothing was done, since {_SAME_BODY}")
        return Delivered(
            started=earlier["started"], answered=earlier["answered"], kept=earlier.get("kept"), repeated=True
        )
    started, answered, problems = [], [], []
    missed: dict[str, str] = {}
    kept, caller = 0, Identity(via="hook", name=webhook.name)
    for place, act in enumerate(await _acts(webhook, delivery)):
        own_key = f"webhook:{key}:{place}"
        try:
            if isinstance(act, Start):
                run = await orchestrator.start_once(act.workflow, act.input, own_key, caller=caller, labels=act.labels)
                started.append(run.run_id)
            else:
                stalled = await orchestrator.stalled()  # first, so that one which is restored meanwhile is not missed
                waiting = {stored.row.id: reason for stored, reason in stalled if _is_meant_for(stored, act)}
                missed |= waiting
                routed = await orchestrator.events.send(
                    act.meta, act.event, own_key, workflow=act.workflow, may_keep=not waiting, caller=caller
                )
                answered += routed.answered
                kept += routed.is_kept
        except (BadRequest, NotFound, Conflict, Unprocessable, TooLarge) as error:
            problems.append(str(error))
    if problems:
        log.error("webhook %s: %s", webhook.name, "; ".join(problems))
        raise Unprocessable("some of what the webhook's function asked for was refused", report=problems)
    if missed:
        for run_id, reason in missed.items():
            log.warning("webhook %s: run %s takes no event, since %s", webhook.name, run_id, reason)
        raise Unavailable(f"run {next(iter(missed))} is not restored yet. Deliver this again once it is, or cancel it.")
    delivered = Delivered(started=started, answered=list(dict.fromkeys(answered)), kept=kept or None)
    if kept:
        log.info("webhook %s: no Gate took %s of a delivery's events, so they are kept", webhook.name, kept)
    if delivery.acts:  # most deliveries are of no interest, and leave no row
        expires = orchestrator.clock.now() + limits.WEBHOOK_MEMORY_DAYS * 86400
        await orchestrator.set_mark(_KIND, key, delivered.model_dump() | {"label": label}, expires=expires)
    return delivered


async def _acts(webhook: Webhook, delivery: Delivery) -> list[Start | Send]:
    """The function runs in a thread, so that one which blocks holds up no run."""
    try:
        with trio.fail_after(limits.WEBHOOK_SECONDS):
            # With a limiter of its own, a thread that never ends takes no place from the @effects' threads.
            await trio.to_thread.run_sync(
                webhook.handle, delivery, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
            )
    except trio.TooSlowError:
        log.error("webhook %s: its function ran for over %s s", webhook.name, limits.WEBHOOK_SECONDS)
    except (Exception, SystemExit):
        log.exception("webhook %s: its function raised", webhook.name)
    else:
        return delivery.acts
    raise RequestError("the webhook's function failed, so nothing was done; see the Orchestrator's log")


def _is_meant_for(stored: StoredRun, send: Send) -> bool:
    """Whether a run that has no code loaded was saved at a Gate with those items."""
    if stored.row.status != "active" or send.workflow not in (None, stored.row.workflow):
        return False
    with suppress(ValueError, TypeError, AttributeError):  # a corrupt run is never restored
        for place, _ in stored.machines.values():
            for _, _, _, _, input, *_ in from_json(place).get("invocations", ()):
                meta = input.get("meta") if isinstance(input, dict) else None
                if isinstance(meta, dict) and send.meta.items() <= meta.items():
                    return True
    return False
