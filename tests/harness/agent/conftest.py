import socket

import pytest

from jr2_trio.testing.model import ScriptedModel
from tests.harness.agent.rig import MODELS, Harness, Talk, custodian


@pytest.fixture(scope="session")
def shared_model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="session")
def mcp_listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture(scope="session")
def beside(tmp_path_factory, shared_model, mcp_listener):
    seats = {}
    mcp_port = mcp_listener.getsockname()[1]
    with custodian(tmp_path_factory.mktemp("custodian"), shared_model, seats, mcp_port) as settings:
        yield settings, seats


@pytest.fixture(scope="session")
def harness(tmp_path_factory, beside):
    with Harness(tmp_path_factory.mktemp("harness"), *beside) as harness:
        yield harness


@pytest.fixture
def model(shared_model):
    shared_model.requests.clear()
    shared_model.clear()
    return shared_model


@pytest.fixture
def talk(harness, model):
    return Talk(harness)


@pytest.fixture(params=MODELS)
def wire(request):
    return request.param
