"""Single sign-on, against npm's oidc-provider."""

import base64
import hashlib
import json
import secrets
import subprocess
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from tests.console.rig import open_browser
from tests.needs import ROOT, missing, need_tool

from .rig import ASKS, AUDIENCE, Key, config, served

pytestmark = pytest.mark.long

LIBRARY = ROOT / ".cache/oidc/node_modules/oidc-provider/lib/index.js"
SECRET = "a secret: with+signs%"
PEOPLE = {"u1": ["developers", "unlisted"], "u2": ["developers", "leads"], "u3": []}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    if not LIBRARY.exists():
        missing("needs oidc-provider, which `make test-long` installs")
    command = [need_tool("node"), Path(__file__).with_name("provider.mjs"), LIBRARY]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as provider:
        url = provider.stdout.readline().strip()
        groups = "[Group(name='developers', start='all', read='all'), Group(name='leads', answer=['asks'])]"
        shared = f"url={url!r}, groups={groups}, login=True, login_scopes=['email', 'groups']"
        issuers = [
            f"Issuer(name='sso', audience={AUDIENCE!r}, {shared})",
            f"Issuer(name='staff', audience='confidential', client_secret='SSO_SECRET', {shared})",
        ]
        files = {"jr2_config.py": config(issuers=f"[{', '.join(issuers)}]"), "workflows/asks.py": ASKS}
        with served(tmp_path_factory.mktemp("sign-on"), files, env={"SSO_SECRET": SECRET}) as jr2:
            settings = {"key": Key().jwk(private=True), "redirect": f"{jr2.url}/", "secret": SECRET, "people": PEOPLE}
            print(json.dumps(settings), file=provider.stdin, flush=True)
            while provider.stdout.readline().strip() != "ready":
                assert provider.poll() is None
            yield SimpleNamespace(jr2=jr2, url=url)


def authorize(team, person, name="sso", **changes):
    """What the page would post to `/console/login`, once this person has signed in."""
    choice = next(each for each in team.jr2.http.get("/console/config").json()["login"] if each["name"] == name)
    verifier, redirect = secrets.token_urlsafe(32), f"{team.jr2.url}/"
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
    query = {"response_type": "code", "client_id": choice["clientId"], "scope": choice["scope"]}
    query |= {"redirect_uri": redirect, "code_challenge": challenge, "code_challenge_method": "S256", **changes}
    with httpx.Client(trust_env=False) as browser:
        form = browser.get(choice["authorizationEndpoint"], params=query).next_request.url
        back = browser.send(browser.get(form, params={"name": person}).next_request).next_request.url
    return {"name": name, "code": back.params["code"], "verifier": verifier, "redirectUri": redirect}


def log_in(team, login):
    with team.jr2.client() as nobody:
        return nobody.post("/console/login", json=login)


@pytest.mark.parametrize("name", ["sso", "staff"])
def test_a_persons_groups_add_up_to_their_scopes(name, team):
    found = {}
    for person in PEOPLE:
        with team.jr2.client(log_in(team, authorize(team, person, name)).json()["token"]) as client:
            me = client.get("/whoami").json()
            assert (me["via"], me["name"], me["shown"]) == (name, person, f"{person}@example.com")
            found[person] = me.get("groups"), me["may"], client.get("/runs").status_code
    assert found == {
        "u1": (["developers"], {"start": "all", "read": "all"}, 200),
        "u2": (["developers", "leads"], {"start": "all", "read": "all", "answer": ["asks"]}, 200),
        "u3": (None, {}, 403),
    }
    assert SECRET not in team.jr2.log


def test_a_code_works_once_and_only_with_its_verifier(team):
    assert log_in(team, authorize(team, "u1") | {"verifier": secrets.token_urlsafe(32)}).status_code == 401
    login = authorize(team, "u1")
    assert [log_in(team, login).status_code for _ in range(2)] == [200, 401]


def test_a_token_that_the_provider_made_for_another_program_is_refused(team):
    login = authorize(team, "u2", client_id="another-program")
    form = {"grant_type": "authorization_code", "client_id": "another-program", "code": login["code"]}
    form |= {"code_verifier": login["verifier"], "redirect_uri": login["redirectUri"]}
    token = httpx.post(f"{team.url}/token", data=form, trust_env=False).json()["id_token"]
    done = team.jr2.cli("whoami", env={"JR2_TOKEN": token})
    assert (done.returncode, "Audience doesn't match" in done.stderr) == (1, True), done.stderr


def test_a_person_follows_a_link_logs_in_on_the_page_and_approves(team):
    run = team.jr2.start_run("asks", {"title": "Raise the quota"})
    with open_browser() as browser:
        page = browser.new_page()
        page.goto(f"{team.jr2.url}/workflows/asks?run={run}")
        page.get_by_role("button", name="Log in with sso").click()
        page.get_by_label("Name").fill("u2")
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("button", name="approve", exact=True).click()
        expect(page.locator(".standing")).to_contain_text("u2@example.com", timeout=30_000)
        assert "code=" not in page.url
    by = team.jr2.wait_ended(run)["answers"][0]["answeredBy"]
    assert (by["via"], by["name"]) == ("sso", "u2")
