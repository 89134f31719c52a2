"""Secrets, to and from their wire form."""

import base64
from collections.abc import Mapping

from jr2_trio.cluster.kube.kinds import SECRET, Object


def secret(name: str, values: Mapping[str, str | bytes], metadata: Object | None = None) -> Object:
    # Not `stringData`: server-side apply could not then remove a key, nor tell that nothing changed.
    data = {
        key: base64.b64encode(value.encode() if isinstance(value, str) else value).decode()
        for key, value in values.items()
    }
    return SECRET.new(name, metadata=metadata, data=data)


def secret_values(found: Object) -> dict[str, bytes]:
    return {key: base64.b64decode(value) for key, value in found.get("data", {}).items()}
