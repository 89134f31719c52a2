"""The network fence of a Sandbox's pod: packet filter rules inside the pod, so that no network plugin is relied on.

The first init container puts them up, and they last as long as the pod's network does. No later container has the
capability to change them. Only the sockets of one group may open a connection out. The Custodian and the Effector run
in that group, and the Agent's code cannot join it, since it has no capabilities and gains no privileges.
"""

from jr2_harness.protocol.pod import EGRESS_GROUP
from jr2_trio.cluster.containers import hardened, kit_container, variables
from jr2_trio.cluster.kube.kinds import Object

# An `inet` table covers IPv4 and IPv6. Its priority puts it before any NAT rule that could redirect a packet to
# loopback. The table is replaced whole, since an init container may run twice in one network.
_RULES = f"""\
table inet jr2
delete table inet jr2
table inet jr2 {{
  chain output {{
    type filter hook output priority -150; policy drop;
    oif lo accept
    ct state established,related accept
    meta skgid {EGRESS_GROUP} accept
    icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit, mld2-listener-report }} accept
    meta l4proto tcp reject with tcp reset
    reject
  }}
}}
"""
_ADVICE = (
    "The egress fence could not be put up. It needs nft in the Kit image, and nftables in the pod's kernel. "
    "To run Agents without it, and so let them reach any host, set Sandbox(enforce_egress=False)."
)
_SCRIPT = 'PATH="$PATH:/usr/sbin:/sbin"; echo "$RULES" | nft -f - || { echo "$ADVICE"; exit 1; }'


def fence_container(image: str, resources: Object | None) -> Object:
    security = hardened(
        runAsNonRoot=False,
        runAsUser=0,
        readOnlyRootFilesystem=True,
        capabilities={"drop": ["ALL"], "add": ["NET_ADMIN"]},
    )
    env = variables(RULES=_RULES, ADVICE=_ADVICE)
    return kit_container("fence", image, ["sh", "-c", _SCRIPT], env=env, resources=resources, securityContext=security)
