"""Routes for a team: Callers and their tokens, the audit, usage, and cancelling many runs."""

import math
from typing import Annotated

import pydantic

from jr2_trio.wire import limits
from jr2_trio.wire.base import Instant, instant
from jr2_trio.wire.bodies import read_model
from jr2_trio.wire.callers import Act, AuditEntry, AuditFilter, CallerListing, MintedToken, WhoAmI
from jr2_trio.wire.errors import Conflict, Forbidden, NotFound, Unavailable
from jr2_trio.wire.fleet import CancelledMany, CancelMany, UsageFilter, UsageTotal

from .calls import Call
from .routes import Band, Field, Routes

routes = Routes(Band.INSTANCE)


@routes.add("GET /whoami", band=Band.CALLER, answers={200: WhoAmI})
async def who_am_i(call: Call) -> WhoAmI:
    """The Caller that this token is, and its scopes."""
    expires = call.grant.expires
    return WhoAmI.of(call.caller, call.grant.may, instant(min(expires, 2**35)) if expires < math.inf else None)


@routes.add("GET /callers", answers={200: list[CallerListing]})
async def list_callers(call: Call) -> list[CallerListing]:
    """The Callers that the Config has, and those that still have a token."""
    return call.orchestrator.keyring.listings()


@routes.add("POST /callers/{name}/token", answers={201: MintedToken}, refusals=[NotFound, Conflict, Unavailable])
async def mint_token(call: Call, name: str) -> tuple[int, MintedToken]:
    """Make a Caller's token. 409 means that it has one."""
    call.refuse_if_temporary()
    return 201, MintedToken(token=await call.orchestrator.mint_token(name, rotate=False))


@routes.add("PUT /callers/{name}/token", answers={200: MintedToken}, refusals=[Forbidden, NotFound, Unavailable])
async def rotate_token(call: Call, name: str) -> MintedToken:
    """Replace a Caller's token. The old one stops at once, and its feeds close."""
    call.refuse_if_temporary()
    return MintedToken(token=await call.orchestrator.mint_token(name, rotate=True))


@routes.add("DELETE /callers/{name}/token", answers={204: None}, refusals=[NotFound, Unavailable])
async def revoke_token(call: Call, name: str) -> tuple[int, None]:
    """End a Caller's token at once, and close its feeds."""
    await call.orchestrator.revoke_token(name)
    return 204, None


@routes.add(
    "GET /audit",
    band=Band.READ,
    query=[
        Field("run", "Only those of the runs whose ids start with this."),
        Field("workflow", "Only those of this Workflow."),
        Field("caller", "Only what this Caller did, such as `token/ci`."),
        Field("action", "Only this kind.", Act),
        Field("since", "Only those at or after this time.", Instant),
        Field("after", "The `number` of the last entry read.", Annotated[int, pydantic.Field(ge=0)]),
        Field(
            "limit",
            f"At most this many; by default, {limits.AUDIT_PER_PAGE}.",
            Annotated[int, pydantic.Field(ge=1, le=limits.AUDIT_PER_PAGE)],
        ),
    ],
    answers={200: list[AuditEntry]},
)
async def read_audit(call: Call) -> list[AuditEntry]:
    """Who did what, oldest first. Entries outlast their runs. Those of no Workflow need `read` for all."""
    return await call.orchestrator.audit(read_model(AuditFilter, call.query(), "the query"), within=call.within)


@routes.add(
    "GET /usage",
    band=Band.READ,
    query=[
        Field("by", "Any of `workflow`, `model`, `caller` and `day`, joined by commas. By default, `workflow`."),
        Field("since", "Only requests made at or after this time.", Instant),
        Field("until", "Only those made before this time.", Instant),
        Field("workflow", "Only those of this Workflow."),
    ],
    answers={200: list[UsageTotal]},
)
async def read_usage(call: Call) -> list[UsageTotal]:
    """What model requests have used, over every run, swept ones too."""
    query = call.query()
    by = [key for key in query.get("by", "workflow").split(",") if key]
    return await call.orchestrator.usage(read_model(UsageFilter, {**query, "by": by}, "the query"), within=call.within)


@routes.add(
    "POST /runs/cancel", band=Band.CANCEL, body=CancelMany, answers={200: CancelledMany}, refusals=[Unavailable]
)
async def cancel_runs(call: Call) -> CancelledMany:
    """Cancel the active runs that match a filter, or only count them."""
    which = read_model(CancelMany, await call.json(), "the body")
    return await call.orchestrator.cancel_runs(which, within=call.within, caller=call.caller)
