"""A request that reuses what was encoded for the last is the same as one that is written from nothing."""

import json
import random
from dataclasses import replace

import pytest

from jr2_harness.harness.providers.messages import (
    AssistantMessage,
    ModelCall,
    ProviderRequest,
    ToolMessage,
    UserMessage,
)
from jr2_harness.harness.providers.wires import WIRES
from jr2_harness.protocol.attachments import Media
from jr2_harness.protocol.known_providers import Quirk
from jr2_harness.protocol.models import ModelProvider

IMAGE = Media(media_type="image/png", data="aGk=")


def changed(request, chance, id):
    calls = (ModelCall(id=id, name="bash", arguments='{"command": "é"}'),)
    native = ({"own": id},) if chance.random() < 0.5 else ()
    added = [
        UserMessage(text=id),
        AssistantMessage(model=request.model, text=id, calls=calls, native=native, stamp=request.stamp),
        ToolMessage(call_id=id, text=id),
        ToolMessage(call_id=id, text=id, images=(IMAGE,)),
    ]
    if chance.random() < 0.8:
        return replace(request, messages=(*request.messages, *chance.choices(added, k=chance.randint(0, 3))))
    return chance.choice(
        [
            replace(
                request, messages=(UserMessage(text="A summary."), *request.messages[len(request.messages) // 2 :])
            ),
            replace(request, edition=request.edition + 1),
            replace(request, model=f"p/{id}"),
            replace(request, quirks=frozenset(chance.sample(list(Quirk), 2))),
            request.without_attachments(but=()),
        ]
    )


@pytest.mark.parametrize("api", WIRES)
def test_each_request_of_a_changing_conversation_is_whole(api):
    chance, wire = random.Random(api), WIRES[api]
    request = ProviderRequest("p/m", ModelProvider(api=api), "Work.", (UserMessage(text="Go."),), (), "off")
    for step in range(300):
        request = changed(request, chance, f"call-{step}")
        assert json.loads(wire.content(request)) == json.loads(json.dumps(wire.body(request) | {"stream": True}))
