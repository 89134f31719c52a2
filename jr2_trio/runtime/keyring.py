"""The tokens of Callers, and the Console's sessions. Only their digests are kept, in the store and here.

A token names a Caller and nothing more. What it opens is read from the current Config at each request.
"""

import hashlib
import secrets
from collections.abc import Callable
from typing import Literal, NamedTuple

import trio
from pydantic_core import to_json

from jr2_trio.authoring.config import Config
from jr2_trio.records import AuditRow, Delete, MarkRow, Write
from jr2_trio.store.database import Store
from jr2_trio.store.tally import SESSION, TOKEN
from jr2_trio.wire import limits
from jr2_trio.wire.base import instant
from jr2_trio.wire.callers import INSTANCE, METRICS, CallerListing
from jr2_trio.wire.errors import Conflict, NotFound


class _Minted(NamedTuple):
    digest: str
    at: float


class Session(NamedTuple):
    """It stands in for the token with this digest, for as long as that one is good."""

    digest: str
    expires: float


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class Keyring:
    def __init__(self, store: Store, config: Callable[[], Config], now: Callable[[], float]) -> None:
        self._store, self._config, self._now = store, config, now
        self._minted: dict[str, _Minted] = {}
        self._names: dict[str, str] = {}
        self._sessions: dict[str, Session] = {}
        self._changing = trio.Lock()
        self.changed = trio.Event()
        """Set, and replaced, whenever a token may open less than it did."""

    async def load(self) -> None:
        self._sessions = {key: Session(*kept) for key, kept in (await self._store.marks(SESSION)).items()}
        self._follow({name: _Minted(*kept) for name, kept in (await self._store.marks(TOKEN)).items()})

    def announce_change(self) -> None:
        self.changed.set()
        self.changed = trio.Event()

    def name_of(self, digest: str) -> str | None:
        return self._names.get(digest)

    def session_of(self, digest: str) -> Session | None:
        return self._sessions.get(digest)

    def listings(self) -> list[CallerListing]:
        declared, times = self._declared(), {name: instant(each.at) for name, each in self._minted.items()}
        names = sorted({*declared, *times})
        return [CallerListing(name=name, declared=name in declared, minted_at=times.get(name)) for name in names]

    async def mint(self, name: str, *, rotate: bool) -> str:
        async with self._changing:
            if name not in (declared := self._declared()):
                fix = "Set Config(metrics=True)" if name == METRICS.name else "Add it to Config(callers=[...])"
                known = ", ".join(declared) or "none"
                raise NotFound(f"there is no Caller {name!r:.100}. {fix}, and publish. There are: {known}.")
            if name in self._minted and not rotate:
                raise Conflict(
                    f"{name} has a token, which cannot be shown again. `jr2 caller rotate {name}` replaces it."
                )
            token = f"jr2c_{secrets.token_urlsafe(32)}"
            await self._keep(name, _Minted(digest_of(token), self._now()), "rotate" if name in self._minted else "mint")
        return token

    async def revoke(self, name: str) -> None:
        async with self._changing:
            if name not in self._minted:
                raise NotFound(f"{name!r:.100} has no token. These have one: {', '.join(self._minted) or 'none'}.")
            await self._keep(name, None, "revoke")

    async def open_session(self, digest: str) -> str:
        now, token = self._now(), f"jr2s_{secrets.token_urlsafe(32)}"
        session = Session(digest, now + limits.SESSION_SECONDS)
        await self._store.save([MarkRow(SESSION, digest_of(token), session.expires, to_json(session))])
        self._sessions = {key: each for key, each in self._sessions.items() if each.expires > now}
        self._sessions[digest_of(token)] = session
        return token

    def _declared(self) -> list[str]:
        config = self._config()
        return [*(caller.name for caller in config.callers), *([METRICS.name] if config.metrics else [])]

    async def _keep(self, name: str, minted: _Minted | None, action: Literal["mint", "rotate", "revoke"]) -> None:
        mark: Write = MarkRow(TOKEN, name, None, to_json(minted)) if minted else Delete(MarkRow, (TOKEN, name))
        entry = AuditRow(self._now(), action, to_json(INSTANCE), detail=to_json({"name": name}))
        with trio.CancelScope(shield=True):  # disk and memory must agree, though the caller goes
            await self._store.save([mark, entry])
            others = {other: each for other, each in self._minted.items() if other != name}
            self._follow({**others, name: minted} if minted else others)

    def _follow(self, minted: dict[str, _Minted]) -> None:
        self._minted, self._names = minted, {each.digest: name for name, each in minted.items()}
        self.announce_change()
