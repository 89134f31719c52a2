"""Which Sandboxes expire, with the API server played by a dict."""

from jr2_trio.cluster import names
from jr2_trio.cluster.backend import record
from jr2_trio.cluster.backend.lifetime import Lifetimes

from .objects import sandbox


class Cluster:
    """Both the client and the watch."""

    def __init__(self, annotations):
        self.annotations = annotations

    def all(self):
        return [self._resource(name) for name in self.annotations]

    def _resource(self, name):
        found = sandbox(annotations=self.annotations[name])
        return found.model_copy(update={"metadata": found.metadata.model_copy(update={"name": name})})

    def expect(self, written):
        pass

    async def patch(self, kind, namespace, name, changes):
        self.annotations[name] |= changes["metadata"]["annotations"]
        return self._resource(name)

    async def delete(self, kind, namespace, name, **preconditions):
        del self.annotations[name]


async def test_a_spared_sandbox_never_expires_even_under_a_later_orchestrator():
    long_unheld = {record.SPEC: "{}", names.UNLEASED: "2000-01-01T00:00:00Z"}
    cluster = Cluster({"ws-spared": dict(long_unheld), "ws-old": dict(long_unheld), "ws-new": {record.SPEC: "{}"}})
    await Lifetimes(cluster, "app", cluster).spare("ws-spared")
    later = Lifetimes(cluster, "app", cluster)
    await later.sweep(keep_for=86400)
    assert list(cluster.annotations) == ["ws-spared", "ws-new"]
    await later.sweep(keep_for=-1)
    assert list(cluster.annotations) == ["ws-spared"]
