"""The kinds of object that jr2 reads or writes."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

Object = dict[str, Any]
"""A Kubernetes object, or a part of one, as it goes over the wire."""


@dataclass(frozen=True, slots=True)
class Kind:
    api_version: str
    name: str
    plural: str
    namespaced: bool = True

    def path(self, namespace: str | None = None, name: str | None = None, subresource: str = "") -> str:
        """With no namespace, the objects of every namespace."""
        scope = ["namespaces", namespace] if self.namespaced and namespace else []
        parts = [quote(part, safe="") for part in (*scope, self.plural, name, subresource) if part]
        return "/".join([group_path(self.api_version), *parts])

    def new(self, name: str, /, *, metadata: Object | None = None, **fields: object) -> Object:
        return {
            "apiVersion": self.api_version,
            "kind": self.name,
            "metadata": {"name": name, **(metadata or {})},
            **fields,
        }


def group_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


_RBAC = "rbac.authorization.k8s.io/v1"

NAMESPACE = Kind("v1", "Namespace", "namespaces", namespaced=False)
NODE = Kind("v1", "Node", "nodes", namespaced=False)
POD = Kind("v1", "Pod", "pods")
EVENT = Kind("v1", "Event", "events")
SERVICE = Kind("v1", "Service", "services")
SECRET = Kind("v1", "Secret", "secrets")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
VOLUME_CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
STATEFUL_SET = Kind("apps/v1", "StatefulSet", "statefulsets")
DAEMON_SET = Kind("apps/v1", "DaemonSet", "daemonsets")
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
RUNTIME_CLASS = Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)
ROLE = Kind(_RBAC, "Role", "roles")
ROLE_BINDING = Kind(_RBAC, "RoleBinding", "rolebindings")
CLUSTER_ROLE = Kind(_RBAC, "ClusterRole", "clusterroles", namespaced=False)
CLUSTER_ROLE_BINDING = Kind(_RBAC, "ClusterRoleBinding", "clusterrolebindings", namespaced=False)
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False)

GROUP = "core.jr2.dev"
VERSION = "v1alpha1"
SANDBOX = Kind(f"{GROUP}/{VERSION}", "Sandbox", "sandboxes")
REPO = Kind(f"{GROUP}/{VERSION}", "Repo", "repos")

_KNOWN = {(kind.api_version, kind.name): kind for kind in list(globals().values()) if isinstance(kind, Kind)}


def known_kind(body: Object) -> Kind:
    """The kind of an object that jr2 wrote."""
    return _KNOWN[body["apiVersion"], body["kind"]]
