import pytest
from pydantic import BaseModel

from jr2_trio import Event, LoadError, Machine, Source, effect, pool
from jr2_trio.outcomes import Raised
from jr2_trio.testing import simulate


class Job(BaseModel):
    id: str


class Batch(BaseModel):
    ids: list[str] = []
    cap: int = 2


class Finish(Event): ...


class GiveUp(Event): ...


class Crash(Event): ...


class Wake(Event): ...


worker = Machine("job", context=Job, input=Job)
working = worker.state("working")
working.on(Finish, to=worker.final("done", output=lambda job: job.id.upper()))
working.on(GiveUp, to=worker.failure("gave_up", reason="too hard"))
working.on(Crash, do=lambda *_: 1 / 0)


@effect(idempotent=True)
def next_job(poll: Source.Poll) -> Job | Source.Answer | None: ...


def listed(ids, **options):
    machine = pool(
        worker,
        input=Batch,
        items=lambda batch: [Job(id=id) for id in batch.ids],
        item_id=lambda job: job.id,
        cap=lambda batch: batch.cap,
        **options,
    )
    return simulate(machine, {"ids": list(ids)})


def sourced(**options):
    source = Source(next_job, poll_every="1m", wake=Wake)
    return simulate(pool(worker, source=source, item_id=lambda job: job.id, input=Batch, cap=2, **options))


def test_listed_items_run_in_order_under_the_cap_and_through_restarts():
    sim, seen = listed("abc"), []
    for id in "bac":
        seen.append((sim.value, sim.children))
        sim.restart()
        sim.child(id).send(Finish())
    assert seen == [("saturated", ["a", "b"]), ("saturated", ["a", "c"]), ("parked", ["c"])]
    assert sim.output == {"status": "drained", "items": {"a": "A", "b": "B", "c": "C"}, "failures": {}}


def test_a_long_list_keeps_its_order_and_every_result():
    ids = [f"n{number}" for number in range(250)]
    sim = listed(ids, failures="report")
    for id in ids:
        sim.child(id).send(GiveUp() if id == "n7" else Finish())
    assert list(sim.output["items"].items()) == [(id, id.upper()) for id in ids if id != "n7"]


def test_text_that_cannot_be_an_id_is_counted_like_any_other_item():
    texts = ["short", "two\nlines", "long " * 100, ""]
    machine = pool(worker, input=Batch, items=lambda batch: batch.ids, item_input=lambda text, _: Job(id=text), cap=4)
    assert simulate(machine, {"ids": texts}).children == ["short", "1", "2", "3"]


def test_an_item_id_that_cannot_be_used_is_a_defect_before_any_worker_starts():
    sim = listed(["a", "b", "two\nlines"])
    assert sim.status == "error"
    assert "item_id: a child's id is printable text" in sim.fault


def test_an_empty_list_is_drained_at_once():
    assert listed("").output == {"status": "drained", "items": {}, "failures": {}}


def test_two_items_with_one_id_are_a_defect():
    assert 'two items have the id "a"' in listed("aba").fault


@pytest.mark.parametrize("failures", ["fail", "report"])
def test_a_failure_stops_no_sibling_and_is_told_at_the_end(failures):
    sim = listed("ab", failures=failures)
    sim.child("a").send(GiveUp())
    sim.child("b").send(Finish())
    output = {"status": "drained", "items": {"b": "B"}, "failures": {"a": {"reason": "too hard"}}}
    assert sim.output == ({"reason": "1 of 2 items failed", "detail": output} if failures == "fail" else output)


@pytest.mark.parametrize(("defects", "status"), [("fail", "error"), ("report", "active")])
def test_a_workers_defect_ends_the_pool_unless_it_is_reported(defects, status):
    sim = listed("ab", defects=defects)
    sim.child("a").send(Crash())
    assert sim.status == status


def test_a_source_is_asked_only_while_there_is_room_and_is_told_what_runs_and_has_ended():
    sim = sourced()
    sim.settle(next_job, Job(id="a"))
    sim.settle(next_job, Job(id="b"))
    assert (sim.value, sim.running(next_job)) == ("saturated", False)
    sim.child("a").send(Finish())
    assert sim.input_of(next_job) == {"active": ["b"], "finished": ["a"], "input": {"ids": [], "cap": 2}}


@pytest.mark.parametrize(("answer", "status"), [(None, "drained"), (Source.Answer(open=3), "deadlocked")])
def test_with_no_item_and_no_worker_the_pool_ends(answer, status):
    sim = sourced()
    sim.settle(next_job, answer)
    assert (sim.status, sim.output["status"]) == ("done", status)


def test_an_item_inside_an_answer_keeps_its_type():
    class Found(Source.Answer):
        item: Job | None = None

    @effect(idempotent=True)
    def find() -> Found: ...

    sim = simulate(pool(worker, source=Source(find), item_id=lambda job: job.id))
    sim.settle(find, Found(item=Job(id="a"), open=1))
    assert sim.children == ["a"]


@pytest.mark.parametrize("news", [lambda sim: sim.child("a").send(Finish()), lambda sim: sim.send(Wake())])
def test_an_empty_answer_that_was_overtaken_by_news_is_not_believed(news):
    sim = sourced()
    sim.settle(next_job, Job(id="a"))
    news(sim)
    sim.settle(next_job, None)
    assert sim.value == "discovering"


def test_an_item_that_is_running_already_is_not_started_twice():
    sim = sourced()
    sim.settle(next_job, Job(id="a"))
    sim.settle(next_job, Job(id="a"))
    assert (sim.value, sim.children) == ("parked", ["a"])


def test_a_failed_poll_is_tried_again_after_a_growing_pause():
    sim = sourced()
    for pause in (1, 2, 4):
        sim.settle(next_job, Raised(error="OSError"))
        sim.advance(pause - 0.5)
        assert (sim.value, sim.context.poll_error) == ("retrying", "raised OSError")
        sim.advance(0.5)
    assert sim.running(next_job)


@pytest.mark.parametrize("rouse", [lambda sim: sim.advance("1m"), lambda sim: sim.send(Wake(), by="source")])
def test_a_standing_pool_waits_for_its_timer_or_its_gate(rouse):
    sim = sourced(on_drained="wait")
    sim.settle(next_job, None)
    assert sim.value == "parked"
    rouse(sim)
    assert sim.value == "discovering"


def test_a_standing_pools_context_stops_growing():
    sim, sizes = sourced(on_drained="wait"), []
    for number in range(1000, 1600):
        sim.settle(next_job, Job(id=str(number)))
        sim.child(str(number)).send(Finish() if number % 2 else GiveUp())
        sizes.append(len(sim.context.model_dump_json()))
    assert sizes[-1] == sizes[299]


@pytest.mark.parametrize(
    ("write", "problem"),
    [
        (lambda: pool(worker), "either source="),
        (lambda: pool(worker, items=[1]), "items must be a function"),
        (lambda: pool(worker, items=list, cap=0), "cap is a whole number"),
        (lambda: pool(worker, items=list, failures="ignore"), 'failures is "fail" or "report"'),
        (lambda: pool(worker, source=Source(next_job), on_drained="wait"), "needs a Source with poll_every="),
        (lambda: Source(effect(name="poll")(lambda: None)), "idempotent=True"),
    ],
)
def test_a_pool_that_could_not_work_is_refused(write, problem):
    with pytest.raises(LoadError, match=problem):
        write()


async def test_an_orchestrator_drains_a_source_through_a_restart_and_never_passes_the_cap(open_jr2):
    @effect(idempotent=True)
    async def find(poll: Source.Poll) -> Job | None:
        return next((Job(id=id) for id in "abc" if id not in poll.active + poll.finished), None)

    job = Machine("job", context=Job)
    waiting = job.state("waiting")
    waiting.gate()
    waiting.on(Finish, to=job.final("done", output=lambda job: job.id))
    machine = pool(job, source=Source(find), item_id=lambda job: job.id)
    async with open_jr2(machine) as jr2:
        run_id = (await jr2.start("pool")).id
    for id in "abc":
        async with open_jr2(machine) as jr2:
            run = jr2.run(run_id)
            await run.wait_gate()
            assert [gate.gate for gate in (await run.status()).gates] == [f"{id}.waiting"]
            await run.send(f"{id}.waiting", Finish())
    async with open_jr2(machine) as jr2:
        assert (await jr2.run(run_id).wait()).output["items"] == {"a": "a", "b": "b", "c": "c"}
