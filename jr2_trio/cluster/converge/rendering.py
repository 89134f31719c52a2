"""`jr2 build`: the objects that `jr2 up` would apply, as files."""

from collections.abc import Callable, Sequence
from pathlib import Path

import yaml
from pydantic_core import to_jsonable_python

from jr2_trio.cluster.converge.applying import labelled
from jr2_trio.cluster.converge.instance import instance_objects
from jr2_trio.cluster.converge.needs import Needs
from jr2_trio.cluster.converge.up import namespace_object, shared_objects
from jr2_trio.cluster.converge.user_manifests import user_manifests
from jr2_trio.cluster.images.map import ImageMap
from jr2_trio.cluster.kube.kinds import SECRET, Object


def committable(root: Path, namespace: str, say: Callable[[str], None]) -> list[Object]:
    """The user's manifests but for Secrets. Kubernetes ignores the namespace on a kind that has none."""
    objects = []
    for body in user_manifests(root):
        if body["kind"] == SECRET.name:
            say(f"warning: the Secret {body['metadata']['name']} from manifests/ is left out; `jr2 up` applies it")
        else:
            objects.append(body | {"metadata": {"namespace": namespace} | body["metadata"]})
    return objects


def render(needs: Needs, namespace: str, images: ImageMap, manifests: Sequence[Object], folder: Path) -> list[Path]:
    """No Secret is written, so the files may be committed."""
    name = needs.config.name
    own = labelled(instance_objects(needs, namespace, images), namespace, name)
    files = {
        "operator.yaml": shared_objects(needs, images, operator=True),
        "instance.yaml": [namespace_object(namespace, name), *manifests, *own],
    }
    folder.mkdir(parents=True, exist_ok=True)
    return [_write(folder / file, objects) for file, objects in files.items()]


def _write(file: Path, objects: Sequence[Object]) -> Path:
    # Through JSON, since YAML would write a tuple with a Python tag and a shared part as an anchor.
    file.write_text(yaml.safe_dump_all(to_jsonable_python(objects), sort_keys=False, allow_unicode=True), "utf-8")
    return file
