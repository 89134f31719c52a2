"""Where a request may go. These are pure functions, shared with the Config that states the rules."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

_DEFAULT_PORTS = (80, 443)
_NAME = re.compile(r"[a-z0-9_]([a-z0-9_.-]{0,251}[a-z0-9])?")

# Cloud metadata services that are not in the link-local range: AWS and GCP over IPv6, Alibaba, Azure, Oracle.
_METADATA = frozenset(
    map(
        ip_address,
        ("fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254", "100.100.100.200", "168.63.129.16", "192.0.0.192"),
    )
)
_NAT64 = ip_network("64:ff9b::/96")
_THIS_NETWORK = ip_network("0.0.0.0/8")


@dataclass(frozen=True, slots=True)
class EgressTarget:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def entry(self) -> str:
        """What to add to `egress` to admit it."""
        return str(self).rpartition(":")[0] if self.port in _DEFAULT_PORTS else str(self)


def target_of(authority: str, default_port: int) -> EgressTarget:
    """Read `host` or `host:port`. Raises `ValueError` for anything else."""
    url = urlsplit(f"//{authority}")
    host = (url.hostname or "").removesuffix(".")
    if url.netloc != authority or "@" in authority or url.port == 0:
        raise ValueError("not a host")
    if not _NAME.fullmatch(host):
        host = str(IPv6Address(host))
    return EgressTarget(host, url.port or default_port)


def egress_entry(text: str) -> str:
    """An entry of `egress`, in lower case. Raises `ValueError` if it is not one."""
    try:
        if text != "*":
            target_of(text.removeprefix("*."), 0)
    except ValueError:
        raise ValueError(
            'give a host with no scheme or path, such as "packages.example.com", "*.example.com" or "example.com:8443"'
        ) from None
    return text.lower()


def bound_host(text: str) -> str:
    """One of a secret's `hosts`, as `host:port`. Raises `ValueError` if it is not one."""
    try:
        return str(target_of(text.removeprefix("https://").removesuffix("/"), 443))
    except ValueError:
        raise ValueError('give one https host with no wildcard or path, such as "api.github.com"') from None


def admitting_entry(egress: Iterable[str], target: EgressTarget) -> str | None:
    """The entry that admits `target`; one that names it exactly, if there is one."""
    admitting = (entry for entry in egress if _admits(entry, target))
    return min(admitting, key=lambda entry: entry.startswith("*"), default=None)


def _admits(entry: str, target: EgressTarget) -> bool:
    if entry == "*":
        return target.port in _DEFAULT_PORTS
    listed = target_of(entry.removeprefix("*."), 0)
    if target.port not in ((listed.port,) if listed.port else _DEFAULT_PORTS):
        return False
    return target.host.endswith(f".{listed.host}") if entry.startswith("*.") else target.host == listed.host


def overlaps(one: str, other: str) -> bool:
    """Whether some host and port is admitted by both entries."""
    return any(_admits(one, target) and _admits(other, target) for target in (*_samples(one), *_samples(other)))


def _samples(entry: str) -> list[EgressTarget]:
    listed = target_of(entry.replace("*", "any"), 0)
    return [EgressTarget(listed.host, port) for port in ((listed.port,) if listed.port else _DEFAULT_PORTS)]


def address_problem(address: str, entry: str) -> str | None:
    """Why a host that `entry` admitted may not be reached at the `address` that it resolves to, if so.

    Whoever runs a name's DNS chooses its address. So a name may lead to a private network only if it is
    listed in full, to this machine only if it is listed as `localhost` or by number, and never to a metadata
    service.
    """
    ip = _unwrapped(ip_address(address.partition("%")[0]))
    if ip.is_link_local or ip in _METADATA:
        return "a link-local or cloud metadata address, which is never allowed"
    if ip.is_unspecified or ip.is_multicast or ip in _THIS_NETWORK:
        return "not the address of one host"
    if ip.is_loopback and (entry.startswith("*") or not is_this_machine(target_of(entry, 0).host)):
        return 'on this machine; to allow that, list it as "localhost:<port>"'
    if not ip.is_global and entry.startswith("*"):
        return "a private address; to allow that, list the host in full, with no wildcard"
    return None


def _unwrapped(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    if isinstance(ip, IPv4Address):
        return ip
    if ip in _NAT64:
        return IPv4Address(ip.packed[-4:])
    return ip.ipv4_mapped or ip.sixtofour or ip


def is_this_machine(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def proxy_variables(proxy: str) -> dict[str, str]:
    """The environment that sends tools to the proxy at `http://host:port`, but for the Sandbox's own loopback."""
    variables = {"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy, "NO_PROXY": "localhost,127.0.0.1,::1"}
    return variables | {name.lower(): value for name, value in variables.items()} | {"NODE_USE_ENV_PROXY": "1"}


def is_plain_path(path: str) -> bool:
    """Whether every server reads `path` as the same segments: no dot segment, and no hidden separator."""
    dotted = any(segment.partition(";")[0] in (".", "..") for segment in path.split("/"))
    return path.startswith("/") and not dotted and not re.search(r"\\|#|%(2f|2e|5c|25|00)", path, re.IGNORECASE)


def is_under(path: str, prefix: str) -> bool:
    """By whole segments, so `/v1` does not admit `/v1-admin`."""
    return f"{path}/".startswith(f"{prefix.rstrip('/')}/")
