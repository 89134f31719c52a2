"""Bringing a Workspace's record up to date with its Sandbox: the Orchestrator's half of `jr2_harness.scripts.capture`.

A capture asks where each Worktree stands, then for the objects that the store lacks. It gets as much as it can: files
that are too large do not keep the branch from being stored, and one slot does not fail another.
"""

import base64
import hashlib
import io
import json
import posixpath
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from jr2_harness.protocol.contents import Member
from jr2_harness.protocol.worktrees import CaptureOrder, CaptureSlot, CaptureSubmodule
from jr2_trio.sandbox.git_cache import CacheGitFailed
from jr2_trio.sandbox.port import Attached, NotRunning, SandboxError, Sandboxes, SandboxGone, SandboxSpec
from jr2_trio.wire import limits
from jr2_trio.wire.work import ObjectId

from .objects import ObjectStore, StoreFull
from .records import SlotRecord, WorkspaceRecord, WorktreeState

_LARGEST_SURVEY = 32 * limits.MIB
_IDS_AT_ONCE = 50_000
_PACKED_TYPES = {b"commit": 1, b"tree": 2, b"blob": 3}
_FULL = f"the run's checkpoints would pass their limit of {limits.CHECKPOINT_BYTES // limits.MIB} MiB"


class _Survey(WorktreeState):
    error: str | None = None
    branch_objects: tuple[ObjectId, ...] = ()
    other_objects: tuple[ObjectId, ...] = ()
    contents: str = ""

    def pack_of(self, ids: Sequence[str]) -> bytes | None:
        """A git pack of these objects, if they came with the survey."""
        with suppress(ValueError, KeyError):
            batch, objects = io.BytesIO(base64.b64decode(self.contents)), {}
            while header := batch.readline():
                id, kind, size = header.split()
                objects[id.decode()] = (_PACKED_TYPES[kind], batch.read(min(int(size), len(self.contents))))
                batch.read(1)
            pack = struct.pack(">4sII", b"PACK", 2, len(ids)) + b"".join(_packed(*objects[id]) for id in ids)
            return pack + hashlib.new(self.format, pack).digest()
        return None


def _packed(kind: int, content: bytes) -> bytes:
    """The header has the type and four bits of the size, then seven bits a byte. A top bit says that more follow."""
    header, rest = bytearray([kind << 4 | len(content) & 0x0F]), len(content) >> 4
    while rest:
        header[-1] |= 0x80
        header.append(rest & 0x7F)
        rest >>= 7
    return bytes(header) + zlib.compress(content, 1)


def first_record(spec: SandboxSpec) -> WorkspaceRecord:
    slots = {repo.slot: SlotRecord(url=repo.url, key=repo.key) for repo in spec.repos}
    return WorkspaceRecord(sandbox=spec.name, path=spec.path, name="/".join(spec.path), branch=spec.branch, slots=slots)


@dataclass(frozen=True, slots=True)
class Capture:
    sandboxes: Sandboxes
    spec: SandboxSpec
    attached: Attached
    folder: Path
    """The run's own, for its objects."""
    wake: bool = True

    async def update(self, record: WorkspaceRecord) -> WorkspaceRecord:
        """A failure is noted in the record. Raises `SandboxGone`, and `NotRunning` if it may not wake the Sandbox."""
        new = {
            name: SlotRecord(url=member.url, key=record.slots[name.partition("/")[0]].key, cache=member.cache)
            for name, member in self._submodules().items()
        }
        record = record.model_copy(update={"submodules": new | record.submodules})
        try:
            surveys = await self._survey(record)
        except (SandboxGone, NotRunning):
            raise
        except SandboxError as error:
            surveys = dict.fromkeys(record.worktrees, _Survey(error=str(error)))
        for name, slot in record.worktrees.items():
            survey = surveys.get(name) or _Survey(error="the Sandbox did not answer for it")
            state, failure = slot.state, survey.error
            if failure is None and (survey.stamp is None or survey.stamp != state.stamp):
                state = await self._store(record, name, survey)
            record = record.with_slot(name, state=state, failure=failure and f"it could not be read: {failure}")
        return record

    def _submodules(self) -> dict[str, Member]:
        contents = self.attached.contents
        return {f"{slot}/{member.path}": member for slot in contents for member in contents[slot].members[1:]}

    async def _survey(self, record: WorkspaceRecord) -> dict[str, _Survey]:
        answer = bytearray()

        async def collect(piece: bytes) -> None:
            answer.extend(piece)
            if len(answer) > _LARGEST_SURVEY:
                raise SandboxError("it has too many changed files")

        order = self._order(record, list(record.worktrees))
        await self.sandboxes.capture(self.spec.name, "survey", order, b"", collect, wake=self.wake)
        try:
            return {name: _Survey.model_validate(survey) for name, survey in json.loads(answer).items()}
        except (ValueError, AttributeError):
            raise SandboxError("the Sandbox's answer is malformed") from None

    async def _store(self, record: WorkspaceRecord, name: str, survey: _Survey) -> WorktreeState:
        state = WorktreeState.model_construct(**{field: getattr(survey, field) for field in WorktreeState.model_fields})
        store = ObjectStore(self.folder / record.worktrees[name].key, survey.format)
        try:
            await self._fetch(record, name, store, survey, [*survey.branch_objects, *survey.other_objects])
            return state
        except StoreFull:
            state = state.model_copy(update={"problem": _FULL})
        except SandboxGone:
            raise
        except (SandboxError, CacheGitFailed, OSError) as error:
            state = state.model_copy(update={"problem": f"its work could not be stored: {error}", "stamp": None})
        try:
            await self._fetch(record, name, store, survey, survey.branch_objects)
        except (StoreFull, SandboxError, CacheGitFailed, OSError):
            return state.model_copy(update={"stored": "nothing"})
        return state.model_copy(update={"stored": "branch"})

    async def _fetch(
        self, record: WorkspaceRecord, name: str, store: ObjectStore, survey: _Survey, ids: Sequence[str]
    ) -> None:
        lacking = await trio.to_thread.run_sync(store.lacking, ids) if ids else []
        for start in range(0, len(lacking), _IDS_AT_ONCE):
            part = lacking[start : start + _IDS_AT_ONCE]
            async with store.adding() as write:
                if (pack := survey.pack_of(part)) is not None:
                    await write(pack)
                    continue
                wanted = "".join(f"{id}\n" for id in part).encode()
                await self.sandboxes.capture(self.spec.name, "pack", self._order(record, [name]), wanted, write)
        if lacking and await trio.to_thread.run_sync(store.lacking, lacking):
            raise SandboxError("its repository has objects that are not what their ids say")

    def _order(self, record: WorkspaceRecord, names: Sequence[str]) -> CaptureOrder:
        refs = {repo.slot: repo.ref for repo in self.spec.repos}
        members = self._submodules()

        def submodule(slot: str, member: Member) -> CaptureSubmodule:
            return {
                "folder": f"{self.attached.repos[slot]}/{member.path}",
                "git_dir": member.git_dir,
                "parent": f"{slot}/{member.parent}".rstrip("/"),
                "path_in_parent": posixpath.relpath(f"/{member.path}", f"/{member.parent}"),
            }

        def slot(name: str) -> CaptureSlot:
            known, member = record.worktrees[name], members.get(name)
            branch = known.state.branch if known.state.stored != "nothing" else None
            return {
                "slot": name,
                "key": f"{known.key}/{known.cache}",
                "ref": refs.get(name),
                "base": member.commit if member else self.attached.bases.get(name),
                "pushed": list(known.pushed),
                "stamp": known.state.stamp,
                "branch": branch.model_dump(mode="json") if branch else None,
                "submodule": submodule(name.partition("/")[0], member) if member else None,
            }

        return {
            "branch": record.branch,
            "forked_branch": self.spec.forked_branch,
            "most_bytes": limits.CHECKPOINT_BYTES,
            "slots": [slot(name) for name in names],
        }
