from examples.basics.workflows.research import machine, search
from jr2_trio.testing import Reply


async def fake_search(query: str) -> list[str]:
    return [f"Notes on {query}"]


def script(tokens_for):
    def reply(request):
        if "split" in request.allowed:
            return Reply.pick("split", questions=list(tokens_for))
        if "search" not in request.tools:
            return Reply.pick("answer", text="It was slow.")
        if request.results:
            return Reply.pick("answer", text=request.results[-1])
        [topic] = [topic for topic in tokens_for if request.prompt.startswith(topic)]
        return Reply(input_tokens=tokens_for[topic]) + Reply.call("search", query=topic)

    return reply


async def study(open_jr2):
    async with open_jr2(machine, effects={search: fake_search}) as jr2:
        run = await jr2.start("research", {"question": "Why did we leave the monolith?"})
        return await run.wait()


async def test_a_researcher_that_overspends_leaves_a_gap(open_jr2, scripted_model):
    scripted_model.otherwise(script({"builds": 1_000, "outages": 300_000}))
    status = await study(open_jr2)
    assert (status.output["answer"], status.output["gaps"]) == ("It was slow.", ["outages"])
    assert "Notes on builds" in scripted_model.requests[-1].prompt
    assert 0.3 < status.output["usd"] < 0.4


async def test_nothing_is_written_once_the_budget_is_spent(open_jr2, scripted_model):
    scripted_model.otherwise(script({"builds": 2_500_000}))
    status = await study(open_jr2)
    assert status.status == "failed"
    assert status.output["reason"].startswith("budget")
    assert len(scripted_model.requests) == 2
