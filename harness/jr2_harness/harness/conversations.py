"""All the conversations of a Harness: who is admitted, and in what order they run.

A conversation is in memory only while something uses it, so a Harness's size follows its work and not its
age.
"""

import hashlib
import logging
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from jr2_harness.protocol.disk import replace_file
from jr2_harness.protocol.picks import SteeringNote
from jr2_harness.protocol.turns import Admission
from jr2_harness.serving import ErrorReply

from .conversation import Conversation, Opened
from .inheriting import inherited_file
from .seat import Surroundings
from .submission import Submission

log = logging.getLogger("jr2.harness")

_EARLY_ABORTS_KEPT = 4096


class Conversations:
    def __init__(self, nursery: trio.Nursery, around: Surroundings) -> None:
        self._nursery = nursery
        self._around = around
        self._folder = around.settings.state_dir / "conversations"
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._loaded: WeakValueDictionary[Path, Conversation] = WeakValueDictionary()
        self._queues: dict[str, deque[Submission]] = {}
        # Memory is enough: the admission that such an abort overtook cannot outlive this process either.
        self._early_aborts: deque[tuple[str, str]] = deque(maxlen=_EARLY_ABORTS_KEPT)
        self._draining = False

    @property
    def busy(self) -> bool:
        return bool(self._queues)

    def find(self, iid: str) -> Conversation | None:
        if (file := self._file(iid)).exists():
            return self._load(iid)
        self._loaded.pop(file, None)
        return None

    async def admit(self, iid: str, admission: Admission) -> int:
        conversation = self.find(iid)
        if conversation is None or admission.submission_id not in conversation.offsets:
            self._check(admission, exists=conversation is not None)
            conversation = conversation or self._load(iid)
            self._enqueue(conversation, admission)
        await conversation.sync()
        return conversation.offsets[admission.submission_id]

    def inherit(self, iid: str, history: bytes) -> None:
        if not (file := self._file(iid)).exists():
            self._loaded.pop(file, None)
            replace_file(file, inherited_file(history))

    async def abort(self, iid: str, submission_id: str | None) -> bool:
        stopped = [each for each in self._queues.get(iid, ()) if submission_id in (None, each.id)]
        if submission_id is not None and not stopped:
            self._early_aborts.append((iid, submission_id))
        for submission in stopped:
            submission.abort()
        for submission in stopped:
            await submission.settled.wait()
        return bool(stopped)

    def steer(self, iid: str, notes: Sequence[SteeringNote]) -> None:
        """Only the newest Submission gets them: any before it is a Turn that has ended."""
        if queue := self._queues.get(iid):
            queue[-1].steer(notes)

    def free(self, live: Iterable[str]) -> int:
        kept = {self._file(iid) for iid in (*live, *self._queues)}
        freed = [file for file in self._folder.iterdir() if file not in kept]
        for file in freed:
            file.unlink()
        return len(freed)

    async def drain(self) -> None:
        """Refuse admissions from now on, and return when all that were admitted have settled."""
        self._draining = True
        held = [submission for queue in self._queues.values() for submission in queue]
        for submission in held:
            submission.drain()
        for submission in held:
            await submission.settled.wait()

    def _check(self, admission: Admission, *, exists: bool) -> None:
        definition, settings = admission.definition, self._around.settings
        if self._draining:
            raise ErrorReply(503, "this Harness is stopping; ask again")
        named = {model.partition("/")[0] for model in (definition.model, *definition.fallback)}
        if (provider := min(named - settings.providers.keys(), default=None)) is not None:
            known = ", ".join(settings.providers)
            raise ErrorReply(400, f"there is no provider {provider!r}; add it to Config's providers, or use {known}")
        if definition.workspace != "none" and settings.confinement is None:
            raise ErrorReply(403, f'{definition.name} has Working tools, so it needs a Workspace or workspace="none"')
        if definition.workspace == "none" and definition.program:
            raise ErrorReply(400, f"{definition.name} has no Workspace for its program to run in")
        if definition.workspace == "none" and any(server.command for server in definition.mcp):
            raise ErrorReply(400, f"{definition.name} has no Workspace for an MCP server's command to run in")
        if admission.cwd is not None and not admission.cwd.startswith("/"):
            raise ErrorReply(400, f"cwd must be an absolute path; got {admission.cwd!r}")
        if admission.kept and not exists:
            raise ErrorReply(404, "there is no such conversation", kept=False)

    def _enqueue(self, conversation: Conversation, admission: Admission) -> None:
        if conversation.iid in self._queues:  # it will be out of date by the time that this one starts
            admission = admission.model_copy(update={"surface": None})
        submission = Submission(self._around, conversation, admission)
        conversation.is_metered = admission.allowance.usd is not None
        conversation.append(Opened(submission_id=submission.id))
        if (conversation.iid, submission.id) in self._early_aborts:
            submission.abort()
        if conversation.iid not in self._queues:
            self._queues[conversation.iid] = deque()
            self._nursery.start_soon(self._work, conversation.iid, name=conversation.iid)
        self._queues[conversation.iid].append(submission)

    async def _work(self, iid: str) -> None:
        queue = self._queues[iid]
        while queue:
            try:
                await queue[0].run()
            except OSError:
                # Its end could not be written. The next reading of the file settles it, as after a crash.
                log.exception("the conversation %s cannot be saved", iid)
                if len(queue) == 1:
                    self._loaded.pop(self._file(iid), None)
            queue.popleft()
        del self._queues[iid]

    def _file(self, iid: str) -> Path:
        return self._folder / f"{hashlib.sha256(iid.encode()).hexdigest()}.jsonl"

    def _load(self, iid: str) -> Conversation:
        file = self._file(iid)
        if (conversation := self._loaded.get(file)) is None:
            conversation = self._loaded[file] = Conversation(iid, file)
        return conversation
