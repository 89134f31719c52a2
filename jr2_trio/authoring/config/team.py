"""Who may use an Orchestrator, and who is told what waits for them."""

import ipaddress
import os
from collections.abc import Sequence
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from jr2_trio.wire.callers import INSTANCE, METRICS, PUBLISHER, SCOPES, Scope, WorkflowNames
from jr2_trio.wire.errors import LoadError

from .secrets import secret_in, signing_key_in
from .section import Section, Variable, refuse_repeats


def _all_or_a_list(value: object) -> object:
    if isinstance(value, str) and value != "all":
        raise ValueError(f'give "all" or a list of Workflows, such as [{value!r}]')
    return value


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def web_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not url.isprintable():
        raise ValueError('give a whole URL, such as "https://example.com"')
    return url


def trusted_url(url: str) -> str:
    if urlsplit(web_url(url)).scheme != "https" and not is_loopback(url):
        raise ValueError("give an https URL, since whoever could change its answers could log in as anybody")
    return url


_Name = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$")]
_Text = Annotated[str, Field(min_length=1)]
_Workflows = Annotated[WorkflowNames, BeforeValidator(_all_or_a_list)]
_TrustedUrl = Annotated[str, AfterValidator(trusted_url)]


class _Scoped(Section):
    name: str
    start: _Workflows = ()
    """The Workflows whose runs it may start and resume. A wrapper's name covers its named Charts."""
    read: _Workflows = ()
    """Those whose runs it may read: context, feeds, history, conversations, work, audit and usage."""
    answer: _Workflows = ()
    """Those whose Gates it may see and answer."""
    cancel: _Workflows = ()
    """Those whose runs it may cancel."""
    steer: _Workflows = ()
    """Those whose Agents it may steer."""

    @property
    def may(self) -> dict[Scope, WorkflowNames]:
        return {scope: getattr(self, scope) for scope in SCOPES if getattr(self, scope)}


class Caller(_Scoped):
    """A person or a system with a token of its own, which `jr2 caller token NAME` makes."""

    name: _Name
    """It is recorded as `token/<name>`."""
    groups: Sequence[_Text] = ()
    """Names by which a Gate's `by=` may mean it. They add no scope."""

    @field_validator("name")
    @classmethod
    def _is_free(cls, name: str) -> str:
        if name in (INSTANCE.name, PUBLISHER.name, METRICS.name):
            raise ValueError(f"{name} is one of jr2's own tokens; choose another name")
        return name


class Group(_Scoped):
    """What the members of one of an Issuer's groups may do. A person's groups add up."""

    name: _Text
    """As it is in the token's claim."""


class Issuer(Section):
    """An OpenID Connect provider, whose tokens are taken as Callers."""

    url: _TrustedUrl
    """Exactly as it is in a token's `iss`."""
    audience: _Text
    """What a token's `aud` must hold. With `login`, the client id."""
    groups: Sequence[Group] = Field(min_length=1)
    """A person in none of these may do nothing."""
    name: _Name = "jwt"
    """A person is recorded as `<name>/<name claim>`. Each Issuer needs its own."""
    jwks: _TrustedUrl | None = None
    """Where its keys are; by default, where its discovery document says."""
    name_claim: _Text = "sub"
    """The claim that says who it is. Choose one that people cannot change."""
    shown_claim: _Text = "email"
    """The claim to show beside that."""
    groups_claim: _Text = "groups"
    """The claim that lists a person's groups. Dots reach into objects."""
    login: bool = False
    """Whether the Console offers to log in here."""
    login_scopes: Sequence[_Text] = ("openid", "email", "profile")
    """What the Console asks for. Some providers send groups only if `groups` is among them."""
    client_secret: Variable | None = None
    """The variable that holds the client's secret, for a provider that has no public clients."""

    @model_validator(mode="after")
    def _is_distinct(self) -> Self:
        if self.name in ("token", "hook", "schedule", "jr2"):
            raise ValueError(f"jr2 records its own Callers under {self.name}; choose another name")
        refuse_repeats("the group", (group.name for group in self.groups))
        return self

    def read_secret(self) -> str | None:
        return self.client_secret and secret_in(f"Issuer {self.name}", self.client_secret)

    def variables(self) -> dict[str, str]:
        """What the Orchestrator's environment needs. Raises a `LoadError` that never shows it."""
        return {self.client_secret: self.read_secret() or ""} if self.client_secret else {}


class Notify(Section):
    """A receiver of notices: that a Gate has opened, or that a run has ended badly."""

    name: _Name
    """Notices wait under this name until it takes them."""
    url: Variable
    """The variable that holds its URL, since such a URL is a secret."""
    format: Literal["slack", "standard"] = "slack"
    """A message for Slack and its like, or JSON that is signed by Standard Webhooks."""
    secret: Variable | None = None
    """For `standard`, the variable that holds the signing secret."""
    workflows: _Workflows = "all"
    """Whose runs it hears of."""
    on: Sequence[Literal["gate", "failure"]] = Field(default=("gate", "failure"), min_length=1)
    """A failure is a run that ends `failed`, `error` or `drifted`."""

    @model_validator(mode="after")
    def _signs_if_standard(self) -> Self:
        if (self.format == "standard") != (self.secret is not None):
            raise ValueError('format="standard" needs secret=, and no other format takes one')
        return self

    def read_url(self) -> str:
        """From this process's environment. Raises a `LoadError` that never shows it."""
        try:
            return web_url(secret_in(f"Notify {self.name}", self.url))
        except ValueError:
            raise LoadError(f"Notify {self.name}: the variable {self.url} must hold an http or https URL.") from None

    def key(self) -> bytes | None:
        return signing_key_in(f"Notify {self.name}", self.secret) if self.secret else None

    def variables(self) -> dict[str, str]:
        """What the Orchestrator's environment needs. Raises as `read_url` does."""
        self.read_url(), self.key()
        return {name: os.environ[name] for name in (self.url, self.secret) if name}
