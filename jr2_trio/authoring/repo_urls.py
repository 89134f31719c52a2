"""Repo urls: which are accepted, and the identity that all spellings of one repository share.

The identity decides which credential a url may use, so it must name what git will really ask for.
"""

import hashlib
import posixpath
import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote, urlsplit

Scheme = Literal["https", "http", "ssh", "git", "file"]

_SCHEMES: dict[str, tuple[Scheme, int | None]] = {
    "https": ("https", 443),
    "http": ("http", 80),
    "ssh": ("ssh", 22),
    "git+ssh": ("ssh", 22),
    "git": ("git", 9418),
    "file": ("file", None),
}
_SCP = re.compile(r"(?:[\w][\w.-]*@)?(?P<host>\[[0-9a-fA-F:.]+\]|[^/:@]+):(?P<path>[^:].*)?")
_HOST = re.compile(r"\w[\w.-]*|\[[0-9a-f:.]+\]")
_CREDENTIAL = re.compile(
    r"[^/]*://[^/]*:[^/]*@"  # a password
    r"|\s*https?://([^/@]{30,}|(glpat-|gh[a-z]_|github_pat_)[^/@]*)@"  # a token as the user
    r"|\s*https?://[^?]*\?(.*&)?(access_|private_)?token=",
    re.IGNORECASE,
)
_FORMS = "Give https://host/path, git@host:path, ssh://host/path or an absolute path."
_LONGEST = 2048


@dataclass(frozen=True, slots=True)
class RepoUrl:
    scheme: Scheme
    host: str
    """In lower case, with its port unless that is the scheme's default. Empty for a local path."""
    path: str
    """Absolute, with no empty, `.` or `..` segment."""

    @property
    def identity(self) -> str:
        return self.host + self.path.removesuffix(".git").rstrip("/")


def holds_credential(url: str) -> bool:
    return _CREDENTIAL.match(url) is not None


def parse_url(url: str) -> RepoUrl:
    """Raises `ValueError`, with a message that never holds a password."""
    if len(url) > _LONGEST:
        raise ValueError(f"a Repo url has at most {_LONGEST} characters; this one has {len(url)}.")
    if holds_credential(url):
        raise ValueError("a Repo url may not hold a password or a token. Name it in git.credentials.")
    parsed = _parse(url) if url.isprintable() and url == url.strip() and not url.startswith("-") else None
    if parsed is None or (parsed.scheme != "file" and not _HOST.fullmatch(re.sub(r":\d+$", "", parsed.host))):
        raise ValueError(f"{url!r} is not a Repo url. {_FORMS}")
    if parsed.identity == parsed.host:
        raise ValueError(f"{url!r} has no path to a repository. {_FORMS}")
    return parsed


def identity_of(url: str) -> str:
    return parse_url(url).identity


def scheme_of(url: str) -> Scheme:
    return parse_url(url).scheme


def key_of(identity: str) -> str:
    """The name of the Repo's cache: a DNS label."""
    slug = re.sub(r"[^a-z0-9]+", "-", identity.rpartition("/")[2].lower())[:40].strip("-")
    return f"{slug or 'repo'}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def _parse(url: str) -> RepoUrl | None:
    if url.startswith("/"):
        return RepoUrl("file", "", _normal(url))
    if "://" not in url:
        scp = _SCP.fullmatch(url)
        return RepoUrl("ssh", scp["host"].lower(), _normal(scp["path"] or "")) if scp else None
    try:
        parts = urlsplit(url)
        scheme, default_port = _SCHEMES[parts.scheme]
        port = parts.port
    except (KeyError, ValueError):
        return None
    # Servers decode a path before they resolve it, and some take a backslash for a slash.
    path = unquote(parts.path)
    if re.search(r"[?#\\%]", unquote(url)) or not path.isprintable() or parts.netloc.count("@") > 1:
        return None
    if scheme == "file":
        return None if parts.netloc else RepoUrl("file", "", _normal(path))
    host = parts.hostname or ""
    host = f"[{host}]" if ":" in host else host
    return RepoUrl(scheme, host if port in (None, default_port) else f"{host}:{port}", _normal(path))


def _normal(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))
