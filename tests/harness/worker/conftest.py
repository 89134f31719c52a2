import pytest

from jr2_harness.worker.server import answer


@pytest.fixture
def use(tmp_path, monkeypatch):
    """Calls a file tool in this process, in an empty folder with an empty home beside it."""
    for name in ("work", "home"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return lambda tool, **arguments: answer(tool, arguments)["text"]
