from workflows.ping import machine

from jr2_trio.testing import simulate


def test_ping_answers_with_the_message() -> None:
    run = simulate(machine, {"message": "anybody there?"})
    assert run.output == {"reply": "pong: anybody there?"}
