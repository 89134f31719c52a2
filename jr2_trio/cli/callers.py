"""`jr2 caller`, `jr2 whoami` and `jr2 audit`."""

from cyclopts import App

from jr2_trio.handles import Jr2
from jr2_trio.wire import limits
from jr2_trio.wire.callers import Act, CallerListing

from .filters import OnlyJson, moment_of
from .target import ANYWHERE, Target, open_target
from .terminal import listing, result, say, show, table

app = App(name="caller", help="Make, replace and end Callers' tokens, with the Instance token.")

_SHOWN_ONCE = "Only its digest is kept, so it cannot be shown again."


@app.command
async def token(name: str, /, *, target: Target = ANYWHERE) -> None:
    """Make a Caller's token, and print it on stdout, once.

    Parameters
    ----------
    name
        One of the published Config's `callers`, or `metrics` for the token that opens only /metrics.
    """
    async with open_target(target) as client:
        show(await client.mint_token(name, rotate=False))
    say(f"That is the token of {name}. {_SHOWN_ONCE}")


@app.command
async def rotate(name: str, /, *, target: Target = ANYWHERE) -> None:
    """Replace a Caller's token, and print the new one. The old one stops at once, and its feeds close.

    Parameters
    ----------
    name
        The Caller.
    """
    async with open_target(target) as client:
        show(await client.mint_token(name, rotate=True))
    say(f"That is now the only token of {name}. {_SHOWN_ONCE}")


@app.command
async def revoke(name: str, /, *, target: Target = ANYWHERE) -> None:
    """End a Caller's token at once, with its feeds and Console sessions. Runs that it started go on.

    Parameters
    ----------
    name
        The Caller.
    """
    async with open_target(target) as client:
        await client.revoke_token(name)
    say(f"revoked the token of {name}")


@app.command(name="list")
async def list_callers(*, json: OnlyJson = False, target: Target = ANYWHERE) -> None:
    """List the Callers, and which have a token."""
    async with open_target(target) as client:
        found = await client.read_list(CallerListing, "/callers")
    none = "No Callers. Add some to Config(callers=[...])."
    listing(found, table([("CALLER", "TOKEN"), *map(_row, found)]) if found else none, json=json)


def _row(caller: CallerListing) -> tuple[str, str]:
    made = f"made {caller.minted_at.astimezone():%Y-%m-%d %H:%M}" if caller.minted_at else "none"
    return caller.name, made if caller.declared else f"{made}; opens nothing while the Config lacks this Caller"


async def whoami(*, json: OnlyJson = False, target: Target = ANYWHERE) -> None:
    """Show which Caller you are, and your scopes."""
    async with open_target(target) as client:
        me = await client.whoami()
    who = f"You are {me}" + (f", in {', '.join(me.groups)}." if me.groups else ".")
    scopes = [(f"may {scope}", "all Workflows" if of == "all" else ", ".join(of)) for scope, of in me.may.items()]
    may = [f"  {what}: {where}" for what, where in scopes] or ["  You have no scope."]
    listing(me, "\n".join([who, *may]), json=json)


async def audit(
    run: str | None = None,
    /,
    *,
    workflow: str | None = None,
    caller: str | None = None,
    action: Act | None = None,
    since: str | None = None,
    after: int = 0,
    target: Target = ANYWHERE,
) -> None:
    """List who did what, oldest first, as one line of JSON each. Entries outlast their runs.

    Parameters
    ----------
    run
        Only those of the runs whose ids start with this.
    workflow
        Only those of this Workflow.
    caller
        Only what this Caller did, such as ci or jwt/1234.
    action
        Only this kind.
    since
        Only those since then: a duration such as 7d, or a date or time such as 2030-01-31.
    after
        Only those whose `number` is higher, to go on from an earlier listing.
    """
    start = moment_of(since)
    async with open_target(target) as client:
        jr2, size = Jr2(client, may_return=False), limits.AUDIT_PER_PAGE
        while page := await jr2.audit(
            run=run and run.lower(),
            workflow=workflow,
            caller=caller,
            action=action,
            since=start,
            after=after,
            limit=size,
        ):
            for entry in page:
                result(entry, compact=True)
            after = page[-1].number
