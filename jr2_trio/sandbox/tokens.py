"""The credentials of Sandboxes and their programs. All are derived from one signing key."""

import base64
import hashlib
import hmac

INSTANCE_HARNESS = "jr2-instance-harness"
"""The name in the Instance Harness's token. It stands wherever the port takes None."""


def sandbox_token(signing_key: bytes, name: str | None) -> str:
    """What a Custodian shows the Orchestrator. It opens only that Sandbox's Agent routes and fetch ask."""
    name = name or INSTANCE_HARNESS
    return f"{name}.{_derive(signing_key, name)}"


def sandbox_of(signing_key: bytes, token: str) -> str | None:
    """The name that a Sandbox token is for, which may be `INSTANCE_HARNESS`; None for a false token."""
    name = token.rpartition(".")[0]
    # A name never has a colon. Without this check, a Harness bearer would pass as the token of
    # `harness:<name>`.
    if not name or ":" in name or not token.isascii():
        return None
    return name if hmac.compare_digest(token, sandbox_token(signing_key, name)) else None


def harness_bearer(signing_key: bytes, name: str | None) -> str:
    """What the Orchestrator shows a Harness, which holds only its digest."""
    return _derive(signing_key, f"harness:{name or INSTANCE_HARNESS}")


def bearer_digest(bearer: str) -> str:
    """SHA-256, in hex."""
    return hashlib.sha256(bearer.encode()).hexdigest()


def control_stand_in(signing_key: bytes, name: str | None) -> str:
    """What a Harness shows its Custodian's control listener. The code that an Agent runs cannot read it."""
    return _derive(signing_key, f"control:{name or INSTANCE_HARNESS}")


def effector_key(signing_key: bytes, name: str | None) -> str:
    """What the Orchestrator and an Effector sign their messages with."""
    return _derive(signing_key, f"effector:{name or 'instance'}")


def _derive(signing_key: bytes, label: str) -> str:
    return base64.urlsafe_b64encode(hmac.digest(signing_key, label.encode(), "sha256")).rstrip(b"=").decode()
