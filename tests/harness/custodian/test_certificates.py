from datetime import timedelta

from jr2_harness.protocol import certificates
from jr2_harness.protocol.certificates import leaf_for, new_authority
from jr2_trio.sandbox.custody import stored_authority


def test_the_authority_is_made_once_and_kept_private(tmp_path):
    assert stored_authority(tmp_path / "ca.json") == stored_authority(tmp_path / "ca.json")
    assert (tmp_path / "ca.json").stat().st_mode & 0o777 == 0o600
    assert "PRIVATE" not in repr(stored_authority(tmp_path / "ca.json"))


def test_a_leaf_is_kept_until_it_nears_its_end_or_the_authority_changes(monkeypatch):
    authority = new_authority()
    leaf = leaf_for("api.example.com", authority)
    assert leaf_for("api.example.com", authority, previous=leaf) == leaf
    assert leaf_for("api.example.com", new_authority(), previous=leaf) != leaf
    monkeypatch.setattr(certificates, "_LEAF_LIFE", timedelta(days=30))
    ending = leaf_for("api.example.com", authority)
    assert leaf_for("api.example.com", authority, previous=ending) != ending
