"""Swapping a Stand-in for its secret, in a request to a bound host. There is no I/O here."""

import base64
from collections.abc import Mapping, Sequence
from contextlib import suppress

import h11

from jr2_harness.protocol.custodian_settings import CREDENTIAL_HEADERS, HeldSecret, stand_in
from jr2_harness.protocol.egress import EgressTarget, is_plain_path, is_under, target_of
from jr2_harness.serving import ErrorReply

from .relay import end_to_end

# TRACE is left out: its answer repeats the request, secret and all.
_METHODS = frozenset(b"GET HEAD POST PUT PATCH DELETE OPTIONS".split())


def with_secrets(
    head: h11.Request, target: EgressTarget, bound: Sequence[HeldSecret], values: Mapping[str, str]
) -> h11.Request:
    """The request to send on, with each Stand-in swapped and no other credential; or an `ErrorReply`."""
    path = head.target.decode().partition("?")[0]
    credentials = {*CREDENTIAL_HEADERS, *(name for secret in bound for name in secret.headers)}
    _refuse_ambiguity(head, path, target, credentials)
    allowed = [secret for secret in bound if any(is_under(path, prefix) for prefix in secret.paths)]
    if not allowed:
        raise ErrorReply(403, f"jr2: this path of {target} is outside the paths of its Secret in jr2_config.py")
    swapped = {
        name: value.encode()
        for name, offered in head.headers
        for secret in allowed
        if name.decode() in secret.headers
        and (value := _swapped(offered.decode("latin-1"), stand_in(secret.name), values[secret.name]))
    }
    if not swapped:
        wanted = " or ".join(f"${secret.name} in the header {secret.headers[0]}" for secret in allowed)
        raise ErrorReply(403, f"jr2: {target} is reached only with its held secret; send {wanted}")
    # The answer is searched for the secret, so it may come only in an encoding that the relay can undo.
    takes_gzip = b"gzip" in dict(head.headers).get(b"accept-encoding", b"")
    headers = [*end_to_end(head, without={*credentials, "accept-encoding"}), *swapped.items()]
    headers.append((b"accept-encoding", b"gzip" if takes_gzip else b"identity"))
    return h11.Request(method=head.method, target=head.target, headers=headers)


def _refuse_ambiguity(head: h11.Request, path: str, target: EgressTarget, credentials: set[str]) -> None:
    """Refuse whatever the server might read otherwise than we do."""
    names = [name.decode() for name, _ in head.headers]
    if head.method not in _METHODS:
        raise ErrorReply(405, "jr2: this method is not allowed with a held secret")
    if any("_" in name or (name in credentials and names.count(name) > 1) for name in names):
        raise ErrorReply(400, "jr2: a header's name has an underscore, or a credential header is repeated")
    if not is_plain_path(path):
        raise ErrorReply(400, "jr2: the path has a dot segment, or an encoded /, . or \\")
    with suppress(ValueError):
        if target_of(dict(head.headers).get(b"host", b"").decode(), 443) == target:
            return
    raise ErrorReply(421, f"jr2: the Host header is not {target}")


def _swapped(offered: str, stand_in: str, value: str) -> str | None:
    scheme, space, credential = offered.rpartition(" ")
    if credential == stand_in and " " not in scheme:
        return f"{scheme}{space}{value}"
    if scheme.lower() == "basic":  # as git and pip send a password
        with suppress(ValueError):
            user, _, password = base64.b64decode(credential).decode().partition(":")
            if password == stand_in:
                return f"Basic {base64.b64encode(f'{user}:{value}'.encode()).decode()}"
    return None
