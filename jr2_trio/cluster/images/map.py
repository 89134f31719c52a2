"""Which image each part of an Instance runs: the ConfigMap `jr2-images`."""

import json

from jr2_trio.cluster import names
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import CONFIG_MAP, Object
from jr2_trio.cluster.kube.views import View

_STRUCTURED = ("sandbox", "sandboxUser")


class ImageMap(View):
    harness: str
    custodian: str
    operator: str
    orchestrator: str
    sandbox: dict[str, str]
    """The images built from the Instance's folders, by each folder's digest, and by `default`."""
    sandbox_user: dict[str, str]
    """The USER of each built image, by its ref; empty if it states none."""

    def by_role(self) -> dict[str, str]:
        kit = {role: ref for role, ref in self.wire().items() if role not in _STRUCTURED}
        return kit | {f"sandbox {key}": ref for key, ref in self.sandbox.items()}

    def config_map(self) -> Object:
        data = {
            key: json.dumps(value, sort_keys=True) if key in _STRUCTURED else value
            for key, value in self.wire().items()
        }
        return CONFIG_MAP.new(names.IMAGE_MAP, data=data)

    @classmethod
    def of(cls, config_map: Object) -> "ImageMap":
        data = config_map.get("data", {})
        return cls.model_validate(data | {key: json.loads(data.get(key, "{}")) for key in _STRUCTURED})


async def read_image_map(kube: Kube, namespace: str) -> ImageMap | None:
    found = await kube.get(CONFIG_MAP, namespace, names.IMAGE_MAP)
    return ImageMap.of(found) if found else None
