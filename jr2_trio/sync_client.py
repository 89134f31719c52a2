"""`connect_sync`: the calls of `connect`, for a program with no event loop.

There is no second client. Each call runs the async one on a Trio loop in a thread of its own, so a method that is
added to `Jr2` or `Run` is here too. The lines under `TYPE_CHECKING` only tell a type checker its signature.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import trio
from anyio.from_thread import BlockingPortal, start_blocking_portal

from jr2_trio.client import connect
from jr2_trio.handles import Jr2, Run
from jr2_trio.wire.frames import Frame

P = ParamSpec("P")
T = TypeVar("T")


@contextmanager
def connect_sync(url: str, token: str, *, timeout: float | None = None) -> Iterator[SyncJr2]:
    """As `connect`, with calls that block. Threads may share it.

    A call that takes more than `timeout` seconds, a wait included, raises `TimeoutError`.
    """
    with start_blocking_portal("trio") as portal:
        loop = _Loop(portal, math.inf if timeout is None else timeout)
        with portal.wrap_async_context_manager(connect(url, token)) as jr2:
            yield SyncJr2(jr2, loop)


class _Loop:
    def __init__(self, portal: BlockingPortal, timeout: float) -> None:
        self._portal = portal
        self._timeout = timeout

    def wait(self, call: Callable[[], Awaitable[T]]) -> T:
        async def in_time() -> T:
            with trio.move_on_after(self._timeout):
                return await call()
            raise TimeoutError(f"no answer within {self._timeout:g} s; the run goes on")

        future = self._portal.start_task_soon(in_time)
        try:
            return future.result()
        finally:
            future.cancel()  # Ctrl-C interrupts only this thread.

    def blocking(self, result: object) -> object:
        """What a call gives its caller: a run or a feed becomes one whose calls block."""
        if isinstance(result, Run):
            return SyncRun(result, self)
        return self._feed(result) if isinstance(result, AbstractAsyncContextManager) else result

    @contextmanager
    def _feed(self, feed: AbstractAsyncContextManager[AsyncIterator[T]]) -> Iterator[Iterator[T | None]]:
        reading = trio.Lock()  # A read that was interrupted must unwind before the feed is closed.

        async def read() -> T | None:
            async with reading:
                return await anext(frames, None)

        async def close() -> None:
            async with reading:
                await feed.__aexit__(None, None, None)

        frames = self.wait(feed.__aenter__)
        try:
            yield iter(lambda: self.wait(read), None)
        finally:
            self._portal.call(close)


class _Blocking:
    def __init__(self, handle: Jr2 | Run, loop: _Loop) -> None:
        self._handle = handle
        self._loop = loop

    def __repr__(self) -> str:
        return repr(self._handle)

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._handle) if not name.startswith("_")]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self._handle, name)
        if not inspect.ismethod(method):
            return method

        @functools.wraps(method)
        def call(*arguments: object, **keywords: object) -> object:
            bound = functools.partial(method, *arguments, **keywords)
            return self._loop.blocking(self._loop.wait(bound) if inspect.iscoroutinefunction(method) else bound())

        return call


if TYPE_CHECKING:

    def _like(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]: ...
    def _giving_a_run(method: Callable[Concatenate[Any, P], object]) -> Callable[Concatenate[Any, P], SyncRun]: ...


class SyncJr2(_Blocking):
    """A `Jr2` whose calls block."""

    if TYPE_CHECKING:
        start = _giving_a_run(Jr2.start)
        run = _giving_a_run(Jr2.run)
        runs = _like(Jr2.runs)
        gates = _like(Jr2.gates)
        cancel_runs = _like(Jr2.cancel_runs)
        usage = _like(Jr2.usage)
        audit = _like(Jr2.audit)
        whoami = _like(Jr2.whoami)
        mint_token = _like(Jr2.mint_token)
        revoke_token = _like(Jr2.revoke_token)


class SyncRun(_Blocking):
    """A `Run` whose calls block."""

    if TYPE_CHECKING:
        id: str
        status = _like(Run.status)
        send = _like(Run.send)
        steer = _like(Run.steer)
        cancel = _like(Run.cancel)
        diff = _like(Run.diff)
        export = _like(Run.export)
        fork = _giving_a_run(Run.fork)
        plan_fork = _like(Run.plan_fork)
        resume = _like(Run.resume)
        wait = _like(Run.wait)
        wait_gate = _like(Run.wait_gate)

        def watch(self, *, after: int | None = None) -> AbstractContextManager[Iterator[Frame]]: ...
