"""Where the API server is, and who we are to it."""

import os
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from jr2_trio.cluster.errors import ClusterUnreachable
from jr2_trio.cluster.kube.tunnel import proxy_for

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True, slots=True)
class Access:
    context: str
    server: str
    tls: ssl.SSLContext
    authorization: Callable[[bool], str | None]
    """The header for one request; the argument says that the last one was refused. It may block."""
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)


def own_namespace() -> str:
    """The namespace of the pod that this process runs in."""
    return (_SERVICE_ACCOUNT / "namespace").read_text()


def pod_access() -> Access:
    """As this pod's ServiceAccount. The kubelet rotates the token, so it is read for every request."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    return Access(
        context="in-cluster",
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        tls=ssl.create_default_context(cafile=_SERVICE_ACCOUNT / "ca.crt"),
        authorization=lambda refused: f"Bearer {(_SERVICE_ACCOUNT / 'token').read_text()}",
    )


def kubeconfig_access(context: str | None) -> Access:
    """As a kubeconfig context, by default the current one. This blocks while an exec plugin runs."""
    try:
        config = import_module("kubernetes.config")  # It is slow to import, and no pod has it.
    except ModuleNotFoundError:
        raise ClusterUnreachable(
            "reaching Kubernetes needs jr2's extra `cluster`. Install it as you did jr2, as in "
            "`pip install '.[cluster]'` in jr2's folder."
        ) from None
    path = os.environ.get("KUBECONFIG") or "~/.kube/config"
    loaded = import_module("kubernetes.client").Configuration()
    try:
        name = context or config.list_kube_config_contexts(path)[1]["name"]
        config.load_kube_config(path, name, loaded)
        tls = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
        if loaded.cert_file:
            tls.load_cert_chain(loaded.cert_file, loaded.key_file)
        proxy = proxy_for(loaded.host, loaded.proxy)
    except Exception as error:  # The library checks no shapes, so a malformed file can raise anything.
        raise ClusterUnreachable(
            f"cannot reach the cluster: {path} gives no usable context ({error}). "
            "Set KUBECONFIG, or name a context with --context."
        ) from None
    if not loaded.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE

    def authorization(refused: bool) -> str | None:
        if refused:
            config.load_kube_config(path, name, loaded)
        # This runs the exec plugin again once its token has expired.
        header: str | None = loaded.get_api_key_with_prefix("BearerToken", alias="authorization")
        return header

    return Access(name, loaded.host, tls, authorization, loaded.tls_server_name, proxy)
