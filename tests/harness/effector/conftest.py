import uuid
from contextlib import asynccontextmanager

import pytest
import trio

from jr2_harness.effector.program import run_effector
from jr2_harness.effector.vault import Vault
from jr2_harness.protocol.effector_settings import EffectorSettings, EffectorValues
from jr2_harness.serving.calling import ProgramClient
from jr2_trio.actors.remote import Place, RemoteJob
from jr2_trio.sandbox.port import Connection
from tests.counting import CountingServer


class Effector:
    key = "the-effectors-signing-key"
    token = "tok/Canary+9f3b 7c1é"
    other = "another-canary-5521"

    def __init__(self, address):
        self.address = address

    def job(self, id=None, key=key):
        connection = Connection(ProgramClient(self.address), key)
        return RemoteJob(connection, Place("Effector", None), id or str(uuid.uuid4()))

    async def run(self, order):
        job = self.job()
        await job.start(order)
        return await job.outcome()


@pytest.fixture
def open_effector(tmp_path):
    @asynccontextmanager
    async def opened(**settings):
        settings = EffectorSettings(
            listen=f"unix:{tmp_path}/e.sock",
            values=tmp_path / "none",
            scratch=tmp_path / "scratch",
            **settings,
        )
        values = EffectorValues(key=Effector.key, secrets={"TOKEN": Effector.token + "\n", "OTHER": Effector.other})
        async with trio.open_nursery() as nursery:
            address, jobs = await nursery.start(run_effector, Vault(settings, values))
            effector = Effector(address)
            effector.jobs = jobs
            yield effector
            nursery.cancel_scope.cancel()

    return opened


@pytest.fixture
async def effector(open_effector):
    async with open_effector() as opened:
        yield opened


@pytest.fixture
def server():
    with CountingServer() as started:
        yield started
