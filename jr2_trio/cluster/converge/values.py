"""The Secrets of an Instance, from this machine's environment and files.

What was minted by an earlier `jr2 up` (tokens, the CA, certificates, deploy keys) is read back from the cluster and
kept, so a second `up` writes the same bytes and restarts nothing.
"""

import json
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from jr2_harness.protocol.certificates import new_authority
from jr2_harness.protocol.custodian_settings import CustodianValues, KeyPair
from jr2_trio.analysis.effect_secrets import function_secrets
from jr2_trio.authoring.config import GitCredential, Issuer, Notify
from jr2_trio.authoring.config.section import located
from jr2_trio.authoring.repo_urls import scheme_of
from jr2_trio.cluster import names
from jr2_trio.cluster.converge import ssh_keys
from jr2_trio.cluster.converge.dialogue import Dialogue
from jr2_trio.cluster.converge.needs import Needs
from jr2_trio.cluster.kube.kinds import CONFIG_MAP, Object
from jr2_trio.cluster.kube.secrets import secret
from jr2_trio.cluster.programs import HELD_ROOTS, UPSTREAM_ROOTS, VALUES_KEY, PodSettings
from jr2_trio.sandbox.custody import custodian_values, trusted_roots
from jr2_trio.sandbox.pushing import push_credential
from jr2_trio.wire.errors import LoadError

AUTHORITY = "jr2-held-ca"
ORCHESTRATOR_ENV = "jr2-orchestrator-env"


def mint_tokens() -> dict[str, str]:
    return {
        "JR2_INSTANCE_TOKEN": secrets.token_hex(24),
        "JR2_PUBLISH_TOKEN": secrets.token_hex(24),
        "JR2_SIGNING_KEY": secrets.token_urlsafe(32),
    }


@dataclass(frozen=True)
class SecretValues:
    """Its methods raise `LoadError`, and no message of theirs holds a value."""

    needs: Needs
    namespace: str
    stored: Mapping[str, Mapping[str, bytes]]
    """The Secrets that are in the cluster now."""
    dialogue: Dialogue
    notes: list[str] = field(default_factory=list)
    """What to tell the user last."""

    @property
    def signing_key(self) -> bytes:
        return self.stored[names.INSTANCE_SECRET]["JR2_SIGNING_KEY"]

    @property
    def pod_settings(self) -> PodSettings:
        return PodSettings(self.needs.config, self.namespace, self.signing_key, None)

    def for_programs(self) -> list[Object]:
        """All but git's credentials."""
        needs = self.needs
        objects = [secret(ORCHESTRATOR_ENV, self._orchestrator_env()), self.trust()]
        objects += [secret(name, {VALUES_KEY: self.custodian(held)}) for name, held in needs.held.items()]
        if AUTHORITY in self.stored or any(needs.held.values()):
            objects.append(secret(AUTHORITY, {"ca.json": self._authority.model_dump_json()}))
        effectors = [*needs.sandbox_effectors, *filter(None, [needs.instance_effector])]
        for named in sorted({need.secrets for need in effectors}):
            values = {"secrets": {each.name: each.read() for each in needs.config.secrets if each.name in named}}
            objects.append(secret(names.effect_secret(named), {VALUES_KEY: json.dumps(values)}))
        if needs.instance_harness:
            objects.append(secret(names.INSTANCE_HARNESS, self.pod_settings.for_harness()))
        if needs.instance_effector:
            settings = self.pod_settings.for_effector(needs.instance_effector.origins)
            objects.append(secret(names.INSTANCE_EFFECTOR, settings))
        return objects

    def custodian(self, held: tuple[str, ...]) -> str:
        before = self.stored.get(names.held_secret(held), {}).get(VALUES_KEY)
        previous = CustodianValues.model_validate_json(before) if before else None
        return custodian_values(self.needs.config, held, lambda: self._authority, previous=previous).model_dump_json()

    def trust(self, name: str = names.TRUST) -> Object:
        roots = trusted_roots(self.needs.config, self.needs.root)
        data = {UPSTREAM_ROOTS: roots}
        if AUTHORITY in self.stored or any(self.needs.held.values()):
            data[HELD_ROOTS] = roots + self._authority.certificate
        return CONFIG_MAP.new(name, data=data)

    @cached_property
    def _authority(self) -> KeyPair:
        stored = self.stored.get(AUTHORITY)
        return KeyPair.model_validate_json(stored["ca.json"]) if stored else new_authority()

    def _orchestrator_env(self) -> dict[str, str]:
        config, named = self.needs.config, function_secrets(self.needs.charts.values())
        listed = {name: os.environ[name] for name in config.cluster.variables if name in os.environ}
        listed |= {hook.secret: hook.read() for hook in config.webhooks}
        for variables in (*map(Issuer.variables, config.issuers), *map(Notify.variables, config.notify)):
            listed |= variables
        return listed | {each.variable: each.read() for each in config.secrets if each.name in named}

    def for_git(self) -> list[Object]:
        """This may ask the user for an ssh key."""
        if not self.needs.workspaces:
            return []
        entries = {entry.match: entry for entry in reversed(self.needs.config.git.credentials)}
        clones = {match: self._clone_credential(entries.get(match or "")) for match in (*entries, None)}
        objects = [secret(names.git_secret(match), values) for match, values in clones.items() if values]
        return objects + list(self._push_secrets(clones))

    def _clone_credential(self, entry: GitCredential | None) -> dict[str, str]:
        values: dict[str, str] = {}
        if entry and entry.token and (token := os.environ.get(entry.token, "").strip()):
            values |= {"username": entry.username, "password": token}
        if key := self._ssh_key(entry):
            values |= {"identity": key.private, "identity.pub": key.public}
            if entry and entry.known_hosts:
                values["known_hosts"] = located(entry.known_hosts, self.needs.root).read_text("utf-8-sig")
        return values

    def _ssh_key(self, entry: GitCredential | None) -> ssh_keys.SshKey | None:
        """The entry's file; else the key that the cluster has; else, if a bound Repo needs one, the user's choice."""
        stored = self.stored.get(names.git_secret(entry.match if entry else None), {}).get("identity", b"").decode()
        if entry and entry.ssh_key and (file := located(entry.ssh_key, self.needs.root)).exists():
            key = ssh_keys.read(file)
            if key.private != stored:
                ssh_keys.warn_of_supplied(key, self.dialogue)
            return key
        if stored:
            return ssh_keys.parse(stored, "The ssh key in the cluster")
        git = self.needs.config.git
        for repo in self.needs.bound_repos:
            if scheme_of(repo.url) == "ssh" and git.credential_for(repo.identity) is entry:
                return ssh_keys.choose(repo.url, self.dialogue, self.notes)
        return None

    def _push_secrets(self, clones: Mapping[str | None, Mapping[str, str]]) -> Iterator[Object]:
        uses = self.needs.push_entries
        for entry in {entry.match: entry for entry, _ in uses}.values():
            repos = [repo for other, repo in uses if other is entry]
            key = None if entry.push else clones[entry.match].get("identity")
            schemes = _schemes(repo.url if repo else None for repo in repos)
            credential = push_credential(entry, self.needs.root, schemes=schemes, ssh_key=key)
            if credential.problem and any(repos):
                raise LoadError(f"{credential.problem}.")
            if credential.problem:
                self.dialogue.say(f"warning: pushes will be rejected: {credential.problem}.")
            elif credential.ssh_key and not credential.known_hosts.strip():
                self.dialogue.say(
                    f'warning: ssh pushes need the host\'s key: set GitCredential(match="{entry.match}", known_hosts=).'
                )
            values = {"pushes": {entry.match: credential.model_dump(mode="json")}}
            yield secret(names.push_secret(entry.match), {VALUES_KEY: json.dumps(values)})


def _schemes(urls: Iterable[str | None]) -> set[str]:
    """None stands for a url that a run will give."""
    return {scheme for url in urls for scheme in ([scheme_of(url)] if url else ["https", "ssh"])}
