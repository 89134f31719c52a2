"""An Orchestrator with Workflows worth looking at, and a browser to look with."""

import contextlib

from playwright.sync_api import sync_playwright

from conformance.instances import MODEL_KEY, write_files, write_shared_instance
from conformance.orchestrators import Local
from tests.needs import ROOT, need_tool

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def open_orchestrator(folder, model, config=""):
    """Its repositories are those under `folder`. `config` is Python that gives more of the Config's `fields`."""
    root = write_shared_instance(folder / "instance", model_url=model.url, repos_url=str(folder))
    path = root / "jr2_config.py"
    path.write_text(f"fields = {{}}\n{config}\n" + path.read_text().replace("Config(", "Config(**fields,"))
    files = [*(ROOT / "tests/console/workflows").glob("*.py"), ROOT / "examples/basics/workflows/fix.py"]
    write_files(root / "workflows", {path.name: path for path in files})
    with contextlib.closing(Local(root, env={"ANTHROPIC_API_KEY": MODEL_KEY})) as orchestrator:
        orchestrator.start()
        yield orchestrator


@contextlib.contextmanager
def open_browser():
    program = need_tool("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_FLAGS) as browser:
        yield browser
