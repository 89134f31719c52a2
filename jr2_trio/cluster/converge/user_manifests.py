"""The Instance's `manifests/` folder: objects of the user's own, applied with jr2's."""

import json
import re
from pathlib import Path

import yaml
from pydantic_core import to_jsonable_python

from jr2_trio.cluster.kube.kinds import Object
from jr2_trio.wire.errors import LoadError

_SUFFIXES = (".yaml", ".yml", ".json")


class _Loader(yaml.SafeLoader):
    """As for Kubernetes, a date or a lone `=` is text, exactly as written."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def user_manifests(root: Path) -> list[Object]:
    """In the order of their files' names, and within a file as written."""
    files = sorted(path for path in (root / "manifests").rglob("*") if path.suffix in _SUFFIXES and path.is_file())
    return [body for file in files for body in _objects(file, str(file.relative_to(root)))]


def _objects(file: Path, label: str) -> list[Object]:
    try:
        with file.open("rb") as stream:  # Given a stream, an error shows no line, which might hold a secret.
            read = [json.load(stream)] if file.suffix == ".json" else yaml.load_all(stream, _Loader)
            documents = to_jsonable_python([each for each in read if each is not None])
    except (yaml.YAMLError, ValueError) as error:
        # A password that begins with * or ! is taken for an alias or a tag, and quoted.
        problem = re.sub(r"""(alias|tag|handle) ['"]\S*""", r"\1", " ".join(str(error).split()))
        raise LoadError(f"{label} is not valid {'JSON' if file.suffix == '.json' else 'YAML'}: {problem}") from None
    objects = []
    for number, document in enumerate(documents, 1):
        match document:
            case {"kind": "List", "items": list(items)}:
                objects += [_checked(item, label, number) for item in items]
            case _:
                objects.append(_checked(document, label, number))
    return objects


def _checked(body: object, label: str, number: int) -> Object:
    match body:
        case {"apiVersion": str(), "kind": str(), "metadata": {"name": str()}} if isinstance(body, dict):
            return body
    raise LoadError(f"{label}: document {number} needs apiVersion, kind and metadata.name.")
