"""The CustomResourceDefinitions of Sandbox and Repo."""

from jr2_trio.cluster import names
from jr2_trio.cluster.kube.kinds import CRD, GROUP, REPO, SANDBOX, VERSION, Kind, Object
from jr2_trio.cluster.kube.views import ObjectView
from jr2_trio.cluster.resources import RepoReports, RepoSpec, SandboxResourceSpec, SandboxStatus


def definitions() -> list[Object]:
    sandbox_columns = {
        "Phase": ".status.phase",
        "Node": ".status.node",
        "Run": ".metadata.labels." + names.RUN_LABEL.replace(".", r"\."),
    }
    repo_columns = {"Url": ".spec.url", "Synced": '.status.conditions[?(@.type=="Synced")].status'}
    return [
        _definition(SANDBOX, SandboxResourceSpec, SandboxStatus, sandbox_columns),
        _definition(REPO, RepoSpec, RepoReports, repo_columns),
    ]


def _definition(kind: Kind, spec: type[ObjectView], status: type[ObjectView], columns: dict[str, str]) -> Object:
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            *({"name": name, "type": "string", "jsonPath": path} for name, path in columns.items()),
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
        "schema": {
            "openAPIV3Schema": {
                "type": "object",
                "required": ["spec"],
                "properties": {"spec": _schema(spec), "status": _schema(status)},
            }
        },
    }
    return CRD.new(
        f"{kind.plural}.{GROUP}",
        spec={
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower()},
            "versions": [version],
        },
    )


def _schema(model: type[ObjectView]) -> Object:
    schema = model.model_json_schema()
    return _structural(schema, schema.get("$defs", {}))


def _structural(schema: Object, shared: Object) -> Object:
    """The subset of JSON Schema that Kubernetes takes: no references, and absence in place of null."""
    if "$ref" in schema:
        return _structural(shared[schema["$ref"].rpartition("/")[2]], shared)
    if "anyOf" in schema:
        [present] = (option for option in schema["anyOf"] if option != {"type": "null"})
        return _structural(present, shared)
    result = {key: value for key, value in schema.items() if key not in ("$defs", "title", "default")}
    if result.pop("additionalProperties", False):
        result["x-kubernetes-preserve-unknown-fields"] = True
    if "items" in result:
        result["items"] = _structural(result["items"], shared)
    if "properties" in result:
        result["properties"] = {key: _structural(value, shared) for key, value in result["properties"].items()}
    return result
