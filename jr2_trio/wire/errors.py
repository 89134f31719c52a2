"""The errors that jr2 raises on purpose. Each message names the cause and the fix.

Jr2Error
├── LoadError          a Machine, a Config or an Instance that cannot be loaded
├── DriftError         stored runs that no longer fit their Machines
├── StoreError         a store that cannot be opened, read or written
└── RequestError       a refused request; the same class in process and over HTTP
    ├── BadRequest     400
    ├── Unauthorized   401
    ├── Forbidden      403
    ├── NotFound       404
    ├── Conflict       409
    ├── TooLarge       413
    ├── Unprocessable  422
    ├── TooMany        429
    └── Unavailable    503
        └── NoAnswer   the request may have been done
"""

from typing import ClassVar


class Jr2Error(Exception):
    """The base of every error that jr2 raises on purpose."""


class LoadError(Jr2Error):
    """A Machine, a Config or an Instance cannot be loaded. `problems` has one line for each cause."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class DriftError(Jr2Error):
    """Stored runs no longer fit their Machines."""


class StoreError(Jr2Error):
    """The store cannot be opened, read or written."""


class RequestError(Jr2Error):
    """A request was refused. `details` holds the other fields of the HTTP answer, under their wire names."""

    status: ClassVar[int] = 500

    def __init__(self, message: str, /, **details: object) -> None:
        super().__init__(message)
        self.details = details


class BadRequest(RequestError):
    """The request is malformed, or its payload does not fit the schema."""

    status = 400


class Unauthorized(RequestError):
    """The token is missing or unknown."""

    status = 401


class Forbidden(RequestError):
    """The token does not open this route."""

    status = 403


class NotFound(RequestError):
    """There is no such Workflow, run or open Gate."""

    status = 404


class Conflict(RequestError):
    """The request is well formed, but is not taken now."""

    status = 409


class TooLarge(RequestError):
    """The request is past a limit of size."""

    status = 413


class Unprocessable(RequestError):
    """A Chart or an Assembly was refused; `details["report"]` lists why."""

    status = 422


class TooMany(RequestError):
    """The request is past a limit of rate or count."""

    status = 429


class Unavailable(RequestError):
    """The Orchestrator cannot take the request now. Nothing was done, so it is safe to ask again."""

    status = 503


class NoAnswer(Unavailable):
    """The answer was lost, so the request may have been done. Repeat it with its key."""
