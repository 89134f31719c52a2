"""A stand-in for GitHub over real git repositories. Each request and answer is held to GitHub's description."""

import contextlib
import hashlib
import itertools
import re
import subprocess
import threading
import traceback
import uuid
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from jr2_trio.forges import GitHub
from tests.git_servers import GIT_ENV, git, https_git, make_origin

from .description import Description
from .front import open_front

PAGE = 100
_PERMISSIONS = {"acme": "admin", "bot": "write", "colleague": "write"}


@contextlib.contextmanager
def open_github(folder):
    server = GitHubServer(folder)
    with (
        https_git(folder, "127.0.0.1") as hosting,
        open_front(server.serve, hosting.ca_bundle) as server.front,
        open_front(server.serve_log, hosting.ca_bundle) as server.storage,
    ):
        server.url, server.ca_bundle, server.tokens = hosting.url, hosting.ca_bundle, {"bot": hosting.token}
        server.source = f'GitHub("{server.url}", api="{server.front.url}", token="FORGE_TOKEN")'
        yield server


class GitHubServer:
    def __init__(self, folder):
        self.folder, self.description = folder, Description()
        self.repos, self.logs, self.ids, self.lock = {}, {}, itertools.count(1), threading.RLock()
        self.breaches = []

    def forge(self):
        return GitHub(self.url, api=self.front.url, token="FORGE_TOKEN")

    def new_repo(self):
        repo = GitHubRepo(self, f"app-{uuid.uuid4().hex[:6]}")
        self.repos[repo.name] = repo
        return repo

    def serve(self, request):
        try:
            with self.lock:
                return self._serve(request)
        except Exception:
            self.breaches.append(f"{request.method} {request.target}\n{traceback.format_exc()[-2000:]}")
            return 400, {}, b""

    def _serve(self, request):
        target = urlsplit(request.target)
        call = self.description.read(request.method, target.path, dict(parse_qsl(target.query)), request.body)
        assert request.headers["x-github-api-version"] == "2022-11-28"
        assert request.headers["user-agent"]
        status, headers, given = self._route(request, target, call)
        body = self.description.answer(call.operation, status, given)
        if request.method == "GET" and status == 200:
            headers["etag"] = f'W/"{hashlib.sha256(body).hexdigest()}"'
            if request.headers.get("if-none-match") == headers["etag"]:
                status, body = 304, self.description.answer(call.operation, 304, None)
        return status, {"content-type": "application/json", **headers}, body

    def _route(self, request, target, call):
        arguments = {name: unquote(value) if name == "branch" else value for name, value in call.arguments.items()}
        if request.headers.get("authorization") != f"Bearer {self.tokens['bot']}":
            return 401, {}, {"message": "Bad credentials"}
        _, name = arguments.pop("owner"), arguments.pop("repo")
        if name not in self.repos:
            return 404, {}, {"message": "Not Found"}
        repo = self.repos[name]
        if repo.name != name:
            location = self.front.url + request.target.replace(name, repo.name)
            return 301 if request.method == "GET" else 307, {"location": location}, {"message": "Moved Permanently"}
        page, size = arguments.pop("page", 1), min(arguments.pop("per_page", 30), PAGE)
        status, given = getattr(repo, re.sub(r"\W", "_", call.operation["operationId"]))(**arguments)
        if status == 302:
            return status, {"location": given}, None
        key = next((key for key in ("statuses", "check_runs", "workflow_runs", "jobs") if key in given), None)
        items, headers = given[key] if key else given, {}
        if isinstance(items, list):
            if len(items) > page * size:
                query = urlencode(dict(parse_qsl(target.query)) | {"page": page + 1})
                headers["link"] = f'<{self.front.url}{target.path}?{query}>; rel="next"'
            shown = items[(page - 1) * size : page * size]
            given = {key: shown, "total_count": len(items)} if key else shown
        return status, headers, given

    def serve_log(self, request):
        if "authorization" in request.headers:
            self.breaches.append("the token was sent to the host that stores logs")
        return 200, {"content-type": "text/plain"}, self.logs[request.target]


class GitHubRepo:
    """What people do is named as in `GiteaRepo`. The other methods are named after GitHub's operations."""

    files = {}  # noqa: RUF012

    def __init__(self, server, name):
        self.server, self.name, self.url = server, name, f"{server.url}/acme/{name}"
        self.colleagues_remote = make_origin(server.folder / "acme" / name, {"README.md": name})
        self.issues, self.pull_requests, self.statuses, self.runs = {}, {}, {}, {}
        self.hides_check_runs = False

    # What people do

    def open_issue(self, who, title, body, label=None):
        number = len(self.issues) + 1
        fields = {"number": number, "title": title, "body": body or None, "state": "open", "user": {"login": who}}
        labels = [{"name": label}] if label else []
        self.issues[number] = fields | {"html_url": f"{self.url}/issues/{number}", "labels": labels}, []
        return number

    def is_open(self, number):
        return self.issues[number][0]["state"] == "open"

    def comment(self, who, number, text):
        self.issues[number][1].append(comment := self._written(who, text))
        return comment

    def comments(self, number):
        return [(each["user"]["login"], each["body"]) for each in self.issues[number][1]]

    def review(self, who, number, verdict, text="", *, on=None):
        pull = self.pull_requests[number]
        state = {"comment": "COMMENTED", "approve": "APPROVED", "request_changes": "CHANGES_REQUESTED"}[verdict]
        review = self._written(who, "" if on else text) | {"state": state, "commit_id": self._tip(pull["head"])}
        with self.server.lock:
            pull["reviews"].append(review)
            if on:
                place = {"path": on[0], "line": on[1], "original_line": on[1], "pull_request_review_id": review["id"]}
                pull["comments"].append(self._written(who, text) | place)

    def pulls(self):
        return [(n, self.issues[n][0]["title"], self.issues[n][0]["body"]) for n in self.pull_requests]

    def close(self, number):
        self.issues[number][0]["state"] = "closed"

    def rename(self, name):
        self.name, self.server.repos[name] = name, self

    def set_status(self, commit, name, state):
        status = {"id": next(self.server.ids), "context": name, "state": state, "description": f"It is {state}."}
        self.statuses.setdefault(commit, {})[name] = status

    def run_ci(self, commit, *, passed, log=""):
        id = next(self.server.ids)
        lines = [*log.splitlines(), "##[error]Process completed with exit code 1.", "Cleaning up orphan processes"]
        self.server.logs[f"/{id}"] = "".join(f"2026-01-01T00:00:00.0000000Z {line}\n" for line in lines).encode()
        ending = {"status": "completed", "conclusion": "success" if passed else "failure"}
        self.runs[commit] = [{"id": id, "name": "test", **ending}]

    def _written(self, who, text):
        return {"id": next(self.server.ids), "user": {"login": who}, "body": text}

    def _git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.colleagues_remote, env=GIT_ENV, capture_output=True)
        return None if done.returncode else done.stdout.decode().strip()

    def _tip(self, branch):
        return self._git("rev-parse", "--verify", f"refs/heads/{branch}")

    # GitHub's operations

    def repos_get(self):
        permissions = {"admin": False, "push": True, "pull": True}
        return 200, {"full_name": f"acme/{self.name}", "default_branch": "main", "permissions": permissions}

    def repos_get_collaborator_permission_level(self, username):
        return 200, {"permission": _PERMISSIONS.get(username, "read")}

    def repos_get_branch(self, branch):
        tip = self._tip(branch)
        return (200, {"name": branch, "commit": {"sha": tip}}) if tip else (404, {"message": "Branch not found"})

    def issues_get(self, issue_number):
        if issue_number not in self.issues:
            return 404, {"message": "Not Found"}
        return 200, self.issues[issue_number][0] | ({"pull_request": {}} if issue_number in self.pull_requests else {})

    def issues_list_for_repo(self, state, labels):
        issues = (self.issues_get(number)[1] for number in reversed(self.issues))
        return 200, [each for each in issues if each["state"] == state and {"name": labels} in each["labels"]]

    def issues_list_comments(self, issue_number):
        return 200, self.issues[issue_number][1]

    def issues_create_comment(self, issue_number, body):
        return 201, self.comment("bot", issue_number, body)

    def pulls_create(self, head, base, title, body):
        if any(pull["head"] == head and self.is_open(n) for n, pull in self.pull_requests.items()):
            error = {"code": "custom", "message": f"A pull request already exists for acme:{head}."}
            return 422, {"message": "Validation Failed", "errors": [error]}
        number = self.open_issue("bot", title, body)
        self.pull_requests[number] = {"head": head, "base": base, "reviews": [], "comments": [], "merged": False}
        return 201, self.pulls_get(number)[1]

    def pulls_list(self, state, head=None):
        if state == "open":
            pulls = [self.pulls_get(n)[1] for n in self.pull_requests if self.is_open(n)]
            return 200, [{name: pull[name] for name in pull if not name.startswith("merge")} for pull in pulls]
        return 200, [{"number": n} for n, pull in self.pull_requests.items() if f"acme:{pull['head']}" == head]

    def pulls_get(self, pull_number):
        pull, issue = self.pull_requests[pull_number], self.issues[pull_number][0]
        tips = self._tip(pull["head"]), self._tip(pull["base"])
        if tips[0] is None:
            self.close(pull_number)
        elif not pull["merged"]:
            pull["sha"] = tips[0]
        # GitHub works out whether it can merge only after it has first been asked.
        is_known, pull["asked"] = pull.get("asked") == tips, tips
        mergeable = self._merged_tree(pull) is not None if is_known else None
        return 200, {name: issue[name] for name in ("number", "title", "body", "state", "user")} | {
            "html_url": f"{self.url}/pull/{pull_number}",
            "head": {"ref": pull["head"], "sha": pull["sha"]},
            "base": {"ref": pull["base"]},
            "merged": pull["merged"],
            "mergeable": mergeable,
            "mergeable_state": {True: "clean", False: "dirty", None: "unknown"}[mergeable],
        }

    def _merged_tree(self, pull):
        return self._git("merge-tree", "--write-tree", pull["base"], pull["sha"])

    def pulls_list_reviews(self, pull_number):
        return 200, self.pull_requests[pull_number]["reviews"]

    def pulls_list_review_comments(self, pull_number):
        return 200, self.pull_requests[pull_number]["comments"]

    def pulls_merge(self, pull_number, sha, merge_method):
        pull, issue = self.pull_requests[pull_number], self.issues[pull_number][0]
        if sha != self._tip(pull["head"]):
            return 409, {"message": "Head branch was modified. Review and try the merge again."}
        if not self.is_open(pull_number) or not (tree := self._merged_tree(pull)):
            return 405, {"message": "Pull Request is not mergeable"}
        parents = ["-p", pull["base"], *(["-p", sha] if merge_method == "merge" else [])]
        commit = git(self.colleagues_remote, "commit-tree", *parents, "-m", issue["title"], tree)
        git(self.colleagues_remote, "update-ref", f"refs/heads/{pull['base']}", commit)
        pull["merged"] = True
        for number in (pull_number, *re.findall(r"Closes #(\d+)", issue["body"])):
            self.close(int(number))
        return 200, {"sha": commit, "merged": True, "message": "Pull Request successfully merged"}

    def repos_get_combined_status_for_ref(self, ref):
        return 200, {"statuses": list(self.statuses.get(ref, {}).values())}

    def checks_list_for_ref(self, ref):
        if self.hides_check_runs:
            return 403, {"message": "Resource not accessible by personal access token"}
        return 200, {"check_runs": [run | {"app": {"slug": "github-actions"}} for run in self.runs.get(ref, ())]}

    def actions_list_workflow_runs_for_repo(self, head_sha):
        return 200, {"workflow_runs": [{"id": run["id"]} for run in self.runs.get(head_sha, ())]}

    def actions_list_jobs_for_workflow_run(self, run_id):
        return 200, {"jobs": [run for runs in self.runs.values() for run in runs if run["id"] == run_id]}

    def actions_download_job_logs_for_workflow_run(self, job_id):
        return 302, f"{self.server.storage.url}/{job_id}"
