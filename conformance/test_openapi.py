"""`GET /openapi.json` describes the API that is really served."""

import re
import subprocess
import sys

import pytest

from .orchestrators import clean_environment
from .reference import ROUTES

pytestmark = pytest.mark.long

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Feeds never end, a cancel would end the run that the rest are aimed at, and it cannot write an archive.
LEFT_OUT = "^(observe_workflow|observe_run|watch_run|cancel_run|publish_assembly|read_openapi)$"


def band_of(tag):
    """The reference has one band for all that a Caller's scope or the Instance token opens."""
    word = tag.split()[0].rstrip(",").lower()
    return {"public": "open", "scope": "instance", "any": "instance"}.get(word, word)


def test_the_document_has_every_route_of_the_reference_in_its_band(jr2):
    paths = jr2.http.get("/openapi.json").json()["paths"]
    bands = {
        f"{method.upper()} {re.sub(r'{(.*?)}', ':', path)}": band_of(operation["tags"][0])
        for path, methods in paths.items()
        for method, operation in methods.items()
    }
    assert {re.sub(r":\w+", ":", route): band for route, (band, _) in ROUTES.items()}.items() <= bands.items()


@pytest.mark.lengthy
def test_schemathesis_finds_no_answer_that_the_document_does_not_allow(jr2, tmp_path):
    run = jr2.start_run("review")
    (tmp_path / "schemathesis.toml").write_text(
        f'headers = {{ Authorization = "Bearer ${{TOKEN}}" }}\n'
        f'[parameters]\n"path.runId" = "{run}"\n"path.name" = "review"\n"path.gate" = "waiting"\n'
    )
    options = {
        "--checks": CHECKS,
        "--phases": "fuzzing",
        "--max-examples": "3",
        "--seed": "1",
        "--generation-database": "none",
        "--suppress-health-check": "all",
        "--exclude-operation-id-regex": LEFT_OUT,
    }
    program = "from schemathesis.cli import schemathesis; schemathesis()"
    command = [sys.executable, "-c", program, "run", f"{jr2.url}/openapi.json"]
    done = subprocess.run(
        [*command, *(word for option in options.items() for word in option)],
        cwd=tmp_path,
        env={**clean_environment(), "TOKEN": jr2.token, "NO_PROXY": "*", "no_proxy": "*"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
