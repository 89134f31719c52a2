from contextlib import closing

import pytest

from conformance.orchestrators import Local
from jr2_trio.store.schema import MIGRATIONS
from jr2_trio.testing import Reply, ScriptedModel

from .stored import HERE, unpack


@pytest.mark.parametrize("format", range(1, len(MIGRATIONS) + 1))
def test_runs_stored_at_a_gate_a_timer_an_effect_and_a_turn_all_finish(format, tmp_path):
    runs = unpack(HERE / f"format-{format}.json", tmp_path / "instance")
    with (
        ScriptedModel([Reply.pick("go", word="picked")]) as model,
        closing(Local(tmp_path / "instance", env=model.env)) as jr2,
    ):
        jr2.start()
        assert jr2.wait_gate(runs["gate"])["meta"] == {"asks": "a word"}
        assert jr2.send(runs["gate"], "child.gate", "go", word="answered").is_success
        outputs = {at: jr2.wait_ended(run_id).get("output") for at, run_id in runs.items()}
        history = jr2.http.get(f"/runs/{runs['ended']}/history").json()
    assert outputs == {
        "ended": ["early"],
        "gate": ["answered"],
        "timer": ["its deadline"],
        "effect": ["unknown"],
        "turn": ["Turn lost (Harness restarted)", "picked"],
    }
    assert [step["payload"] for step in history if step["event"] == "go"] == [{"word": "early"}]
    assert "".join(model.requests[0].prompts).count("Say a word.") == 2  # the stored conversation, continued
