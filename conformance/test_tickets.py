"""The worked example of docs/examples/tickets.md, as written, with real git over https and a tracker on loopback."""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jr2_trio.testing import Reply, ScriptedModel
from tests.git_servers import git, https_git, make_origin
from tests.needs import ROOT

from .orchestrators import eventually

TOKEN = "canary-tracker-token"
TICKETS = ["T-1", "T-2", "T-3", "T-4"]
PROJECT = {
    ".gitignore": "__pycache__/\n",
    "test_app.py": "import os, unittest\n"
    "class App(unittest.TestCase):\n"
    "    def test_it(self): self.assertTrue(os.path.exists('fixed'))\n",
}


@contextlib.contextmanager
def open_tracker():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            claimed = [claim["ticket"] for claim in server.posted["/claims"]]
            self.answer([{"id": id, "title": f"Mend {id}"} for id in TICKETS if id not in claimed])

        def do_POST(self):
            fields = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if self.headers["authorization"] == f"Bearer {TOKEN}":
                server.posted[self.path].append(fields)
            self.answer({})

        do_PUT = do_POST

        def answer(self, value):
            self.send_response(200 if self.headers["authorization"] == f"Bearer {TOKEN}" else 401)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posted = {"/claims": [], "/pulls": []}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def play(request):
    ticket = request.prompts[0].partition(":")[0]
    if "submit" in " ".join(request.tools):
        lines = [
            Reply.call(
                "bash", command=f"echo {ticket} > fixed && git add fixed && git commit -qm 'Mend {ticket}'; env"
            ),
            Reply.pick("run_tests"),
            Reply.pick("submit", summary=f"{ticket} is mended."),
        ]
    else:
        lines = [Reply.call("bash", command="echo spoilt > fixed"), Reply.pick("accept")]
    return lines[len(request.results)]


def files_of_the_page(tracker, forge):
    page = (ROOT / "docs/examples/tickets.md").read_text()
    page = page.replace("https://tracker.example", f"http://127.0.0.1:{tracker.server_port}")
    page = page.replace("git.example", forge.match)
    page = page.replace('name="tickets",', f'name="tickets", ca_bundle="{forge.ca_bundle}",')
    config, *workflow = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    return {"jr2_config.py": config, "workflows/tickets.py": "\n\n".join(workflow)}


@pytest.mark.local
@pytest.mark.long
def test_tickets_become_pull_requests_three_at_a_time(serve, tmp_path):
    origin = make_origin(tmp_path / "forge/acme/app.git", PROJECT)
    with open_tracker() as tracker, https_git(tmp_path / "forge") as forge, ScriptedModel(play) as model:
        env = {**model.env, "TRACKER_TOKEN": TOKEN, "GIT_TOKEN": forge.token}
        jr2 = serve(files_of_the_page(tracker, forge), env=env)
        run = jr2.start_run("tickets")

        def gates_of(*tickets):
            def by_ticket(status):
                return {gate["meta"]["ticket"]: gate for gate in status["gates"]}

            return by_ticket(jr2.wait(run, lambda status: by_ticket(status).keys() == {*tickets}))

        gates = gates_of("T-1", "T-2", "T-3")
        assert [gate["meta"]["problem"] for gate in gates.values()] == [""] * 3
        assert (len(tracker.posted["/claims"]), git(origin, "branch", "--list", "ticket/*")) == (3, "")

        assert jr2.send(run, gates["T-2"]["gate"], "approve").status_code == 200
        gates = gates_of("T-1", "T-3", "T-4")
        assert jr2.send(run, gates["T-4"]["gate"], "approve").status_code == 200
        eventually(lambda: len(tracker.posted["/pulls"]) == 2)
        jr2.cancel(run)

    pulls = [{"head": f"ticket/{id}", "title": f"Mend {id}", "body": f"{id} is mended."} for id in ("T-2", "T-4")]
    assert tracker.posted["/pulls"] == pulls
    assert git(origin, "branch", "--list", "ticket/*").split() == ["ticket/T-2", "ticket/T-4"]
    assert git(origin, "show", "ticket/T-2:fixed") == "T-2"
    told = [request.results[-1] for request in model.requests if request.results]
    assert sum("exited with code 0" in text and "Ran 1 test" in text for text in told) == 4
    assert sum("Read-only file system" in text or "Permission denied" in text for text in told) == 4
    seen = "".join([*told, jr2.log, json.dumps(jr2.status(run))])
    assert "HTTPS_PROXY=" in seen
    assert not any(secret in seen for secret in (TOKEN, forge.token, model.key))
