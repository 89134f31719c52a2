"""Routes for the Assembly: seeing which code an Orchestrator has, and giving it more."""

import trio

from jr2_trio.assembly.archive import unpack
from jr2_trio.assembly.folder import HASH
from jr2_trio.assembly.library import kit_version
from jr2_trio.assembly.tree import BadEntry, FileTree
from jr2_trio.wire import limits
from jr2_trio.wire.assembly import HASH_HEADER, KIT_VERSION_HEADER, AssemblyView, Published
from jr2_trio.wire.errors import BadRequest, Conflict, Forbidden, LoadError, Unavailable, Unprocessable

from .calls import Call
from .routes import Band, Field, RawBody, Routes

_open = Routes(Band.OPEN)
_publish = Routes(Band.PUBLISH)


@_open.add("GET /assembly", answers={200: AssemblyView})
async def read_assembly(call: Call) -> AssemblyView:
    """The current Assembly, and each one that a run holds. A Caller needs a scope for all Workflows."""
    if call.grant.known != "all":
        raise Forbidden(f"{call.grant.holder} has no scope for all Workflows, and this route tells of them all.")
    if call.context.publisher is None:
        return AssemblyView(kit_version=kit_version(), current=None, held=[])
    return await call.context.publisher.view()


@_publish.add(
    "PUT /assembly",
    body=RawBody("application/x-tar", "The Assembly, as an uncompressed tar archive."),
    limit=limits.ARCHIVE_BYTES,
    headers=[
        Field(
            KIT_VERSION_HEADER, "The version of jr2 that staged it, which must be the Orchestrator's.", required=True
        ),
        Field(HASH_HEADER, "The hash of its tree.", required=True),
    ],
    answers={200: Published},
    refusals=[Conflict, Unprocessable, Unavailable],
)
async def publish_assembly(call: Call) -> Published:
    """Publish the next Assembly. Live runs keep their own. A refused one leaves the current one current."""
    publisher, headers = call.context.publisher, call.request.headers
    if publisher is None:
        raise Conflict("this Orchestrator is embedded in a program, which alone gives it Workflows.")
    versions = {"assembly": headers.get(KIT_VERSION_HEADER), "orchestrator": kit_version()}
    if versions["assembly"] != versions["orchestrator"]:
        raise Conflict(
            f"the Assembly was staged by jr2 {versions['assembly']}, and the Orchestrator is {kit_version()}. "
            "Use one version for both.",
            kitVersion=versions,
        )
    hash = headers.get(HASH_HEADER, "")
    if not HASH.fullmatch(hash):
        raise BadRequest(f"the header {HASH_HEADER} must be 12 lower-case hex digits.")
    if publisher.is_current(hash):
        return await publisher.outcome(unchanged=True)
    with publisher.one_publish():
        tree = await trio.to_thread.run_sync(_tree_of, await call.body(), hash)
        try:
            return await publisher.publish(tree, caller=call.caller)
        except LoadError as error:
            raise Unprocessable("refused", report=list(error.problems)) from None


def _tree_of(archive: bytes, hash: str) -> FileTree:
    try:
        tree = unpack(archive)
    except BadEntry as error:
        raise BadRequest(f"the archive's entry {error}.", entry=error.path.encode(errors="replace").decode()) from None
    except ValueError as error:
        raise BadRequest(f"{error}.") from None
    if tree.hash != hash:
        raise BadRequest(f"the archive's tree has the hash {tree.hash}, not {hash}. Stage it and send it again.")
    return tree


routes = [*_open, *_publish]
