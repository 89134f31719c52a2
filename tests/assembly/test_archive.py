import gzip
import io
import os
import tarfile

import pytest

from jr2_trio import LoadError
from jr2_trio.assembly.archive import pack, unpack
from jr2_trio.assembly.folder import AssemblyFolder
from jr2_trio.assembly.instance import find_instance
from jr2_trio.assembly.staging import stage
from jr2_trio.assembly.tree import BadEntry, FileEntry, FileKind, FileTree

from .instances import write


def paths(root):
    return [entry.path for entry in stage(root).entries]


def test_the_hash_matches_the_published_vector_whatever_the_modes(tmp_path):
    (tmp_path / "w").mkdir()
    (tmp_path / "w/a").write_text("hi")
    assert stage(tmp_path).hash == "08dd04f9335d"
    (tmp_path / "w/a").chmod(0o755)
    assert stage(tmp_path).hash == "08dd04f9335d"


def test_an_archive_is_ordered_by_segment_has_no_times_and_comes_back_whole(tmp_path):
    root = write(tmp_path / "in", {"a/b": "1", "a-b": "2", f"a/{'é' * 100}": "3", "run": "#!/bin/sh"})
    (root / "run").chmod(0o755)
    (root / "a/link").symlink_to("../a-b")
    tree = stage(root)
    with tarfile.open(fileobj=io.BytesIO(pack(tree))) as archive:
        assert archive.getnames()[:5] == ["a", "a/b", "a/link", f"a/{'é' * 100}", "a-b"]
        assert {(member.mtime, member.uid, member.gid) for member in archive} == {(0, 0, 0)}
    unpack(pack(tree)).write(tmp_path / "out")
    assert stage(tmp_path / "out").entries == tree.entries
    assert (tmp_path / "out/a/link").read_text() == "2"


def test_secrets_state_virtualenvs_and_version_control_are_never_staged(tmp_path):
    left_out = [".env", "workflows/.env.local", "prod.env", ".jr2/store.db", ".git/HEAD", "lib/.hg/x"]
    left_out += ["tools/pyvenv.cfg", "tools/bin/python", "workflows/__pycache__/a.pyc"]
    write(tmp_path, dict.fromkeys([*left_out, "workflows/a.py"], "") | {".jr2ignore": "!*\n/.jr2ignore"})
    AssemblyFolder(tmp_path / "state").add_tree(FileTree([]))
    os.mkfifo(tmp_path / "pipe")
    write(tmp_path, {"deploy": "-----BEGIN OPENSSH PRIVATE KEY-----\n"})
    assert paths(tmp_path) == ["jr2_config.py", "lib", "workflows", "workflows/a.py"]


def test_a_manifest_that_holds_a_secret_is_never_staged(tmp_path):
    manifests = {
        "manifests/both.yaml": "kind: Service\r\n---\r\nkind: Secret\r\nstringData: {password: hunter2}\r\n",
        "manifests/list.json": '{"kind": "List", "items": [{"kind": "Secret"}]}',
        "manifests/store.yml": "kind: SecretStore\n",
    }
    assert paths(write(tmp_path, manifests)) == ["jr2_config.py", "manifests", "manifests/store.yml"]


def test_ignore_files_leave_out_more_and_can_bring_back_a_default(tmp_path):
    ignores = {".gitignore": b"\xef\xbb\xbfdata/\r\nbuilt.py\r\n", ".jr2ignore": "!built.py\n!seed.db\n"}
    write(tmp_path, dict.fromkeys(["data/big", "built.py", "serve.log", "seed.db", "runs.db"], "") | ignores)
    assert paths(tmp_path) == ["built.py", "jr2_config.py", "seed.db"]


def test_a_link_out_of_the_instance_is_refused_with_the_fix(tmp_path):
    (write(tmp_path / "in", {}) / "key").symlink_to("../key")
    with pytest.raises(LoadError, match=r"'key' is a link that leads out of the Instance.*\.jr2ignore"):
        stage(tmp_path / "in")


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(LoadError, match="'weights' takes the Assembly past 64 MiB"):
        stage(tmp_path)


def test_too_many_entries_are_refused():
    with pytest.raises(BadEntry, match="past 10,000 entries"):
        FileTree(FileEntry(str(n), FileKind.FILE) for n in range(10**9))


def test_an_instance_is_found_from_below_or_the_error_says_how_to_make_one(tmp_path):
    root = write(tmp_path / "in", {"workflows/a.py": ""})
    assert find_instance(root / "workflows") == root
    with pytest.raises(LoadError, match="jr2 init"):
        find_instance(tmp_path)


def member(name, type=tarfile.REGTYPE, **more):
    made = tarfile.TarInfo(name)
    for key, value in {"type": type, **more}.items():
        setattr(made, key, value)
    return made


def link(name, target):
    return member(name, tarfile.SYMTYPE, linkname=target)


def archive_of(members, format=tarfile.PAX_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for each in members:
            archive.addfile(each, io.BytesIO())
    return buffer.getvalue()


FOLDER = member("d", tarfile.DIRTYPE)


@pytest.mark.parametrize(
    ("members", "entry", "why"),
    [
        (
            [member("a"), member("b", tarfile.LNKTYPE, linkname="a")],
            "b",
            "is not a folder, a file or a symbolic",
        ),
        ([member("a", tarfile.FIFOTYPE)], "a", "is not a folder"),
        ([member("a", pax_headers={"mtime": "1.5"})], "a", "pax key 'mtime'"),
        ([member("/a")], "/a", "is an absolute path"),
        ([member("../a")], "../a", "leads out|segment"),
        ([FOLDER, member("d/../a")], "d/../a", "segment"),
        ([member("./a")], "./a", "segment"),
        ([FOLDER, member("d//a")], "d//a", "segment"),
        ([member("a" * 256)], "a" * 100, "too long"),
        ([member("a"), member("a")], "a", "appears twice"),
        ([member("a"), member("a/b")], "a/b", "not a folder of the Assembly"),
        ([FOLDER, link("a", "d"), member("a/b")], "a/b", "not a folder of the Assembly"),
        ([link("a", "/elsewhere")], "a", "leads out"),
        ([link("a", "b"), link("b", "a")], "a", "loops"),
        ([FOLDER, link("d/up", ".."), link("e", "d/up/..")], "e", "leads out"),
    ],
)
@pytest.mark.parametrize("has_filter", [True, False])
def test_an_archive_with_a_bad_entry_is_refused_by_its_name(monkeypatch, members, entry, why, has_filter):
    if not has_filter:
        monkeypatch.delattr(tarfile, "data_filter", raising=False)
    with pytest.raises(BadEntry, match=why) as error:
        unpack(archive_of(members))
    assert error.value.path == entry


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"hello" * 500,
        gzip.compress(archive_of([member("a")])),
        pack(FileTree([FileEntry("a", FileKind.FILE, b"x" * 5000)]))[:2000],
        archive_of([member("a" * 200)], tarfile.GNU_FORMAT),
    ],
    ids=["empty", "text", "gzip", "cut", "gnu"],
)
def test_a_body_that_is_no_plain_tar_archive_is_refused(body):
    with pytest.raises(ValueError, match=r"uncompressed tar archive|pax format"):
        unpack(body)
