import pytest

from jr2_trio import OPEN, Agent, LoadError, Mcp, effect


@effect()
async def fetch_ticket(ticket_id: str) -> str:
    """Reads a ticket."""
    return ticket_id


@effect()
async def bash() -> None: ...


def agent(**parts):
    return Agent("coder", **{"model": "anthropic/m", "instructions": "Work."} | parts)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"model": "claude"}, "<provider>/<id>"),
        ({"instructions": None}, "must be text"),
        ({"workspace": "rw"}, "one of write, read, none"),
        ({"thinking_level": "max"}, "one of off, minimal"),
        ({"nudges": -1}, "nudges must be"),
        ({"max_steps": True}, "max_steps must be"),
        ({"max_tokens": 0}, "max_tokens must be"),
        ({"max_usd": float("nan")}, "max_usd must be"),
        ({"timeout": "soon"}, "not a duration"),
        ({"tools": [print]}, "put @effect on it"),
        ({"tools": [fetch_ticket, fetch_ticket]}, "fetch_ticket is taken"),
        ({"tools": [bash]}, "bash is taken"),
        ({"mcp": ["docs"]}, "mcp is a list such as"),
        ({"mcp": [Mcp("a", command=["x"])] * 2}, "one name"),
        ({"mcp": [Mcp("a", command=["x"])], "workspace": "none"}, "no Workspace to run in"),
        ({"mcp": [Mcp("a", url="https://example.com", secret="KEY")], "workspace": "none"}, "held by a Workspace"),
    ],
)
def test_a_bad_agent_is_refused_at_the_users_line(parts, words):
    with pytest.raises(LoadError, match=r"test_agents.py:\d+") as refusal:
        agent(**parts)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("jr2", {"command": ["x"]}, "lower-case"),
        ("a", {}, "either"),
        ("a", {"command": "npx server"}, "a list"),
        ("a", {"url": "https://me:hunter2@example.com"}, "no password"),
        ("a", {"command": ["x"], "secret": "KEY"}, "goes with url"),
    ],
)
def test_a_bad_mcp_server_is_refused(name, options, words):
    with pytest.raises(LoadError, match=words):
        Mcp(name, **options)


def test_an_open_model_is_bound_on_a_copy():
    unbound = agent(model=OPEN, timeout="5m", tools=[fetch_ticket])
    bound = unbound.bound({"model": "openai/gpt-5"})
    assert (unbound.open_parts(), bound.open_parts()) == (("model",), ())
    assert (bound.timeout, bound.tools) == (300, (fetch_ticket,))
    with pytest.raises(LoadError, match="no part 'modle'"):
        unbound.bound({"modle": "openai/gpt-5"})


def test_a_turns_dials_override_the_definition_which_never_holds_the_description():
    definition = agent(description="For people.", tools=[fetch_ticket]).definition(model="a/b", thinking_level="low")
    assert (definition.model, definition.thinking_level) == ("a/b", "low")
    assert definition.tools[0].description == "Reads a ticket."
    assert "For people" not in definition.model_dump_json()
    with pytest.raises(ValueError, match="<provider>/<id>"):
        agent().definition(model="b")
