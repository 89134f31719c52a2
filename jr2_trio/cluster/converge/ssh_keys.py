"""The ssh key with which the cluster clones. Which key that is, is the user's choice."""

import base64
import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from jr2_trio.cluster.converge.dialogue import Dialogue
from jr2_trio.wire.errors import LoadError

_CHOICES = (
    "Generate a deploy key, which is kept only in the cluster (recommended)",
    "Use a key file on this machine",
    "Paste a private key",
)


@dataclass(frozen=True, slots=True)
class SshKey:
    private: str = field(repr=False)
    public: str

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(base64.b64decode(self.public.split()[1])).digest()
        return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def generate() -> SshKey:
    key = Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    return parse(key.decode(), "The generated key")


def parse(text: str, source: str) -> SshKey:
    private = "\n".join(text.strip().splitlines()) + "\n"
    is_openssh = "BEGIN OPENSSH PRIVATE KEY" in private
    load = serialization.load_ssh_private_key if is_openssh else serialization.load_pem_private_key
    try:
        public = load(private.encode(), None).public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    except TypeError:
        raise LoadError(f"{source} has a passphrase, which no pod could type. Use a key without one.") from None
    except (ValueError, UnsupportedAlgorithm):
        raise LoadError(f"{source} is not an ssh private key. Give the private half, not the .pub file.") from None
    return SshKey(private, public.decode())


def read(file: Path) -> SshKey:
    try:
        return parse(file.read_text("utf-8-sig", errors="replace"), str(file))
    except OSError as error:
        raise LoadError(f"cannot read {file}: {error.strerror}.") from None


def warn_of_supplied(key: SshKey, dialogue: Dialogue) -> None:
    dialogue.say(
        f"warning: the ssh key {key.fingerprint} is copied to the cluster. Whoever can read Secrets there can "
        "use all that it opens; a deploy key opens only one repository."
    )


def choose(url: str, dialogue: Dialogue, notes: list[str]) -> SshKey:
    """Ask for a key that opens `url`. What the user must still do with it is added to `notes`."""
    match dialogue.choose(f"The cluster has no ssh key for {url}.", _CHOICES):
        case 0:
            key = generate()
            notes.append(f"Add this deploy key to {url}; the clone is retried until then:\n{key.public}")
            dialogue.say(notes[-1])
            dialogue.pause("once it is added")
            return key
        case 1:
            key = read(Path(dialogue.ask("The private key's path:")).expanduser())
        case _:
            key = parse(dialogue.ask_hidden("Paste the key; it is not shown:", "-----END"), "The pasted text")
    warn_of_supplied(key, dialogue)
    return key
