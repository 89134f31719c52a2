"""The Config itself."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from jr2_harness.protocol.egress import egress_entry
from jr2_harness.protocol.known_providers import KNOWN_PROVIDERS

from .cluster import Cluster
from .git import Git
from .operations import RunLimit, Schedule, Webhook
from .providers import Provider, built_in_providers
from .sandbox import Sandbox
from .secrets import SHORTEST, Secret, refuse_reserved
from .section import FileName, Period, Section, refuse_repeats
from .team import Caller, Issuer, Notify, web_url

_AgentVariable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$"), AfterValidator(refuse_reserved)]


class Config(Section):
    """What `jr2_config.py` defines as `config`."""

    name: str
    """The Instance's name, and its namespace in a cluster."""
    git: Git = Git()
    """Which credential opens which Repos."""
    secrets: Sequence[Secret] = ()
    """The secrets that Effects may name and Workspaces may hold."""
    providers: Sequence[Provider] = ()
    """One named like a built-in provider takes its place."""
    egress: Sequence[Annotated[str, AfterValidator(egress_entry)]] = ()
    """The hosts that an Agent's code may reach: `host`, `*.domain`, or either with `:port`."""
    ca_bundle: FileName | None = None
    """A PEM file of roots to trust, beside the system's."""
    env: Mapping[_AgentVariable, str] = {}
    """Variables for Agents and their commands. These are not secret."""
    retention: Period = "7d"
    """How long an ended run is kept, unless it has the only copy of some work."""
    keep_unpublished: Period | None = None
    """How long an ended run is kept if it has commits or files that were not pushed. By default, for good."""
    keep_tool_results: bool = False
    """Whether a conversation shows what its Agent's tools gave, cut and with the Config's secrets scrubbed."""
    run_limits: Sequence[RunLimit] = ()
    """How many runs of a Workflow may be live at once."""
    schedules: Sequence[Schedule] = ()
    """Runs that start by the clock."""
    webhooks: Sequence[Webhook] = ()
    """Signed requests that start runs or answer Gates."""
    callers: Sequence[Caller] = ()
    """People and systems with tokens of their own, and what each may do."""
    issuers: Sequence[Issuer] = ()
    """OpenID Connect providers whose tokens are taken."""
    open_routes: bool | None = None
    """Whether Workflows and the states of runs can be seen with no token. By default, only with no Caller or Issuer."""
    notify: Sequence[Notify] = ()
    """Who is told when a Gate opens or a run ends badly."""
    console_url: Annotated[str, AfterValidator(web_url)] | None = None
    """Where people reach the Console, for the links in notices."""
    allowed_hosts: Sequence[Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]+$"), AfterValidator(str.lower)]] = ()
    """The names, beside `localhost`, that a port on loopback answers to, such as that of a proxy in front of it."""
    metrics: bool = False
    """Whether to count what runs do, and serve `GET /metrics`."""
    sandbox: Sandbox = Sandbox()
    """Defaults and limits for every Sandbox."""
    cluster: Cluster = Cluster()
    """What `jr2 up` needs to know of the cluster."""

    @field_validator("name")
    @classmethod
    def _is_a_label(cls, name: str) -> str:
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
            raise ValueError('give up to 63 lower-case letters, digits and inner hyphens, such as "my-agents"')
        return name

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        refuse_repeats("the secret", (secret.name for secret in self.secrets))
        refuse_repeats("the provider", (provider.name for provider in self.providers))
        refuse_repeats("the schedule", (schedule.name for schedule in self.schedules))
        refuse_repeats("the webhook", (webhook.name for webhook in self.webhooks))
        refuse_repeats("the Caller", (caller.name for caller in self.callers))
        refuse_repeats("the Issuer name", (issuer.name for issuer in self.issuers))
        refuse_repeats("the Issuer", (f"{issuer.url} for {issuer.audience}" for issuer in self.issuers))
        refuse_repeats("the receiver", (receiver.name for receiver in self.notify))
        return self

    @model_validator(mode="after")
    def _notices_have_a_link(self) -> Self:
        if self.notify and self.console_url is None:
            raise ValueError('notify needs console_url for its links, such as console_url="http://127.0.0.1:4000"')
        return self

    @model_validator(mode="after")
    def _env_holds_no_secret(self) -> Self:
        guarded = {variable: os.environ.get(variable, "") for variable in self.secret_variables()}
        for name, value in self.env.items():
            if self.secret(name) is not None:
                raise ValueError(f"env sets {name}, which is also the name of a secret; keep one")
            for variable, secret in guarded.items():
                if len(secret) >= SHORTEST and secret in value:
                    raise ValueError(
                        f"env gives Agents the value of {variable}, in {name}. "
                        "Use Secret(name=..., hosts=[...]) to let them use it unseen"
                    )
        return self

    @property
    def has_open_routes(self) -> bool:
        return not (self.callers or self.issuers) if self.open_routes is None else self.open_routes

    def secret(self, name: str) -> Secret | None:
        return next((secret for secret in self.secrets if secret.name == name), None)

    def all_providers(self) -> dict[str, Provider]:
        """The built-in providers, as the environment now has them, and those listed, by name."""
        return {provider.name: provider for provider in (*built_in_providers(), *self.providers)}

    def secret_variables(self) -> set[str]:
        """Every environment variable from which this Config takes a secret."""
        names = {
            *(f"{known.prefix}_API_KEY" for known in KNOWN_PROVIDERS.values()),
            *(secret.variable for secret in self.secrets),
            *(webhook.secret for webhook in self.webhooks),
            *(issuer.client_secret for issuer in self.issuers),
            *(variable for receiver in self.notify for variable in (receiver.url, receiver.secret)),
            *(provider.key for provider in self.providers),
            *(token for entry in self.git.credentials for token in (entry.token, entry.push_token)),
        }
        return {name for name in names if name is not None}
