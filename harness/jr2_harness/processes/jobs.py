"""A program's table of jobs, behind the routes that `protocol.jobs` describes."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import trio

from jr2_harness.protocol.jobs import LONG_POLL, JobProgress
from jr2_harness.protocol.outcomes import Unknown
from jr2_harness.serving import ErrorReply, ProgramReply, ProgramRequest, ProgramRoutes, reply

log = logging.getLogger("jr2.jobs")

BUFFERED = 2**20
"""How many characters of a job's output are kept."""
_KEEP_UNREAD = 24 * 3600.0
_KEEP_READ = 600.0
_MOST_READ = 1024


class OutputBuffer:
    """The last `BUFFERED` characters of a text that grows."""

    def __init__(self) -> None:
        self.length = 0
        self._pieces: deque[str] = deque()
        self._kept = 0

    def append(self, text: str) -> None:
        self._pieces.append(text)
        self.length += len(text)
        self._kept += len(text)
        while self._kept - len(self._pieces[0]) >= BUFFERED:
            self._kept -= len(self._pieces.popleft())

    def last(self, count: int) -> str:
        count = min(count, BUFFERED)
        return "".join(self._pieces)[-count:] if count > 0 else ""


class Job:
    def __init__(self) -> None:
        self.output = OutputBuffer()
        self.stop = trio.Event()
        """Set when the caller wants the work ended. Work that cannot be taken back ignores it."""
        self.pinned: str | None = None
        self.outcome: dict[str, Any] | None = None
        self._pin_told = True
        self._news = trio.lowlevel.ParkingLot()

    def write(self, text: str) -> None:
        if text:
            self.output.append(text)
            self._news.unpark_all()

    def pin(self, commit: str) -> None:
        self.pinned, self._pin_told = commit, False
        self._news.unpark_all()

    def settle(self, outcome: Mapping[str, Any]) -> None:
        self.outcome = dict(outcome)
        self._news.unpark_all()

    async def wait_news(self, after: int | None) -> None:
        while self.outcome is None and self._pin_told and (after is None or after >= self.output.length):
            await self._news.park()

    def progress(self, after: int | None) -> JobProgress:
        self._pin_told = True
        text = "" if after is None or after < 0 else self.output.last(self.output.length - after)
        return JobProgress(text=text, offset=self.output.length, pinned=self.pinned, outcome=self.outcome)


Work = Callable[[Job], Awaitable[Mapping[str, Any]]]
"""Does one job and returns its outcome in wire form."""
Handler = Callable[[ProgramRequest], Awaitable[ProgramReply]]


class Jobs:
    """`accept` turns a start into its work, or raises an `ErrorReply`."""

    def __init__(self, nursery: trio.Nursery, accept: Callable[[ProgramRequest], Work]) -> None:
        self._nursery = nursery
        self._accept = accept
        self._jobs: dict[str, Job] = {}
        self._unread: dict[str, float] = {}
        self._read: dict[str, float] = {}
        self._owed: set[str] = set()
        self._all_told = trio.lowlevel.ParkingLot()
        self._stopping = False

    def mount(self, routes: ProgramRoutes, *, wrap: Callable[[Handler], Handler] = lambda handler: handler) -> None:
        routes.add("POST", "/jobs/{id}", wrap(self._start))
        routes.add("GET", "/jobs/{id}", wrap(self._follow))
        routes.add("DELETE", "/jobs/{id}", wrap(self._stop))

    @property
    def busy(self) -> bool:
        """Whether some job is running, or has an outcome that is wanted and unread."""
        return bool(self._owed)

    async def drain(self) -> None:
        """Start nothing more, and return once every outcome has been read."""
        self._stopping = True
        while self._owed:
            await self._all_told.park()

    async def _start(self, request: ProgramRequest) -> ProgramReply:
        id = request.params["id"]
        if id in self._jobs:
            return reply(JobProgress())
        if self._stopping:
            raise ErrorReply(503, "stopping")
        work = self._accept(request)
        self._forget_old()
        self._jobs[id] = Job()
        self._owed.add(id)
        self._nursery.start_soon(self._run, id, work, name=f"job {id}")
        return reply(JobProgress(), status=202)

    async def _run(self, id: str, work: Work) -> None:
        job = self._jobs[id]
        try:
            outcome = await work(job)
        except Exception as error:
            log.exception("job %s failed", id)
            outcome = Unknown(reason=f"jr2 hit an internal {type(error).__name__} while running it").wire()
        job.settle(outcome)
        self._ended(id, read=job.stop.is_set())

    async def _follow(self, request: ProgramRequest) -> ProgramReply:
        """Without `after`, output is no news. With -1, it tells at once where the output ends."""
        id = request.params["id"]
        job = self._jobs.get(id)
        if job is None:
            raise ErrorReply(404, "no such job")
        try:
            after = int(request.query["after"]) if "after" in request.query else None
        except ValueError:
            raise ErrorReply(400, "after must be a whole number") from None
        with trio.move_on_after(LONG_POLL):
            await job.wait_news(after)
        progress = job.progress(after)
        if id in self._owed and job.outcome is not None:
            self._ended(id, read=True)
        return reply(progress)

    async def _stop(self, request: ProgramRequest) -> ProgramReply:
        id = request.params["id"]
        if id in self._jobs:
            self._jobs[id].stop.set()
            if id in self._owed and self._jobs[id].outcome is not None:
                self._ended(id, read=True)
            return reply(JobProgress())
        # A stop can overtake its start.
        self._jobs[id] = Job()
        self._jobs[id].settle(Unknown(reason="it was stopped before it began here").wire())
        self._unread[id] = trio.current_time()
        raise ErrorReply(404, "no such job")

    def _ended(self, id: str, *, read: bool) -> None:
        """An outcome that was read stays a while, since the reader may die before it has saved it."""
        self._unread.pop(id, None)
        (self._read if read else self._unread)[id] = trio.current_time()
        if read:
            self._jobs[id].output = OutputBuffer()
            self._release(id)

    def _release(self, id: str) -> None:
        self._owed.discard(id)
        if not self._owed:
            self._all_told.unpark_all()

    def _forget_old(self) -> None:
        now = trio.current_time()
        for since, keep in (self._unread, _KEEP_UNREAD), (self._read, _KEEP_READ):
            while since:
                id = next(iter(since))
                if now - since[id] < keep and not (since is self._read and len(since) > _MOST_READ):
                    break
                del since[id], self._jobs[id]
                self._release(id)
