"""A real Gitea on loopback, and what people and a CI runner do on it."""

import contextlib
import getpass
import socket
import subprocess
import uuid
from datetime import UTC, datetime

import httpx

from conformance.orchestrators import eventually
from jr2_trio.forges import Gitea
from tests.git_servers import GIT_ENV
from tests.needs import ROOT, missing

from .front import open_front

PROGRAM = ROOT / ".cache/forge/gitea/bin/gitea"
PEOPLE = ("bot", "colleague", "stranger")
PASSWORD = "for-tests-only"
PAGE = 3
"""The most items that it gives at once, so that short lists have several pages."""

_SETTINGS = """\
RUN_USER = {user}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = {page}
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""
_HOP_HEADERS = ("content-length", "content-encoding", "transfer-encoding", "connection")
WORKFLOW = "on: {push: {branches: ['jr2/**']}}\njobs: {test: {runs-on: any, steps: [{run: 'true'}]}}\n"


@contextlib.contextmanager
def open_gitea(folder):
    if not PROGRAM.exists():
        missing("needs Gitea, which `make test-forge` installs")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = folder / "app.ini"
    command = [PROGRAM, "--config", settings, "--work-path", folder]
    env = {"PATH": GIT_ENV["PATH"], "HOME": str(folder), "USER": getpass.getuser()}
    owner = ["--username", "acme", "--password", PASSWORD, "--email", "acme@example.com", "--admin"]

    def forward(request):
        answer = http.request(request.method, inside + request.target, headers=request.headers, content=request.body)
        kept = {name: value for name, value in answer.headers.items() if name not in _HOP_HEADERS}
        return answer.status_code, kept, answer.content

    inside = f"http://127.0.0.1:{port}"
    with (
        httpx.Client(base_url=f"{inside}/api/v1", trust_env=False, timeout=60) as http,
        open_front(forward, folder / "ca.pem") as front,
        (folder / "log").open("w") as log,
    ):
        settings.write_text(_SETTINGS.format(user=env["USER"], folder=folder, port=port, url=front.url, page=PAGE))
        for arguments in (["migrate"], ["admin", "user", "create", *owner, "--must-change-password=false"]):
            subprocess.run([*command, *arguments], env=env, check=True, capture_output=True)
        with subprocess.Popen([*command, "web"], env=env, stdout=log, stderr=log) as process:
            try:
                eventually(lambda: _answers(http), (folder / "log").read_text)
                yield GiteaServer(front, inside, http, folder / "ca.pem")
            finally:
                process.kill()


def _answers(http):
    with contextlib.suppress(httpx.TransportError):
        return http.get("/version").is_success


class GiteaServer:
    def __init__(self, front, inside, http, ca_bundle):
        self.front, self.url, self.inside, self.http, self.ca_bundle = front, front.url, inside, http, ca_bundle
        self.source = f'Gitea("{front.url}", token="FORGE_TOKEN")'
        self.tokens = {"acme": self._new_token("acme", "all")}
        for name in PEOPLE:
            person = {"username": name, "email": f"{name}@example.com", "password": PASSWORD}
            self.call("acme", "POST", "/admin/users", must_change_password=False, **person)
            self.tokens[name] = self._new_token(name, "write:repository", "write:issue")

    def forge(self):
        return Gitea(self.url, token="FORGE_TOKEN")

    def _new_token(self, name, *scopes):
        fields = {"name": uuid.uuid4().hex, "scopes": scopes}
        return self.http.post(f"/users/{name}/tokens", auth=(name, PASSWORD), json=fields).json()["sha1"]

    def call(self, who, method, path, /, **fields):
        headers = {"authorization": f"token {self.tokens[who]}"}
        answer = self.http.request(method, path, headers=headers, json=fields or None)
        assert answer.is_success, (path, answer.status_code, answer.text)
        return answer.json() if answer.content else None

    def runner(self, method, headers=None, /, **fields):
        url = f"{self.inside}/api/actions/runner.v1.RunnerService/{method}"
        answer = self.http.post(url, headers=headers, json=fields)
        assert answer.is_success, answer.text
        return answer.json()

    def new_repo(self):
        return GiteaRepo(self, f"app-{uuid.uuid4().hex[:6]}")


class GiteaRepo:
    """`bot` administers it, `colleague` can write to it, and `stranger` can only read."""

    files = {".gitea/workflows/ci.yml": WORKFLOW}  # noqa: RUF012

    def __init__(self, server, name):
        self.server, self.name = server, name
        self.url = f"{server.url}/acme/{name}"
        server.call("acme", "POST", "/user/repos", name=name, default_branch="main", auto_init=True, readme="Default")
        self.grant("bot", "admin")
        self.grant("colleague", "write")
        self._runner = None

    @property
    def colleagues_remote(self):
        return f"{self.server.inside.replace('//', '//colleague:' + PASSWORD + '@')}/acme/{self.name}"

    def call(self, who, method, path="", /, **fields):
        return self.server.call(who, method, f"/repos/acme/{self.name}{path}", **fields)

    def grant(self, who, permission):
        self.call("acme", "PUT", f"/collaborators/{who}", permission=permission)

    def _all(self, path):
        items, page = [], 1
        while more := self.call("acme", "GET", f"{path}&page={page}"):
            items, page = items + more, page + 1
        return items

    def open_issue(self, who, title, body, label=None):
        number = self.call(who, "POST", "/issues", title=title, body=body)["number"]
        if label:
            if not any(each["name"] == label for each in self.call("acme", "GET", "/labels")):
                self.call("acme", "POST", "/labels", name=label, color="#000000")
            self.call("acme", "POST", f"/issues/{number}/labels", labels=[label])
        return number

    def is_open(self, number):
        return self.call("acme", "GET", f"/issues/{number}")["state"] == "open"

    def comment(self, who, number, text):
        self.call(who, "POST", f"/issues/{number}/comments", body=text)

    def comments(self, number):
        return [
            (each["user"]["login"], each["body"]) for each in self.call("acme", "GET", f"/issues/{number}/comments")
        ]

    def review(self, who, number, verdict, text="", *, on=None):
        """`verdict` is `comment`, `approve` or `request_changes`. With `on`, a file and a line, the text goes there."""
        event = {"comment": "COMMENT", "approve": "APPROVED", "request_changes": "REQUEST_CHANGES"}[verdict]
        words = {"comments": [{"path": on[0], "new_position": on[1], "body": text}]} if on else {"body": text}
        self.call(who, "POST", f"/pulls/{number}/reviews", event=event, **words)

    def pulls(self):
        return [(each["number"], each["title"], each["body"]) for each in self._all("/pulls?state=all")]

    def close(self, number):
        self.call("colleague", "PATCH", f"/pulls/{number}", state="closed")

    def rename(self, name):
        self.call("acme", "PATCH", name=name)
        self.name = name

    def set_status(self, commit, name, state):
        self.call("colleague", "POST", f"/statuses/{commit}", context=name, state=state, description=f"It is {state}.")

    def run_ci(self, commit, *, passed, log=""):
        """Take the job of Gitea Actions for that commit, by the runner's protocol, and end it with this log."""
        ask = self.server.runner
        if self._runner is None:
            token = self.call("acme", "POST", "/actions/runners/registration-token")["token"]
            runner = ask("Register", name="tests", token=token, labels=["any"])["runner"]
            self._runner = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
        task = None
        while task is None or task["context"]["sha"] != commit:
            task = eventually(lambda: ask("FetchTask", self._runner).get("task"), f"a job for {commit}")
        now = datetime.now(UTC).isoformat()
        rows = [{"time": now, "content": line} for line in (log or "ok").splitlines()]
        ask("UpdateLog", self._runner, taskId=task["id"], index=0, rows=rows, noMore=True)
        result = "RESULT_SUCCESS" if passed else "RESULT_FAILURE"
        ask("UpdateTask", self._runner, state={"id": task["id"], "result": result, "stoppedAt": now})
