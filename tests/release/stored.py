"""`python -m tests.release.stored` saves the state of a killed `jr2 serve` as the fixture of today's store format.

Each fixture is one JSON file: the store as SQL, and the other files of `.jr2/` that users keep. Once released, it
is never written again; a new format gets a new one.
"""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from conformance.orchestrators import Local
from jr2_trio.store.schema import MIGRATIONS
from jr2_trio.testing import Hold, Reply, ScriptedModel

HERE = Path(__file__).parent
WAITS = ("gate", "timer", "effect", "turn")
KEPT = ("assemblies/**/*", "instance/**/conversations/**/*")
PRAGMAS = ("application_id", "user_version")
STORE = "store.db"


def unpack(fixture, root):
    """Lay a fixture out as an Instance, and return its runs' ids."""
    saved = json.loads(fixture.read_text())
    shutil.copytree(HERE / "instance", root)
    for name, text in saved["files"].items():
        (root / ".jr2" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / ".jr2" / name).write_text(text)
    with closing(sqlite3.connect(root / ".jr2" / STORE)) as db:
        db.executescript("\n".join(saved["store"]))
    return saved["runs"]


def record(root):
    held = Hold(Reply.pick("go", word="never"))
    with ScriptedModel([held]) as model, closing(Local(root, env={**model.env, "HANG": "1"})) as jr2:
        jr2.start()
        runs = {"ended": jr2.start_run("parked", {"at": "gate"})}
        jr2.send(runs["ended"], "child.gate", "go", word="early")
        runs["turn"] = jr2.start_run("parked", {"at": "turn"})
        assert held.reached.wait(60)
        runs |= {at: jr2.start_run("parked", {"at": at}) for at in WAITS if at != "turn"}
        jr2.kill()
        state = root / ".jr2"
        paths = [path for pattern in KEPT for path in state.glob(pattern) if "__pycache__" not in path.parts]
        files = {str(path.relative_to(state)): path.read_text() for path in sorted(paths) if path.is_file()}
    with closing(sqlite3.connect(state / STORE)) as db:
        marks = [f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};" for name in PRAGMAS]
        return {"runs": runs, "store": [*db.iterdump(), *marks], "files": files}


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        (HERE / f"format-{len(MIGRATIONS)}.json").open("x") as fixture,
    ):
        instance = shutil.copytree(HERE / "instance", Path(folder, "instance"))
        json.dump(record(instance), fixture, indent=1)
