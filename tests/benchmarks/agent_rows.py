"""The Agent's table. The model answers at once, so each figure is what a contender adds to a real one's time."""

from functools import partial

from .installs import LANGGRAPH, RELEASE, Peer
from .tables import Row, per_second

_SDK = "anthropic==2.25.0"
SDK_LOOP = Peer("Bare SDK loop", "sdk_loop", (_SDK,))
LANGGRAPH_AGENT = Peer(
    "LangGraph", "langgraph_agent", (*LANGGRAPH.packages, "langchain==1.7.1", "langchain-anthropic==1.9.3", _SDK)
)
_PEERS = (RELEASE, SDK_LOOP, LANGGRAPH_AGENT)

_row = partial(Row, module="agents", peers=_PEERS)
_steps = partial(_row, trial="steps", size=60)
_long = partial(_row, trial="long_turn", size=2000, bounds=dict.fromkeys(_PEERS, 5))
_first = partial(_row, trial="first_request", peers=(RELEASE,))
_many = partial(_row, trial="many_turns", size=200)


def _kilobytes(size):
    return f"{size / 1000:.1f} KB"


AGENTS = {
    "turn_step": [
        _steps("A `bash` step in a Workspace", figure="bash.wall"),
        _steps("A `read` step", figure="read.wall"),
    ],
    "long_turn": [
        _long("CPU of an early step, of {size}", figure="early.cpu", peers=()),
        _long("CPU of a late one", figure="late.cpu"),
        _long("Memory added by a step", figure="memory", show=_kilobytes, compares=False),
        _long("Bytes added to the request", figure="bytes", show=_kilobytes, peers=()),
    ],
    "first_request": [_first("From a start to the first request", figure="wait"), _first("CPU of that", figure="cpu")],
    "many_turns": [
        _many("{size} one-call Turns at once", figure="rate", show=per_second),
        _many("CPU of each", figure="cpu"),
    ],
}
