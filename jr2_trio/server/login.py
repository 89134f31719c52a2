"""How the Console gets a token: by a link that works once, or by an Issuer's code flow with PKCE.

For the code flow the page makes a verifier and a `state`, goes to `authorizationEndpoint` with its own `/` as the
redirect, checks `state` when it is back, and posts the code here. There is no cookie.
"""

from contextlib import suppress
from typing import Annotated

from pydantic import Field

from jr2_trio.wire import limits
from jr2_trio.wire.base import Maybe, Wire
from jr2_trio.wire.bodies import read_model
from jr2_trio.wire.callers import MintedToken
from jr2_trio.wire.errors import NotFound, Unavailable

from .calls import Call
from .routes import Band, Routes

routes = Routes(Band.PUBLIC)

_Text = Annotated[str, Field(min_length=1, max_length=8192)]


class LoginChoice(Wire):
    """There is no `authorizationEndpoint` while the Issuer cannot be reached."""

    name: str
    issuer: str
    client_id: str
    scope: str
    authorization_endpoint: Maybe[str] = None


class ConsoleConfig(Wire):
    """With `open`, the page shows Workflows and runs to somebody who has no token."""

    open: bool
    login: list[LoginChoice]


class Login(Wire):
    name: str
    code: _Text
    verifier: _Text
    redirect_uri: _Text


class LinkCode(Wire):
    code: _Text


@routes.add("GET /console/config", answers={200: ConsoleConfig})
async def read_console_config(call: Call) -> ConsoleConfig:
    config, choices = call.orchestrator.config, []
    for issuer in (each for each in config.issuers if each.login):
        endpoint, scope = None, " ".join(dict.fromkeys(["openid", *issuer.login_scopes]))
        with suppress(Unavailable):
            endpoint = await (await call.context.authenticator.issuers()).endpoint(issuer, "authorization_endpoint")
        choices.append(
            LoginChoice(
                name=issuer.name,
                issuer=issuer.url,
                client_id=issuer.audience,
                scope=scope,
                authorization_endpoint=endpoint,
            )
        )
    return ConsoleConfig(open=config.has_open_routes, login=choices)


@routes.add("POST /console/login", body=Login, limit=limits.SMALL_BODY_BYTES, answers={200: MintedToken})
async def log_in(call: Call) -> MintedToken:
    login = read_model(Login, await call.json(), "the body")
    issuer = next((each for each in call.orchestrator.config.issuers if each.login and each.name == login.name), None)
    if issuer is None:
        raise NotFound(f"there is no Issuer {login.name!r:.100} to log in at")
    issuers = await call.context.authenticator.issuers()
    token = await issuers.redeem(issuer, code=login.code, verifier=login.verifier, redirect_uri=login.redirect_uri)
    await issuers.verify(token, [issuer])
    return MintedToken(token=token)


@routes.add("POST /console/links", band=Band.CALLER, answers={201: LinkCode})
async def make_link(call: Call) -> tuple[int, LinkCode]:
    call.refuse_if_temporary()
    return 201, LinkCode(code=call.context.authenticator.make_link(call.credential))


@routes.add("POST /console/sessions", body=LinkCode, limit=limits.SMALL_BODY_BYTES, answers={201: MintedToken})
async def use_link(call: Call) -> tuple[int, MintedToken]:
    link = read_model(LinkCode, await call.json(), "the body")
    return 201, MintedToken(token=await call.context.authenticator.use_link(link.code))
