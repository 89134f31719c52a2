"""Unpacking a backup that a pod made."""

import io
import os
import tarfile

import pytest

from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.state_copy import unpack


def packed(**members):
    """Each is a file's bytes, or a link's target."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
            else:
                member.size = len(content)
            archive.addfile(member, io.BytesIO(content) if member.size else None)
    return buffer.getvalue()


@pytest.mark.parametrize("members", [{"../out": b"x"}, {"link": "..", "link/out": b"x"}])
def test_nothing_is_written_outside_the_copy(tmp_path, members):
    (tmp_path / "copy").mkdir()
    with pytest.raises(ClusterError, match="leads out of it"):
        unpack(io.BytesIO(packed(**members)), tmp_path / "copy")
    assert not (tmp_path / "out").exists()


def test_an_archive_that_is_cut_short_is_no_backup(tmp_path):
    whole = packed(first=os.urandom(30_000), second=os.urandom(30_000))
    for length in (0, 100, 30_300, 50_000):
        (tmp_path / str(length)).mkdir()
        with pytest.raises(ClusterError, match="cut short"):
            unpack(io.BytesIO(whole[:length]), tmp_path / str(length))
