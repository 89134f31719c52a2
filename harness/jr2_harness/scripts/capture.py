"""Reading a Sandbox's Worktrees for a checkpoint.

    python -m jr2_harness.scripts.capture survey|pack  < request.json

`survey` answers, in JSON, where each Worktree stands and which git objects that takes. `pack` writes the objects
that the Orchestrator still lacks. Besides what the Repo lacks, they are the old side of each change, so that the
Orchestrator can show any diff with no copy of the Repo. A few small objects go in the survey, and need no `pack`.

- It runs inside the Sandbox, with the Worktrees read-only, and needs only the standard library.
- The Agent's repository is asked for its refs, and lends its objects and its index. All else runs in a new repository,
  since the Agent's config, attributes and replacement refs could each hide a change or run a program.
- The Orchestrator checks each object against its id, so it need only trust which commits the base branch has. That is
  asked of the Repo's cache alone.
- A submodule is a Worktree of its own, whose tip is the commit that its parent's tip links to, since a push sends that.
- The scratch folder has an index, which spares reading unchanged files, and the objects of uncommitted files. It may
  be deleted at any time.
"""

from __future__ import annotations

import base64
import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISREG
from typing import TYPE_CHECKING, Any

from .git_runner import ENV, CaptureFailed, GitRunner

if TYPE_CHECKING:
    from jr2_harness.protocol.worktrees import CaptureRequest, CaptureSlot

MOST_COMMITS = 10_000
MOST_BRANCHES = 200
_NAMED_FILES = 20
_FEW_OBJECTS, _FEW_BYTES = 200, 128 << 10
_REMEMBERED_TIPS = 50
_CLOCK_TICK_NS = 20_000_000
_NO_OBJECT = ("000000", "160000")  # The modes of a path that is absent, and of a submodule.
_LONGEST_POINTER = 1024
_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize (\d+)\n"
)
_CONFIG = """\
[core]
repositoryFormatVersion = 1
commitGraph = false
multiPackIndex = false
safecrlf = false
protectNTFS = false
compression = 1
fsync = none
excludesFile = {excludes}
[extensions]
objectFormat = {format}
"""

Line = dict[str, Any]
"""Some commits: `{name, tip, base, edge, commits}`. They are the ancestors of `tip` but for those of `edge`."""


class Worktree:
    """One Repo Slot, seen through a repository that the Agent never touched."""

    def __init__(self, request: CaptureRequest, slot: CaptureSlot, scratch: Path, repository: Path) -> None:
        self.request, self.slot, self.scratch, self.repository = request, slot, scratch, repository
        self._committed: dict[bytes, bytes] = {}
        """The index entry of each changed path that the checked-out commit has."""
        named_after = request.get("forked_branch") or request["branch"]
        self.folder = Path(request["work"], slot["slot"], named_after.replace("/", "-"))
        self.clone = self.folder.with_name("default") / ".git"
        if submodule := slot["submodule"]:
            self.folder, self.clone = Path(submodule["folder"]), Path(submodule["git_dir"])
        self.cache_folder = cache = Path(request["repos"], slot["key"])
        self.cache, self.agents = GitRunner(GIT_DIR=cache), GitRunner(GIT_DIR=self.clone)
        self.git = GitRunner(GIT_DIR=repository, GIT_OBJECT_DIRECTORY=scratch / "objects")
        [self.format] = self.cache.lines("rev-parse", "--show-object-format")
        (scratch / "objects/info").mkdir(parents=True, exist_ok=True)
        (scratch / "objects/info/alternates").write_text(f"{cache}/objects\n{self.clone}/objects\n")
        (repository / "refs").mkdir()
        (repository / "HEAD").write_text("ref: refs/heads/unborn\n")
        excludes = json.dumps(str(self.clone / "info/exclude"), ensure_ascii=False)
        (repository / "config").write_text(_CONFIG.format(format=self.format, excludes=excludes))
        if (cache / "shallow").exists():
            shutil.copy(cache / "shallow", repository)

    def survey(self, links: dict[tuple[str, str], str | None]) -> dict[str, Any]:
        """Only `stamp`, if that is the one that the Orchestrator has. It adds its submodules' tips to `links`."""
        listing = self.agents.lines("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/stash")
        refs = {name: commit for commit, name in (line.split(" ", 1) for line in listing)}
        stashes = self.agents.lines("rev-list", "--walk-reflogs", "refs/stash") if refs.pop("refs/stash", None) else []
        branches = {name.removeprefix("refs/heads/"): commit for name, commit in refs.items()}
        if len(branches) + len(stashes) > MOST_BRANCHES:
            raise CaptureFailed(f"it has more than {MOST_BRANCHES} branches and stashes")
        head, checked_out = self._head(branches)
        checked_out = self._follow_links(links, branches, checked_out)
        changed, problem = {}, None
        try:
            changed = self._changed(head)
        except CaptureFailed as failed:
            problem = f"its files cannot be read: {failed}"
        stats = [(path, stat and (stat.st_ino, stat.st_size, stat.st_ctime_ns)) for path, stat in changed.items()]
        # A file that was written within this tick of the clock could change again and keep its time.
        is_settled = all(abs(time.time_ns() - stat.st_ctime_ns) > _CLOCK_TICK_NS for stat in changed.values() if stat)
        facts = repr((branches, stashes, head, checked_out, stats, self.slot["pushed"]))
        stamp = hashlib.sha256(facts.encode()).hexdigest()[:32] if is_settled and not problem else None
        if stamp is not None and stamp == self.slot["stamp"]:
            return {"stamp": stamp}
        files = None
        if (size := sum(stat.st_size for stat in changed.values() if stat)) > self.request["most_bytes"]:
            problem = (
                f"its uncommitted files take {size >> 20} MiB, past the limit of {self.request['most_bytes'] >> 20}"
            )
        elif changed:
            try:
                files = self._tree_of(changed, head)
            except CaptureFailed as failed:
                stamp, problem = None, f"its files cannot be read: {failed}"
        history = self._history(branches, stashes, head, files)
        try:
            history |= self._large_files(history)
        except CaptureFailed as failed:
            problem = problem or str(failed)
        return {
            "stamp": stamp,
            "format": self.format,
            "branches": branches,
            "stashes": stashes,
            "head": head,
            "checked_out": checked_out,
            "files": files,
            "changed": len(changed),
            "changed_paths": [path.decode(errors="replace") for path in sorted(changed, key=len)[:_NAMED_FILES]],
            "problem": problem,
            "contents": self._contents_if_few([*history["branch_objects"], *history["other_objects"]]),
            **history,
        }

    def _contents_if_few(self, ids: list[str]) -> str:
        """The output of `git cat-file --batch` in base64, or nothing."""
        if not 0 < len(ids) <= _FEW_OBJECTS:
            return ""
        given = "".join(f"{id}\n" for id in ids).encode()
        sizes = self.git.output("cat-file", "--batch-check=%(objectsize)", stdin=given, may_fail=True).split()
        if len(sizes) != len(ids) or sum(map(int, sizes)) > _FEW_BYTES:  # One that is missing is answered in two words.
            return ""
        return base64.b64encode(self.git.output("cat-file", "--batch", stdin=given, may_fail=True)).decode()

    def _follow_links(
        self, links: dict[tuple[str, str], str | None], branches: dict[str, str], checked_out: str | None
    ) -> str | None:
        """Put a submodule's branch at its link, and any other tip under another name. Returns what is checked out."""
        name, own = self.request["branch"], self.slot["submodule"]
        if own is not None:
            linked = links.get((own["parent"], own["path_in_parent"]))
            tip = (linked and self.git.commit(linked)) or self.slot["base"]
            if tip and branches.setdefault(name, tip) != tip:
                branches[f"{name}-unlinked"], branches[name] = branches[name], tip
                checked_out = f"{name}-unlinked" if checked_out == name else checked_out
        for inner in filter(None, (slot["submodule"] for slot in self.request["slots"])):
            if inner["parent"] == self.slot["slot"] and name in branches:
                link = self.git.first("rev-parse", "--quiet", "--verify", f"{branches[name]}:{inner['path_in_parent']}")
                links[inner["parent"], inner["path_in_parent"]] = link
        return checked_out

    def _head(self, branches: dict[str, str]) -> tuple[str | None, str | None]:
        """The commit that is checked out, and its branch."""
        git = GitRunner(GIT_DIR=self.folder / ".git")
        if ref := git.first("symbolic-ref", "--quiet", "HEAD"):
            name = ref.removeprefix("refs/heads/")
            return branches.get(name), name
        if detached := git.commit("HEAD"):
            return detached, None
        return branches.get(self.request["branch"]), self.request["branch"]

    # The files

    def _on_files(self, head: str | None) -> GitRunner:
        return self.git.but(self.folder, GIT_WORK_TREE=self.folder, GIT_INDEX_FILE=self.scratch / f"index-{head}")

    def _changed(self, head: str | None) -> dict[bytes, os.stat_result | None]:
        """Each path that differs from `head`, unless it is ignored and not staged, with None if it was deleted."""
        if not self.folder.is_dir():
            return {}
        if head:
            (self.repository / "HEAD").write_text(f"{head}\n")
        self._bring_index_to(head)
        options = ("--porcelain=v2", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=all")
        changed: dict[bytes, os.stat_result | None] = {}
        for entry in self._on_files(head).output("status", *options).split(b"\0")[:-1]:
            name, how = entry[2:], b"??"
            if not entry.startswith(b"?"):
                _, how, _, mode, _, _, blob, _, name = entry.split(b" ", 8)
                self._committed[name] = b"%s %s\t%s\0" % (mode, blob, name)
            for path in self._files_at(name):
                try:
                    changed[path] = None if how.endswith(b"D") else os.lstat(self.folder / os.fsdecode(path))
                except FileNotFoundError:
                    changed[path] = None
        for path in self._newly_staged(head):
            file = self.folder / os.fsdecode(path)
            if path not in changed and _is_file_inside(file, self.folder):
                changed[path] = os.lstat(file)
        return self._without_large_files(changed, head) if head and (self.clone / "lfs").is_dir() else changed

    def _newly_staged(self, head: str | None) -> list[bytes]:
        """After `git add --force`, an ignored file is work. Only the Agent's index says so."""
        found = GitRunner(GIT_DIR=self.folder / ".git").first("rev-parse", "--absolute-git-dir")
        if found is None or not (index := Path(found, "index")).is_file():
            return []
        added = ("diff-index", "--cached", "--no-renames", "--diff-filter=A", "--name-only", "-z", str(head))
        git = self._on_files(head).but(GIT_INDEX_FILE=index)
        return git.output(*(added if head else ("ls-files", "-z")), may_fail=True).split(b"\0")[:-1]

    def _bring_index_to(self, head: str | None) -> None:
        index, draft = self.scratch / f"index-{head}", self.scratch / "draft"
        for stale in (draft, *self.scratch.glob("*.lock")):
            stale.unlink(missing_ok=True)
        if index.exists():
            return
        if earlier := next(self.scratch.glob("index-*"), None):
            earlier.rename(draft)
        elif (self.clone / "jr2-index").is_file():
            shutil.copy2(self.clone / "jr2-index", draft)
        self._on_files(head).but(GIT_INDEX_FILE=draft).output(
            "read-tree", *(("--reset", head) if head else ("--empty",))
        )
        draft.rename(index)

    def _files_at(self, path: bytes) -> Iterator[bytes]:
        """git names only the folder of a repository that lies inside another. Its files are work too."""
        if not path.endswith(b"/"):
            yield path
            return
        inner = self.folder / os.fsdecode(path)
        git = self.git.but(inner, GIT_WORK_TREE=inner, GIT_INDEX_FILE=self.repository / "no-index")
        for name in git.output("ls-files", "-z", "--others", "--exclude-standard").split(b"\0")[:-1]:
            yield from self._files_at(path + name)

    def _tree_of(self, changed: dict[bytes, os.stat_result | None], head: str | None) -> str:
        """An index of only these paths stores them as `git add` would, so the cost does not grow with the Repo."""
        git = self._on_files(head).but(GIT_INDEX_FILE=self.repository / "changed")
        present = [path for path, stat in changed.items() if stat]
        if committed := b"".join(self._committed.get(path, b"") for path in present):  # They decide line endings.
            git.output("update-index", "-z", "--index-info", stdin=committed)
        paths = b"".join(path + b"\0" for path in present)
        git.output("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=paths)
        entries = (entry.partition(b"\t") for entry in git.output("ls-files", "-z", "--stage").split(b"\0")[:-1])
        stored = {path: about.rpartition(b" ")[0] for about, _, path in entries}
        script = [
            b"commit refs/files",
            b"committer <> 0 +0000",
            b"data 0",
            *([b"from " + head.encode()] if head else []),
        ]
        script += [b"D " + _quoted(path) for path in changed if path not in stored and path in self._committed]
        script += [b"M %s %s" % (about, _quoted(path)) for path, about in stored.items()]
        self.git.output("fast-import", "--quiet", stdin=b"\n".join([*script, b""]))
        return self.git.lines("rev-parse", "refs/files^{tree}")[0]

    # Git LFS. No filter runs here, so git sees a large file as a change to its pointer.

    def _without_large_files(
        self, changed: dict[bytes, os.stat_result | None], head: str
    ) -> dict[bytes, os.stat_result | None]:
        """Leave out each file that is what its pointer says. A file is read again only once it has been written."""
        entries = (entry.partition(b"\t") for entry in self.git.output("ls-tree", "-r", "-z", head).split(b"\0")[:-1])
        blobs = {path: about.split()[2].decode() for about, _, path in entries if changed.get(path)}
        pointers, memory = self._pointers(blobs.values()), self.scratch / "large-files"
        known, found = set(memory.read_text().split("\n")) if memory.exists() else set(), []
        for path, blob in blobs.items():
            if blob in pointers and (stat := changed[path]) and S_ISREG(stat.st_mode):
                (oid, size), file = pointers[blob], self.folder / os.fsdecode(path)
                fact = f"{oid} {stat.st_ino} {stat.st_ctime_ns}"
                if stat.st_size == size and (fact in known or _sha256(file) == oid):
                    found += [fact] if time.time_ns() - stat.st_ctime_ns > _CLOCK_TICK_NS else []
                    del changed[path]
        memory.write_text("\n".join(found))
        return changed

    def _large_files(self, history: dict[str, Any]) -> dict[str, Any]:
        """A tree, by oid, of the LFS objects that unpublished commits point to and the cache lacks."""
        tips = [line["tip"] for line in filter(None, [history["branch"], *history["others"]])]
        if not tips or not (self.clone / "lfs").is_dir():
            return {}
        published = [*self.cache.lines("for-each-ref", "--format=%(objectname)"), *self.slot["pushed"]]
        given = [*tips, *(f"^{commit}" for commit in filter(None, [*published, self.slot["base"]]))]
        new = self.git.lines("rev-list", "--objects", "--no-object-names", "--ignore-missing", "--stdin", stdin=given)
        files, total = {}, 0
        for oid, size in self._pointers(new).values():
            stored = f"lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}"
            if not (self.cache_folder / stored).exists() and (self.clone / stored).is_file():
                files[oid], total = self.clone / stored, total + size
        if total > self.request["most_bytes"]:
            raise CaptureFailed(
                f"its new LFS files take {total >> 20} MiB, past the limit of {self.request['most_bytes'] >> 20}"
            )
        entries = []
        for oid, file in files.items():
            if _sha256(file) != oid:
                raise CaptureFailed(f"its LFS object {oid[:12]} is not what its id says")
            entries.append(f"100644 blob {self.git.lines('hash-object', '-w', '--no-filters', str(file))[0]}\t{oid}")
        if not entries:
            return {}
        [tree] = self.git.lines("mktree", stdin=entries)
        return {"large_files": tree, "other_objects": [*history["other_objects"], *self._objects([], [(None, tree)])]}

    def _pointers(self, ids: Iterable[str]) -> dict[str, tuple[str, int]]:
        """The oid and size of each of these objects that is an LFS pointer."""
        about = (line.split() for line in self.git.lines("cat-file", "--batch-check", stdin=ids))
        small = [words[0] for words in about if words[1] == "blob" and int(words[2]) < _LONGEST_POINTER]
        output, at, found = (
            self.git.output("cat-file", "--batch", stdin="".join(f"{id}\n" for id in small).encode()),
            0,
            {},
        )
        for id in small:
            start = output.index(b"\n", at) + 1
            end = start + int(output[at:start].split()[2])
            if pointer := _POINTER.fullmatch(output, start, end):
                found[id] = (pointer[1].decode(), int(pointer[2]))
            at = end + 1
        return found

    # The commits

    def _history(
        self, branches: dict[str, str], stashes: list[str], head: str | None, files: str | None
    ) -> dict[str, Any]:
        name, known = self.request["branch"], self.slot["branch"]
        tip, branch, needed = branches.get(name), known, set[str]()
        if tip is None:
            branch = None
        elif known is None or known["tip"] != tip:  # Otherwise its diff stays as it was shown.
            branch, commits = self._branch(name, tip)
            before = known and self.git.commit(known["tip"])
            olds: list[Any] = [*([branch["base"]] if commits else []), *filter(None, [before])]
            needed = self._objects(commits, [(old, tip) for old in olds])
        published = [*self.cache.lines("for-each-ref", "--format=%(objectname)"), *self.slot["pushed"]]
        sides = {other: commit for other, commit in branches.items() if commit != tip}
        sides |= {f"stash@{{{number}}}": commit for number, commit in enumerate(stashes)}
        if head and head not in branches.values():
            sides["HEAD"] = head
        others, commits = [], []
        for side, commit in sides.items():
            line, own = self._line(side, commit, [*published, *filter(None, [tip])])
            if own:
                others.append(line | ({"base": self.git.commit(f"{commit}^")} if commit in stashes else {}))
                commits += own
        pairs: list[Any] = [*((line["base"], line["tip"]) for line in others), *([(head, files)] if files else [])]
        tips = self.agents.lines("rev-list", "--walk-reflogs", f"refs/heads/{name}", may_fail=True)
        unpushed = self._line(name, tip, published)[0] if tip else {"commits": 0, "edge": []}
        return {
            "branch": branch,
            "others": others,
            "unpushed": unpushed["commits"],
            "pushed_edge": unpushed["edge"],
            "had": list(dict.fromkeys([*tips[:_REMEMBERED_TIPS], *tips[-1:]])),
            "branch_objects": sorted(needed),
            "other_objects": sorted(self._objects(commits, pairs) - needed),
        }

    def _branch(self, name: str, tip: str) -> tuple[Line, list[str]]:
        """The Workspace's branch, from its merge base with the branch that it was cut from."""
        ref = self.slot["ref"]
        names = [f"refs/heads/{ref}", ref] if ref else ["HEAD", "refs/heads/main", "refs/heads/master"]
        bases = list(filter(None, [next(filter(None, map(self.cache.commit, names)), None), self.slot["base"]]))
        line, commits = self._line(name, tip, bases)
        line["base"] = self.git.first("merge-base", tip, *bases) if bases else None
        claimed = [*line["edge"], *filter(None, [line["base"]])]
        if claimed and self.cache.lines("rev-list", "--max-count=1", *claimed, "--not", *bases):
            raise CaptureFailed("its repository's objects disagree with the Repo's")
        return line, commits

    def _line(self, name: str, tip: str, published: Iterable[str]) -> tuple[Line, list[str]]:
        given = [tip, *(f"^{commit}" for commit in published)]
        if self.git.commit(tip) != tip:
            raise CaptureFailed(f"the commit of {name} cannot be read")
        found = self.git.lines("rev-list", "--boundary", "--ignore-missing", "--stdin", stdin=given)
        commits = [commit for commit in found if not commit.startswith("-")]
        if len(commits) > MOST_COMMITS:
            raise CaptureFailed(f"{name} has more than {MOST_COMMITS} new commits")
        edge = [commit[1:] for commit in found if commit.startswith("-")] if commits else [tip]
        line = {"name": name, "tip": tip, "base": next(iter(edge), None), "edge": edge, "commits": len(commits)}
        return line, commits

    def _objects(self, commits: list[str], pairs: list[tuple[str | None, str]]) -> set[str]:
        """These commits, and both sides of what differs in each of them and in each pair."""
        if not pairs:
            return set()
        parents = self.git.lines("rev-list", "--no-walk", "--parents", "--stdin", stdin=commits) if commits else []
        for new, *olds in map(str.split, parents):
            pairs += [(old, new) for old in olds] or [(None, new)]
        ends = sorted({end for pair in pairs for end in pair if end})
        found = self.git.lines("cat-file", "--batch-check=%(objectname)", stdin=(f"{end}^{{tree}}" for end in ends))
        trees: dict[str | None, str] = {None: self.git.lines("mktree")[0], **dict(zip(ends, found, strict=True))}
        needed = {*ends, *trees.values()}
        asked = {f"{trees[old]} {trees[new]}" for old, new in pairs}
        for line in self.git.lines("diff-tree", "--stdin", "-r", "-t", "--no-renames", "--no-abbrev", stdin=asked):
            if line.startswith(":"):
                old_mode, new_mode, old, new = line[1:].split(" ", 4)[:4]
                needed.update(id for mode, id in ((old_mode, old), (new_mode, new)) if mode not in _NO_OBJECT)
        return needed

    def pack(self) -> None:
        """The ids follow the request's line."""
        argv = ["git", "pack-objects", "--quiet", "--stdout", "--window=0", "--threads=1"]
        if subprocess.run(argv, env=ENV | self.git.env, input=sys.stdin.buffer.read()).returncode:
            raise CaptureFailed("its objects cannot be read")


def _is_file_inside(file: Path, folder: Path) -> bool:
    """Whether it is a file or a link, and no link or `..` is on the way to it."""
    is_direct = os.path.realpath(file.parent) == os.path.realpath(folder) + str(file.parent).removeprefix(str(folder))
    return is_direct and (os.path.islink(file) or os.path.isfile(file))


def _quoted(path: bytes) -> bytes:
    return b'"%s"' % path.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")


def _sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


@contextmanager
def _opened(request: CaptureRequest, slot: CaptureSlot) -> Iterator[Worktree]:
    root = Path(request["scratch"] or os.path.join(tempfile.gettempdir(), ".jr2-checkpoints"))
    root.mkdir(exist_ok=True)
    scratch, lock = root / hashlib.sha256(slot["slot"].encode()).hexdigest()[:16], os.open(root, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)  # A capture whose Orchestrator was killed may still be running.
    try:
        with tempfile.TemporaryDirectory() as repository:
            yield Worktree(request, slot, scratch, Path(repository))
    except (CaptureFailed, OSError):
        shutil.rmtree(scratch, ignore_errors=True)  # In case the damage is there.
        raise
    finally:
        os.close(lock)


def _survey(request: CaptureRequest, slot: CaptureSlot, links: dict[tuple[str, str], str | None]) -> dict[str, Any]:
    try:
        with _opened(request, slot) as worktree:
            answer = worktree.survey(links)
            if answer.get("problem") and answer["stamp"] is None:
                shutil.rmtree(worktree.scratch, ignore_errors=True)
            return answer
    except (CaptureFailed, OSError) as error:
        return {"error": str(error)}


def main(verb: str) -> None:
    request: CaptureRequest = json.loads(sys.stdin.buffer.readline())
    if verb == "survey":
        links: dict[tuple[str, str], str | None] = {}
        json.dump({slot["slot"]: _survey(request, slot, links) for slot in request["slots"]}, sys.stdout)
        return
    try:
        with _opened(request, request["slots"][0]) as worktree:
            worktree.pack()
    except (CaptureFailed, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(sys.argv[1])
