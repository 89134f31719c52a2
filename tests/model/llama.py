"""A real model on loopback: SmolLM2-360M-Instruct under llama.cpp. It is set up once, in `.cache/model`."""

import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx

from conformance.orchestrators import eventually
from tests.needs import ROOT, need_shared, need_tool

CACHE = ROOT / ".cache" / "model"
CONTEXT = 4096

_DOWNLOAD = """
from huggingface_hub import snapshot_download
files = ["*.json", "model.safetensors", "merges.txt"]
snapshot_download("HuggingFaceTB/SmolLM2-360M-Instruct", local_dir="smol", allow_patterns=files)
"""


def _run(*argv):
    subprocess.run(argv, cwd=CACHE, check=True)


def set_up():
    CACHE.mkdir(parents=True, exist_ok=True)
    server, weights = CACHE / "llama" / "bin" / "llama-server", CACHE / "smol.gguf"
    if not server.exists():
        _run(need_tool("micromamba"), "create", "-qy", "-p", CACHE / "llama", "-c", "conda-forge", "llama.cpp=*=cpu*")
    if not weights.exists():
        converter = need_shared("model/to_gguf.py")
        python = CACHE / "venv" / "bin" / "python"
        _run(sys.executable, "-m", "venv", "venv")
        _run(python, "-m", "pip", "install", "--quiet", "huggingface_hub", "gguf")
        _run(python, "-c", _DOWNLOAD)
        _run(python, converter, "smol", "draft.gguf")
        (CACHE / "draft.gguf").rename(weights)
    return server, weights


@contextmanager
def open_llama():
    """Gives the server's URL."""
    server, weights = set_up()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    argv = [server, "-m", weights, "--host", "127.0.0.1", "--port", str(port), "-c", str(CONTEXT), "-np", "1"]
    argv += ["--threads", "1", "--temp", "0", "--jinja", "--chat-template-file", need_shared("model/tools.jinja")]

    def is_ready():
        assert process.poll() is None, (CACHE / "log").read_text()
        try:
            return httpx.get(f"{url}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with (CACHE / "log").open("wb") as log, subprocess.Popen(argv, stdout=log, stderr=log) as process:
        try:
            eventually(is_ready)
            yield url
        finally:
            process.kill()
