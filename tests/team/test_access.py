"""Every route, feed and verb, against every kind of credential."""

import os
import time
from types import SimpleNamespace

import jwt
import pytest

from conformance.orchestrators import clean_environment
from jr2_trio.cli.main import NAMES, build_app, main
from jr2_trio.sandbox.tokens import sandbox_token
from jr2_trio.server.keys import signing_key
from jr2_trio.server.table import SERVED
from jr2_trio.wire.callers import SCOPES

from .rig import ASKS, AUDIENCE, Key, claims, config, every_scope, listening, mint, served

# The credentials. One that is named for a scope has only that, for the Workflow `ours`. `lead` has all five for it by
# an Issuer's token, `auditor` reads every Workflow, and `outsider` has all five for another.
UNKNOWN = {
    *("none", "made-up", "revoked", "replaced", "session-of-revoked"),
    *("expired", "endless", "early", "unsigned", "shared-key", "other-key", "other-audience", "other-issuer"),
}
INSTANCE = {"instance", "session-of-instance"}
START, ANSWER, CANCEL, STEER = ({scope, "lead", *INSTANCE} for scope in ("start", "answer", "cancel", "steer"))
READ = {"read", "session-of-read", "auditor", "lead", *INSTANCE}
SCOPED = START | READ | ANSWER | CANCEL | STEER
OUTSIDER = {"outsider"}  # It gets into a list, which then has nothing of `ours`.
CALLERS = SCOPED | OUTSIDER | {"idle", "groupless"}
SANDBOX = INSTANCE | {"sandbox"}
EVERYBODY = CALLERS | UNKNOWN | {"sandbox", "publish", "metrics"}

ROUTES = {
    "GET /": EVERYBODY,
    "GET /assets/{file}": EVERYBODY,
    "GET /healthz": EVERYBODY,
    "GET /readyz": EVERYBODY,
    "GET /openapi.json": EVERYBODY,
    "GET /console/config": EVERYBODY,
    "POST /console/login": EVERYBODY,
    "POST /console/sessions": EVERYBODY,
    "POST /webhooks/{name}": EVERYBODY,
    "GET /whoami": CALLERS,
    "POST /console/links": CALLERS - {"lead", "groupless", "session-of-read", "session-of-instance"},
    "GET /workflows": SCOPED | OUTSIDER,
    "GET /console/tally": SCOPED | OUTSIDER,
    "GET /runs/resolve": SCOPED | OUTSIDER,
    "GET /assembly": INSTANCE | {"auditor"},
    "GET /workflows/{name}": SCOPED,
    "GET /workflows/{name}/machine": SCOPED,
    "GET /workflows/{wrapper}/chart-schema": SCOPED,
    "GET /workflows/{name}/runs": SCOPED,
    "GET /workflows/{name}/events": SCOPED,
    "GET /workflows/{name}/runs/{runId}/machine": SCOPED,
    "GET /workflows/{name}/runs/{runId}/events": SCOPED,
    "GET /console/diagram/{name}": SCOPED,
    "GET /runs/{runId}": SCOPED,
    "POST /workflows/{name}/runs": START,
    "POST /workflows/{wrapper}/charts/{name}/runs": START,
    "POST /runs/{runId}/resume": START,
    "POST /runs/{runId}/forks": START & READ,
    "GET /runs": READ | OUTSIDER,
    "GET /audit": READ | OUTSIDER,
    "GET /usage": READ | OUTSIDER,
    "GET /runs/{runId}/events": READ,
    "GET /runs/{runId}/tree": READ,
    "GET /runs/{runId}/conversation": READ,
    "GET /runs/{runId}/history": READ,
    "GET /runs/{runId}/diff": READ,
    "GET /runs/{runId}/worktrees": READ,
    "GET /runs/{runId}/export": READ,
    "GET /runs/{runId}/checkpoints": READ,
    "GET /console/runs/{runId}/context": READ,
    "GET /gates": ANSWER | OUTSIDER,
    "POST /runs/{runId}/gates/{gate}/events": ANSWER,
    "POST /runs/cancel": CANCEL | OUTSIDER,
    "POST /runs/{runId}/events": CANCEL,
    "GET /runs/{runId}/agents": READ | STEER,
    "POST /runs/{runId}/steering": STEER,
    "GET /agents/{instanceId}/surface": SANDBOX,
    "POST /agents/{instanceId}/events": SANDBOX,
    "GET /agents/{instanceId}/deliveries/{deliveryId}": SANDBOX,
    "POST /agents/{instanceId}/tools/{name}": SANDBOX,
    "POST /sandboxes/{name}/fetch": SANDBOX,
    "GET /metrics": INSTANCE | {"metrics"},
    "GET /repos": INSTANCE,
    "POST /runs/resume": INSTANCE,
    "PUT /workflows/{wrapper}/charts/{name}": INSTANCE,
    "DELETE /workflows/{wrapper}/charts/{name}": INSTANCE,
    "GET /callers": INSTANCE,
    "DELETE /callers/{name}/token": INSTANCE,
    "POST /callers/{name}/token": {"instance"},
    "PUT /callers/{name}/token": {"instance"},
    "PUT /assembly": {"publish"},
}

VERBS = {
    "whoami": CALLERS,
    "console --no-browser": EVERYBODY - UNKNOWN | {"none"},  # whoever can make no link gets the plain address
    "version": EVERYBODY,
    "status RUN": SCOPED,
    "draw ours --url URL": SCOPED,
    "run ours --detach": START,
    "resume RUN --dry-run": START,
    "fork RUN --dry-run": START & READ,
    "runs": READ | OUTSIDER,
    "audit": READ | OUTSIDER,
    "usage": READ | OUTSIDER,
    "logs RUN": READ,
    "history RUN": READ,
    "diff RUN": READ,
    "export RUN clone": READ,
    "gates": ANSWER | OUTSIDER,
    "send RUN --gate waiting --event unheard-of": ANSWER,
    "cancel --all --dry-run": CANCEL | OUTSIDER,
    "steer RUN hello": STEER,
    "status": INSTANCE,
    "chart put ours/x -": INSTANCE,
    "chart rm ours/x": INSTANCE,
    "caller list": INSTANCE,
    "caller revoke nobody": INSTANCE,
    "caller token nobody": {"instance"},
    "caller rotate nobody": {"instance"},
}
NOT_BY_TOKEN = {
    *("init", "check", "serve", "backup", "demo", "completion", "chart check"),  # these use this machine's files
    *("ls", "ssh", "rm", "gc", "down", "build", "kit push"),  # and these, its files or its kube context
    "up",  # which is `PUT /assembly`
}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    key = Key()
    with listening(lambda *request: (200, {"keys": [key.jwk()]})) as issuer:
        callers = [f"Caller(name={scope!r}, {scope}=['ours'])" for scope in SCOPES]
        callers += [f"Caller(name={name!r}, {every_scope('all')})" for name in ("revoked", "replaced")]
        callers += [f"Caller(name='outsider', {every_scope(['theirs'])})", "Caller(name='idle')"]
        callers += ["Caller(name='auditor', read='all')"]
        groups = f"[Group(name='leads', {every_scope(['ours'])})]"
        settings = config(
            callers=f"[{', '.join(callers)}]",
            issuers=f"[Issuer(url={issuer!r}, jwks={issuer!r}, audience={AUDIENCE!r}, groups={groups})]",
            metrics=True,
        )
        files = {"jr2_config.py": settings, "workflows/ours.py": ASKS, "workflows/theirs.py": ASKS}
        with served(tmp_path_factory.mktemp("access"), files) as jr2:
            tokens = own_tokens(jr2) | issued_tokens(issuer, key)
            assert tokens.keys() == EVERYBODY
            yield SimpleNamespace(jr2=jr2, tokens=tokens, run=jr2.start_run("ours"))


def own_tokens(jr2):
    tokens = {name: mint(jr2, name) for name in (*SCOPES, "revoked", "replaced", "outsider", "idle", "auditor")}
    tokens |= {"instance": jr2.token, "publish": jr2.publish_token, "metrics": mint(jr2, "metrics")}
    for name in ("instance", "read", "revoked"):
        with jr2.client(tokens[name]) as client:
            link = client.post("/console/links").json()
        tokens[f"session-of-{name}"] = jr2.http.post("/console/sessions", json=link).json()["token"]
    jr2.http.delete("/callers/revoked/token")
    jr2.http.put("/callers/replaced/token")
    sandbox = sandbox_token(signing_key(jr2.root / ".jr2"), "ours")
    return tokens | {"sandbox": sandbox, "none": None, "made-up": f"jr2c_{'a' * 43}"}


def issued_tokens(issuer, key):
    now = int(time.time())
    return {
        "lead": key.sign(claims(issuer)),
        "groupless": key.sign(claims(issuer, groups=["visitors"])),
        "expired": key.sign(claims(issuer, exp=now - 60)),
        "endless": key.sign(claims(issuer, exp=None)),
        "early": key.sign(claims(issuer, nbf=now + 1800)),
        "other-audience": key.sign(claims(issuer, aud="another-program")),
        "other-issuer": key.sign(claims(f"{issuer}/another")),
        "other-key": Key().sign(claims(issuer)),
        "unsigned": jwt.encode(claims(issuer), None, "none", {"kid": key.kid}),
        "shared-key": jwt.encode(claims(issuer), key.jwk()["n"], "HS256", {"kid": key.kid}),
    }


def test_the_tables_have_every_route_and_verb():
    assert ROUTES.keys() == {f"{route.method} {route.path}" for route in SERVED}
    app, verbs = build_app(), set()
    for name in NAMES:
        inner = [f"{name} {each}" for each in app[name] if not each.startswith("-")]
        verbs.update(inner or [name])
    listed = {verb for verb in verbs for line in VERBS if f"{line} ".startswith(f"{verb} ")}
    assert verbs == listed | NOT_BY_TOKEN


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_is_open_to_just_these(route, team):
    method, path = route.split()
    names = ("name", "wrapper", "file", "gate", "instanceId", "deliveryId")
    path = path.format(runId=team.run, **dict.fromkeys(names, "ours"))
    admitted, unknown = set(), set()
    with team.jr2.client() as client:
        client.event_hooks = {}
        for name, token in team.tokens.items():
            headers = {"authorization": f"Bearer {token}"} if token else {}
            # The body is broken, so that a request which is let in changes nothing.
            with client.stream(method, path, headers=headers, content=b"{" if method != "GET" else None) as answer:
                assert answer.status_code < 500, name
                is_hidden = answer.status_code == 404 and b"there is no run" in answer.read()
                if answer.status_code == 401:
                    unknown.add(name)
                elif answer.status_code != 403 and not is_hidden:
                    admitted.add(name)
    assert admitted == ROUTES[route]
    assert unknown == UNKNOWN - admitted


@pytest.mark.long
@pytest.mark.parametrize("line", VERBS)
def test_a_verb_works_for_just_these(line, team, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=bool, buffer=SimpleNamespace(read=bytes)))
    words = line.replace("RUN", team.run).replace("URL", team.jr2.url).split()
    outcomes = {}
    for name, token in team.tokens.items():
        monkeypatch.setattr(os, "environ", clean_environment() | {"JR2_URL": team.jr2.url, "JR2_TOKEN": token or ""})
        code, said = main(words), capsys.readouterr().err
        assert not token or token not in said
        outcomes[name] = code and next(each for each in said.splitlines() if each.startswith("error: "))
    # Some verbs find nothing to act on. Whoever is let in fares as the Instance token does.
    assert not any(word in (outcomes["instance"] or "") for word in ("token;", "scope"))
    assert {name for name in outcomes if outcomes[name] == outcomes["instance"]} == VERBS[line]
