"""The generated parts of the references in docs/. `python -m tests.references` writes them."""

from tests.needs import ROOT

from . import cli, config, http_api, python_api

MARKER = "<!-- The rest of this page is written by `python -m tests.references`. -->\n"
PAGES = {
    "cli.md": cli.cli,
    "http-api.md": http_api.http_api,
    "config.md": config.config,
    "api.md": python_api.python_api,
}


def current_text(page):
    written, _ = (ROOT / "docs" / page).read_text().split(MARKER)
    return f"{written}{MARKER}\n" + "\n\n".join(filter(None, PAGES[page]())) + "\n"
