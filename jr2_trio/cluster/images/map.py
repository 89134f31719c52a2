"""Which image each part of an Instance runs: the ConfigMap `jr2-images`."""

import json
from pathlib import PurePath

from jr2_trio.cluster import names
from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import CONFIG_MAP, Object
from jr2_trio.cluster.kube.views import ObjectView

DEFAULT_IMAGE = "default"
"""The folder under `images/` for Workspaces that name no image."""

_STRUCTURED = ("sandbox", "sandboxUser")


class ImageMap(ObjectView):
    harness: str
    custodian: str
    operator: str
    orchestrator: str
    sandbox: dict[str, str]
    """The images built from the Instance's folders, by each folder's name."""
    sandbox_user: dict[str, str]
    """The USER of each built image, by its ref; empty if it states none."""

    def built(self, image: str | None) -> str | None:
        """The ref of a Workspace's `image` option, if it stands for a folder that has been built."""
        return self.sandbox.get(DEFAULT_IMAGE if image is None else folder_name(image) or "")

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
        try:
            return cls.model_validate(data | {key: json.loads(data.get(key, "{}")) for key in _STRUCTURED})
        except ValueError:
            raise ClusterError(
                f'The ConfigMap {names.IMAGE_MAP} in namespace "{config_map["metadata"].get("namespace")}" is not as '
                "`jr2 up` writes it. Delete it, and run `jr2 up` for that Instance."
            ) from None


async def read_image_map(kube: Kube, namespace: str) -> ImageMap | None:
    found = await kube.get(CONFIG_MAP, namespace, names.IMAGE_MAP)
    return ImageMap.of(found) if found else None


def folder_name(image: str) -> str | None:
    """The key of a `file:` image. It is the folder's own name, since the rest differs between machines."""
    return PurePath(image.removeprefix("file:")).name or "." if image.startswith("file:") else None


def runs_as_root(ref: str, user: str) -> str | None:
    """Why the kubelet would refuse an image with this USER, which it cannot look up by name."""
    number = user.partition(":")[0]
    if number.isdecimal() and int(number):
        return None
    return f"the image {ref} has `USER {user}`. Give it a number other than 0, such as `USER 1000`, or no USER."
