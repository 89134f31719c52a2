"""Whether a push is allowed, and the credentials that an Effector needs for it. Both back ends use this."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from jr2_harness.protocol.contents import repo_of_lfs_server
from jr2_harness.protocol.push import PushCredential
from jr2_trio.analysis.effect_secrets import effects_of
from jr2_trio.authoring.config import Config, GitCredential
from jr2_trio.authoring.config.secrets import SHORTEST, fits_a_header
from jr2_trio.authoring.config.section import located
from jr2_trio.authoring.effects.push import Push
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.authoring.repo_urls import parse_url
from jr2_trio.authoring.wrappers.workspace_options import WorkspaceOptions

from .port import Attached

USERS_HOSTS = "~/.ssh/known_hosts"


def push_refusal(push: Push, url: str, config: Config, *, local_paths: bool = True) -> str | None:
    """Why this Config does not let `push` go to `url`, if so. It reads no secret."""
    repo = parse_url(url)
    entry = config.git.credential_for(repo.identity)
    if repo.scheme in ("http", "git"):
        problem = f"{repo.scheme}:// is not encrypted. Use an https or ssh url"
    elif repo.scheme == "file" and not local_paths:
        problem = "a pod cannot reach a path on this machine. Use an https or ssh url"
    elif entry is None:
        credential = {"https": ', token="GIT_TOKEN"', "ssh": ', ssh_key="~/.ssh/id_ed25519"'}.get(repo.scheme, "")
        problem = f'no credential matches. Add GitCredential(match="{repo.identity}"{credential}) to the Config'
    elif lacking := _lacking(push, repo.scheme, entry):
        problem = f'GitCredential(match="{entry.match}") needs {lacking}'
    else:
        return None
    return f"{push.name} cannot push to {url}: {problem}."


def push_refusals(
    options: WorkspaceOptions, urls: Mapping[str, str], config: Config, *, local_paths: bool = True
) -> Iterator[str]:
    """For each Push of a Workspace's body, given the urls that are known so far, by Repo Slot."""
    slots = list(options.slots)
    for push in pushes_of(options):
        if slots and push.slot is None and len(slots) > 1:
            yield f"{push.name} must name one of the Repo Slots with slot=: {', '.join(slots)}."
        elif slots and push.slot not in (None, *slots):
            yield f"{push.name} names the Repo Slot {push.slot!r}, but the Workspace has: {', '.join(slots)}."
        elif slots and (url := urls.get(push.slot or slots[0])):
            yield from filter(None, [push_refusal(push, url, config, local_paths=local_paths)])


def pushes_of(options: WorkspaceOptions) -> list[Push]:
    """Those of a Workspace nested in this one go to its own Repos."""
    body = compiled(options.inner)
    nested = effects_of(c for c in body.family() if isinstance(getattr(c.source, "wrapper", None), WorkspaceOptions))
    return [slot for slot in effects_of([body]) if isinstance(slot, Push) and slot not in nested]


def _lacking(push: Push, scheme: str, entry: GitCredential) -> str | None:
    if scheme == "https" and entry.push_token is None:
        return "a token, for an https url"
    if scheme == "ssh" and entry.push_ssh_key is None:
        return "an ssh_key, for an ssh url"
    if push.sign and entry.sign is None:
        return "sign=GitSigning(...), to sign"
    if push.squash and entry.sign is None and entry.committer is None:
        return "committer=GitIdentity(...), to squash"
    return None


def member_urls(attached: Attached | None, slot: str) -> dict[str, str]:
    """Where else a push of this slot may write, its submodules and LFS servers; and for each, the url of its Repo."""
    contents = attached.contents.get(slot) if attached else None
    urls = (url for member in (contents.members if contents else ()) for url in (member.url, member.lfs_push_url))
    return {url: repo_of_lfs_server(url) for url in urls if url}


def push_credentials(
    config: Config, instance: Path, urls: Iterable[str], seen_hosts: Path
) -> dict[str, PushCredential]:
    """For an Effector on this machine: what pushes to these urls need, and no more."""
    seen = seen_hosts.read_text() if seen_hosts.exists() else ""
    proxy = {name: value for name, value in os.environ.items() if name.upper() in ("HTTPS_PROXY", "NO_PROXY")}
    matched = [(config.git.credential_for(repo.identity), repo.scheme) for repo in map(parse_url, urls)]
    return {
        entry.match: push_credential(
            entry, instance, schemes={s for other, s in matched if other is entry}, seen_hosts=seen
        ).model_copy(update={"proxy": proxy})
        for entry, _ in matched
        if entry is not None
    }


def push_credential(
    entry: GitCredential,
    instance: Path,
    *,
    schemes: Collection[str] = ("https", "ssh"),
    seen_hosts: str = "",
    ssh_key: str | None = None,
) -> PushCredential:
    """An entry with its values; or, if one cannot be read, with a `problem`.

    `seen_hosts` has the ssh host keys that clones took on first use, which count unless the entry has
    `known_hosts`. `ssh_key` is a key's text, to use in place of the entry's file.
    """
    sign, committer = entry.sign, entry.committer
    key_file = entry.push_ssh_key if "ssh" in schemes else None
    signing_file = sign and (sign.ssh_key or sign.gpg_key)
    try:
        return PushCredential(
            username=entry.username,
            token=_token(entry.push_token) if entry.push_token and "https" in schemes else None,
            ssh_key=ssh_key or (_key(located(key_file, instance)) if key_file else None),
            known_hosts=_known_hosts(entry, instance, seen_hosts) if key_file else "",
            signing_key=_key(located(signing_file, instance)) if signing_file else None,
            signing_format="openpgp" if sign and sign.gpg_key else "ssh",
            signer=(sign.name, sign.email) if sign else None,
            committer=(committer.name, committer.email) if committer else None,
        )
    except _Unreadable as error:
        return PushCredential(problem=f'GitCredential(match="{entry.match}"): {error}')


class _Unreadable(Exception):
    pass


def _token(variable: str) -> str:
    token = os.environ.get(variable, "").strip()
    if not token:
        raise _Unreadable(f"{variable} is not set. Add it to .env, and start the Orchestrator again")
    if len(token) < SHORTEST or not fits_a_header(token):
        raise _Unreadable(f"{variable} must be {SHORTEST} or more characters of printable ASCII")
    return token


def _key(file: Path) -> str:
    key = _text(file)
    if "PRIVATE KEY" not in key:
        raise _Unreadable(f"{file} must hold a private key, as text. Export a GPG key with --armor")
    return key


def _known_hosts(entry: GitCredential, instance: Path, seen_hosts: str) -> str:
    file = located(entry.known_hosts or USERS_HOSTS, instance)
    if entry.known_hosts:
        return _text(file)
    return f"{_text(file) if file.exists() else ''}\n{seen_hosts}"


def _text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise _Unreadable(f"cannot read {file}: {error.strerror}") from None
