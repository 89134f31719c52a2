"""The Console's files, and the policy that they are served under."""

from importlib import resources
from pathlib import PurePath

from werkzeug.datastructures import MIMEAccept

from jr2_trio.server.responses import WholeResponse
from jr2_trio.wire.errors import NotFound

# Trusted Types with no policy: the browser itself refuses to parse any string as markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
    "vary": "accept",
}
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def wants_page(accepted: MIMEAccept) -> bool:
    """Whether the caller would rather have HTML than JSON, as a browser would."""
    return accepted.best_match(["application/json", "text/html"]) == "text/html"


def page() -> WholeResponse:
    return asset("index.html")


def asset(name: str) -> WholeResponse:
    """The name is looked up among the files, and never joined to a path."""
    diagram = resources.files("jr2_trio.analysis.diagram").joinpath("diagram.css")
    for file in (diagram, *resources.files(__package__).joinpath("assets").iterdir()):
        if file.name == name and (suffix := PurePath(name).suffix) in _TYPES:
            return served(file.read_bytes(), suffix)
    raise NotFound(f"the Console has no file {name!r:.100}")


def served(content: bytes, suffix: str) -> WholeResponse:
    return WholeResponse(content, {"content-type": f"{_TYPES[suffix]}; charset=utf-8", **_HEADERS})
