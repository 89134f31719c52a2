"""From a Config to what a Custodian is started with, and what its Agents are shown. Both back ends use this.

`held` is always the names that one Workspace's wrapper lists. Each function raises `LoadError`, and none of
its messages has a secret in it.
"""

import os
import re
import ssl
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path

import certifi

from jr2_harness.protocol.custodian_settings import (
    CustodianSettings,
    CustodianValues,
    HeldSecret,
    KeyPair,
    ModelRoute,
    stand_in,
)
from jr2_harness.protocol.disk import replace_file
from jr2_harness.protocol.egress import target_of
from jr2_trio.authoring.config import Config, Secret
from jr2_trio.authoring.config.secrets import TRUST_VARIABLES, fits_a_header
from jr2_trio.authoring.config.section import located
from jr2_trio.wire.errors import LoadError

from .tokens import bearer_digest

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


def held_secrets(config: Config, held: Sequence[str]) -> list[Secret]:
    """The Config's entries for these names, which must all be fit to hold together."""
    secrets = []
    for name in held:
        secret = config.secret(name)
        if secret is None or not secret.hosts:
            raise LoadError(
                f"A Workspace holds the secret {name}, so Config's secrets must say where it may be sent: "
                f'Secret(name="{name}", hosts=["api.example.com"]).'
            )
        secrets.append(secret)
    for one, other in combinations(secrets, 2):
        hosts, headers = {*one.hosts} & {*other.hosts}, {*one.headers} & {*other.headers}
        if hosts and headers:
            raise LoadError(
                f"A Workspace holds both {one.name} and {other.name}, for the header {min(headers)} of "
                f"{min(hosts)}. Give each its own headers=, or hold only one."
            )
    return secrets


def custodian_settings(
    config: Config,
    *,
    sandbox: str | None,
    held: Sequence[str],
    roots: str,
    control: str,
    control_secret: str,
    proxy: str | None,
    orchestrator: str,
    token_file: Path,
    values: Path,
    health: str | None = None,
    narrowed: Sequence[str] | None = None,
) -> CustodianSettings:
    """`roots` is from `trusted_roots`. This reads no secret and no file."""
    models = {
        name: ModelRoute(
            base_url=provider.base_url,
            key_name=provider.key,
            key_header="x-api-key" if provider.api == "anthropic-messages" else "authorization",
        )
        for name, provider in config.all_providers().items()
    }
    bound = tuple(
        HeldSecret(name=each.name, hosts=(*each.hosts,), headers=(*each.headers,), paths=(*each.paths,))
        for each in held_secrets(config, held)
    )
    return CustodianSettings(
        control=control,
        control_secret_sha256=bearer_digest(control_secret),
        orchestrator=orchestrator,
        token_file=token_file,
        values=values,
        sandbox=sandbox,
        models=models,
        proxy=proxy,
        egress=tuple(config.egress),
        narrowed=None if narrowed is None else tuple(narrowed),
        held=bound,
        roots=roots,
        health=health,
    )


def custodian_values(
    config: Config, held: Sequence[str], authority: Callable[[], KeyPair], *, previous: CustodianValues | None = None
) -> CustodianValues:
    """The secrets, from this process's environment. `authority` is called only if one is held.

    Leaves of `previous` that are still good are kept, so that the result changes only when it must.
    """
    secrets = held_secrets(config, held)
    leaves = {}
    if hosts := {target_of(host, 443).host for secret in secrets for host in secret.hosts}:
        from jr2_harness.protocol.certificates import leaf_for

        signer, old = authority(), previous.leaves if previous else {}
        leaves = {host: leaf_for(host, signer, previous=old.get(host)) for host in sorted(hosts)}
    return CustodianValues(model_keys=_model_keys(config), held={s.name: s.read() for s in secrets}, leaves=leaves)


def behind_this_proxy(values: CustodianValues) -> CustodianValues:
    """For a Custodian on this machine, which must leave the network as this process would."""
    proxy, direct = (os.environ.get(n.lower()) or os.environ.get(n) for n in ("HTTPS_PROXY", "NO_PROXY"))
    return values.model_copy(update={"outer_proxy": proxy or None, "no_proxy": direct or ""})


def _model_keys(config: Config) -> dict[str, str]:
    keys = {}
    for name, provider in config.all_providers().items():
        if key := os.environ.get(provider.key or "", "").strip():
            if not fits_a_header(key):
                raise LoadError(f"{provider.key} has a character that no key has. Copy the key again.")
            keys[name] = key
    return keys


def stored_authority(file: Path) -> KeyPair:
    """The Instance's CA, which is made on first use and never replaced."""
    if not file.exists():
        from jr2_harness.protocol.certificates import new_authority

        replace_file(file, new_authority().model_dump_json())
    return KeyPair.model_validate_json(file.read_bytes())


def trusted_roots(config: Config, instance: Path) -> str:
    """This machine's roots and the Config's `ca_bundle`, as PEM. With the CA's certificate added, it is the
    bundle for a Sandbox that holds a secret.
    """
    roots = _certificates(Path(ssl.get_default_verify_paths().cafile or certifi.where()))
    if config.ca_bundle is None:
        return roots
    file = located(config.ca_bundle, instance)
    try:
        extra = _certificates(file)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=extra)
    except (ssl.SSLError, ValueError):
        raise LoadError(f"Config.ca_bundle: {file} must hold certificates in PEM form.") from None
    except OSError as error:
        raise LoadError(f"Config.ca_bundle: cannot read {file}: {error.strerror}.") from None
    return roots + extra


def _certificates(file: Path) -> str:
    # Only the certificates: a bundle often has a private key beside them, and this text goes to Agents.
    return "".join(f"{found.decode()}\n" for found in _CERTIFICATE.findall(file.read_bytes()))


def agent_environment(config: Config, held: Sequence[str], bundle: str) -> dict[str, str]:
    """For the code that an Agent runs. `bundle` is the path at which it sees the roots to trust."""
    return {**config.env, **dict.fromkeys(TRUST_VARIABLES, bundle), **{name: stand_in(name) for name in held}}
