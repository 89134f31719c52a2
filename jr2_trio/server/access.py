"""Whether a request may reach its handler. Every route passes through `admit`.

- A scope is checked against the Workflow that the path names: by `{wrapper}` and `{name}`, or by `{runId}`.
- A route whose path names none is open to whoever has the scope for any Workflow, so its handler must narrow what
  it shows to `call.within`.
- A run whose Workflow is outside all of a Caller's scopes is refused exactly as one that does not exist.
"""

from collections.abc import Mapping

from jr2_trio.runtime.runs import no_such_run
from jr2_trio.wire.errors import Forbidden, Unauthorized, Unavailable

from .calls import ServerContext
from .credentials import Credential
from .grants import ANYBODY, Grant
from .routes import Band


async def admit(
    context: ServerContext, band: Band, authorization: str, path: Mapping[str, str]
) -> tuple[Grant, Credential]:
    if band is Band.PUBLIC:
        return ANYBODY, ANYBODY
    is_open = band is Band.OPEN and context.orchestrator.config.has_open_routes
    try:
        credential = await context.authenticator.recognise(authorization)
        grant = context.authenticator.grant(credential)
    except (Unauthorized, Unavailable):
        if is_open:
            return ANYBODY, ANYBODY
        raise
    if band in grant.bands:
        return grant, credential
    if not any(scope in grant.may for scope in band.scopes):
        if is_open:
            return ANYBODY, ANYBODY
        raise Forbidden(f"{grant.holder} does not open this route; {band.needs}")
    if workflow := "/".join(path[part] for part in ("wrapper", "name") if part in path):
        _require(grant, band, workflow)
    if "runId" in path:
        found = await context.orchestrator.workflow_of(path["runId"])
        if found is None or not grant.allows(found):
            raise no_such_run(path["runId"])
        _require(grant, band, found)
    return grant, credential


def _require(grant: Grant, band: Band, workflow: str) -> None:
    if not grant.allows(workflow, *band.scopes):
        what = f"the scope {band.scopes[0]}" if len(band.scopes) == 1 else "any scope"
        raise Forbidden(f"{grant.holder} lacks {what} for {workflow!r:.200}. Whoever keeps the Config can add it.")
