"""What an Effector is started with. The secrets are apart, in `EffectorValues`."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field

from .confinement import SizeLimits
from .push import PushCredential

_DEFAULT_PORTS = {"http": 80, "https": 443}


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)


class EffectorValues(_Strict):
    """All that an Effector must keep to itself."""

    key: str = Field(min_length=16, repr=False)
    """Signs the wire."""
    secrets: dict[str, str] = Field(default_factory=dict, repr=False)
    """The secrets that an order may name."""
    pushes: dict[str, PushCredential] = Field(default_factory=dict)
    """By the `match` of their entries."""


class EffectorSettings(_Strict):
    listen: str
    values: Path
    """`EffectorValues` as JSON. It is read once, so a pipe will do."""
    scratch: Path
    """A folder of its own, which no Agent can see. It is emptied at every start."""
    origins: dict[str, tuple[str, ...]] | None = None
    """Where requests may go, as `origin_of` writes it, and which secrets may go there. None sets no limit."""
    readable: tuple[str, ...] = ()
    """Where tools live, beside the system's folders, for a command with secrets."""
    repos: Path = Path("/repos")
    """The folder of the Repo caches."""
    local_repos: dict[str, str] = Field(default_factory=dict)
    """For a Repo whose url is a path, where this program sees it, if not at that path."""
    limits: SizeLimits | None = None
    """For what it runs, where the kernel enforces no Size."""
    landlock_required: bool = True
    ca_bundle: Path | None = None
    """Roots to trust, beside the system's."""


def origin_of(url: str) -> str:
    """`scheme://host`, with a port unless it is the default. A `ValueError` reads on from "the url"."""
    if not isinstance(url, str) or re.search(r"[\x00-\x20\x7f\\]", url):
        raise ValueError("must be text with no space, backslash or control character")
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ValueError("has a malformed host") from None
    if parts.scheme not in _DEFAULT_PORTS:
        raise ValueError("must start with http:// or https://")
    if "@" in parts.netloc:
        raise ValueError("cannot hold a user or password. Use auth=basic(...)")
    if not re.fullmatch(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?", parts.netloc):
        raise ValueError("needs a literal host, and a port that is a number")
    host = f"[{parts.hostname}]" if parts.netloc.startswith("[") else parts.hostname
    port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}"
