"""What an Effector's jobs share: the secrets, the scrubber that knows them, and private folders."""

import shutil
import ssl
import stat
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path

import trio

from jr2_harness.protocol.effector_settings import EffectorSettings, EffectorValues
from jr2_harness.protocol.scrub import Scrubber
from jr2_harness.serving import ErrorReply

SHORTEST_SECRET = 8


class Vault:
    def __init__(self, settings: EffectorSettings, values: EffectorValues) -> None:
        self.settings = settings
        self.values = values
        self._secrets = {name: value.removesuffix("\n") for name, value in values.secrets.items()}
        for name, value in self._secrets.items():
            if len(value) < SHORTEST_SECRET:
                raise ValueError(f"the secret {name} has under {SHORTEST_SECRET} characters, too few to scrub")
        git_secrets = (secret for credential in values.pushes.values() for secret in credential.secrets())
        self.scrubber = Scrubber([*self._secrets.items(), *git_secrets, ("effector-key", values.key)])
        self.values_file = [str(settings.values)] if settings.values.is_file() else []
        """To hide from confined processes; empty if the values came down a pipe."""
        self._turnstile = trio.StrictFIFOLock()
        self._commands: set[trio.Event] = set()

    def secret(self, name: str) -> str:
        if name not in self._secrets:
            raise ErrorReply(400, f"it does not hold the secret {name}. List it in the Config, and set its variable")
        return self._secrets[name]

    @cached_property
    def trust(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if self.settings.ca_bundle is not None:
            context.load_verify_locations(self.settings.ca_bundle)
        return context

    @asynccontextmanager
    async def scratch(self) -> AsyncIterator[Path]:
        """An empty folder for one job."""
        folder = Path(tempfile.mkdtemp(dir=self.settings.scratch))
        try:
            yield folder
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(_remove, folder)

    def clear_scratch(self) -> None:
        """Remove what a killed Effector left, which may be a secret's file."""
        self.settings.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in self.settings.scratch.glob("tmp*"):
            _remove(folder)

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """No command runs during this block. One that did could use a GPG agent's socket to sign."""
        async with self._turnstile:
            for ended in list(self._commands):
                await ended.wait()
            yield

    @asynccontextmanager
    async def running_command(self) -> AsyncIterator[None]:
        async with self._turnstile:
            self._commands.add(ended := trio.Event())
        try:
            yield
        finally:
            self._commands.remove(ended)
            ended.set()


def _remove(folder: Path) -> None:
    # Some tools, such as Go's, leave folders that their owner cannot write.
    pending = [folder]
    while pending:
        pending[-1].chmod(stat.S_IRWXU)
        pending += [child for child in pending.pop().iterdir() if stat.S_ISDIR(child.lstat().st_mode)]
    shutil.rmtree(folder, ignore_errors=True)
