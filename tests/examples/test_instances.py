import shutil

import pytest

from jr2_trio.cli.main import main
from tests.needs import ROOT


@pytest.mark.long
@pytest.mark.parametrize("name", ["basics", "release"])
def test_each_instance_passes_jr2_check(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples" / name, tmp_path / name))
    assert main(["check"]) == 0
