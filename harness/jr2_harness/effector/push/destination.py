"""A remote as a push reaches it, and what git's refusals mean."""

from dataclasses import dataclass
from pathlib import Path

from jr2_harness.protocol.git_remote import Remote, remote_environment
from jr2_harness.protocol.push import PushCredential

from ..vault import Vault

_HINTS = {
    "Host key verification failed": "its ssh host key is not known; set known_hosts in git.credentials",
    "Permission denied (publickey": "it refused the ssh key",
    "Authentication failed": "it refused the token",
    "returned error: 403": "the token may not write to it",
    "returned error: 30": "its url redirects, and a push follows no redirect; give the url that it leads to",
    "(non-fast-forward)": "its branch has commits that this one lacks; fetch, then merge or rebase",
    "(stale info)": "its branch moved during the push",
}


@dataclass(frozen=True, slots=True)
class Destination:
    url: str
    """A path is where the Effector sees it."""
    env: dict[str, str]

    @classmethod
    def of(cls, vault: Vault, url: str, credential: PushCredential, private: Path) -> "Destination":
        """Any key's file goes in the folder `private`."""
        remote = Remote(
            vault.settings.local_repos.get(url, url),
            token=credential.token,
            username=credential.username,
            ssh_key=credential.ssh_key,
            known_hosts=credential.known_hosts,
            ca_bundle=vault.settings.ca_bundle,
        )
        env = remote_environment(remote, private) | credential.proxy | {"GIT_ALLOW_PROTOCOL": "https:ssh:file"}
        return cls(remote.url, env)


def hint_for(words: str) -> str:
    """To follow a reason; empty if git's words are not known."""
    return next((f": {hint}" for sign, hint in _HINTS.items() if sign in words), "")
