"""Real git servers on loopback: `git http-backend` behind TLS and a token, and OpenSSH with a key.

Both serve the bare repositories under `root`, and work from sync and Trio tests alike.
"""

import base64
import contextlib
import getpass
import json
import os
import shutil
import socketserver
import ssl
import subprocess
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme

from tests.needs import missing, need_tool

GIT_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_AUTHOR_NAME": "Ann Author",
    "GIT_AUTHOR_EMAIL": "ann@example.com",
    "GIT_COMMITTER_NAME": "Ann Author",
    "GIT_COMMITTER_EMAIL": "ann@example.com",
}


def git(folder, *arguments, env=None):
    """git's output, with none of this machine's git config."""
    argv = ["git", "-C", str(folder), *map(str, arguments)]
    done = subprocess.run(argv, env=GIT_ENV | (env or {}), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def make_origin(path, files=None, *, branch="main"):
    """A bare repository with one commit of `files`, or an empty one."""
    path.mkdir(parents=True)
    git(path, "init", "--quiet", "--bare", "--initial-branch", branch)
    if files:
        tree = path / "first-tree"
        for name, text in files.items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_text(text)
        git(path, "--work-tree", tree, "add", "--all")
        git(path, "--work-tree", tree, "commit", "--quiet", "--message", "Start")
        shutil.rmtree(tree)
        (path / "index").unlink()
    return path


@dataclass
class HttpsGit:
    url: str
    """Add `/<name>.git`."""
    match: str
    ca_bundle: Path
    token: str = "canary-git-token"
    redirect_to: str | None = None
    passwords: list = field(default_factory=list)
    """What each request offered, or None."""
    renamed: dict = field(default_factory=dict)
    """Paths that redirect to others, as a forge's do after a rename."""
    lfs: dict = field(default_factory=dict)
    """The Git LFS objects of every repository, by oid."""
    uploads: list = field(default_factory=list)


@dataclass
class SshGit:
    url: str
    match: str
    key: Path
    known_hosts: Path


@contextlib.contextmanager
def _serving(server):
    thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


@contextlib.contextmanager
def https_git(root, host="localhost"):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            offered = self.headers.get("authorization", "").removeprefix("Basic ")
            password = base64.b64decode(offered).decode().partition(":")[2] or None
            served.passwords.append(password)
            body = self.read_body()
            if served.redirect_to:
                self.answer(302, [("location", served.redirect_to + self.path)])
            elif old := next((old for old in served.renamed if self.path.startswith(old)), None):
                self.answer(301, [("location", served.url + self.path.replace(old, served.renamed[old], 1))])
            elif password != served.token:
                self.answer(401, [("www-authenticate", 'Basic realm="git"')])
            elif "/info/lfs/" in self.path:
                self.serve_lfs(body)
            else:
                self.run_backend(body)

        do_POST = do_PUT = do_GET

        def serve_lfs(self, body):
            """The batch API, with basic transfers."""
            folder, _, last = self.path.rpartition("/")
            if self.command == "PUT":
                served.uploads.append(last)
                served.lfs[last] = body
            if last != "batch":
                return self.answer(200, [], served.lfs[last] if self.command == "GET" else b"")
            asked = json.loads(body)
            for each in asked["objects"]:
                if (each["oid"] in served.lfs) == (asked["operation"] == "download"):
                    header = {"Authorization": self.headers["authorization"]}
                    href = f"{served.url}{folder}/{each['oid']}"
                    each["actions"] = {asked["operation"]: {"href": href, "header": header}}
                elif asked["operation"] == "download":
                    each["error"] = {"code": 404, "message": "Object does not exist"}
            answer = json.dumps({"objects": asked["objects"]}).encode()
            return self.answer(200, [("content-type", "application/vnd.git-lfs+json")], answer)

        def read_body(self):
            if "transfer-encoding" not in self.headers:
                return self.rfile.read(int(self.headers.get("content-length", 0)))
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
            return body

        def run_backend(self, body):
            path, _, query = self.path.partition("?")
            env = GIT_ENV | {
                "GIT_PROJECT_ROOT": str(root),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers.get("git-protocol", ""),
                "REMOTE_USER": "tester",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("content-type", ""),
                "HTTP_CONTENT_ENCODING": self.headers.get("content-encoding", ""),
            }
            output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
            head, _, content = output.partition(b"\r\n\r\n")
            headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
            self.answer(int(headers.pop("Status", "200")[:3]), headers.items(), content)

        def answer(self, status, headers, content=b""):
            self.send_response(status)
            for name, value in [*headers, ("content-length", len(content))]:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(context)
    server = ThreadingHTTPServer((host, 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    address = f"{host}:{server.server_port}"
    served = HttpsGit(f"https://{address}", address, root / f"ca-{server.server_port}.pem")
    authority.cert_pem.write_to_path(served.ca_bundle)
    with _serving(server):
        yield served


def make_ssh_key(path):
    subprocess.run([need_tool("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path


@contextlib.contextmanager
def ssh_git(root, host="127.0.0.1"):
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin") or missing("needs sshd")
    folder = root / "sshd"
    folder.mkdir()
    host_key, key = make_ssh_key(folder / "host"), make_ssh_key(folder / "user")
    (folder / "config").write_text(
        f"HostKey {host_key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nUsePAM no\n"
        "AuthenticationMethods publickey\nDisableForwarding yes\nKexAlgorithms curve25519-sha256\n"
        f'SetEnv HOME={folder}\nForceCommand git-shell -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    argv = [sshd, "-i", "-f", str(folder / "config"), "-E", str(folder / "log")]
    if os.getuid() == 0 and not os.path.isdir("/run/sshd"):
        # As root, sshd wants this folder, which its service makes at boot. Give it one in a private /run.
        argv = [need_tool("bwrap"), "--dev-bind", "/", "/", "--tmpfs", "/run", "--dir", "/run/sshd", *argv]

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            subprocess.run(argv, stdin=self.request, stdout=self.request)

    server = socketserver.ThreadingTCPServer((host, 0), Handler)
    port = server.server_address[1]
    (folder / "known_hosts").write_text(f"[{host}]:{port} {Path(f'{host_key}.pub').read_text()}")
    address = f"{host}:{port}"
    with _serving(server):
        yield SshGit(f"ssh://{getpass.getuser()}@{address}{root}", address, key, folder / "known_hosts")
