"""The CPU time that the door takes over the costliest texts found, each at one of its limits, and that
the first step takes of the costliest loops.

python -m tests.benchmarks.chart_door
"""

import time

from jr2_trio.charts.door import ChartRefusal, admit
from tests.charts.lending import ALARM, open_body
from tests.charts.test_running import AGAIN, FAIL, NEVER, action, run

BODY = open_body(size=2**20)
EVENTS = [f"e{n}" for n in range(64)]


def chart(states, **more):
    return {"id": "x", "initial": next(iter(states)), "states": states, **more}


def deep(levels, state, bottom):
    return (
        bottom if levels == 0 else state(levels) | {"initial": "s0", "states": {"s0": deep(levels - 1, state, bottom)}}
    )


def gates_above_gates():
    def level(n):
        return {"invoke": [{"src": "gate"}] * 4, "on": dict.fromkeys(EVENTS, "#x.s0")}

    leaves = {f"s{n}": {"invoke": {"src": "gate"}, "on": dict.fromkeys(EVENTS[:7], "s0")} for n in range(72)}
    top = deep(6, level, level(0) | {"initial": "s0", "states": leaves})
    return chart({"s0": top}, events={name: {"input": {"type": "object"}} for name in EVENTS})


def guard_tree(depth):
    return "jr2.failure" if depth == 0 else {"and": [guard_tree(depth - 1)] * 2}


def copies():
    sets = [{"type": "set", "path": "a", "from": f"{{{{context.a.k{n}}}}}"} for n in range(2400)]
    return chart({"s": {"entry": sets}})


TEXTS = {
    "the example": ALARM,
    "9,900 empty transitions": chart({"s": {"always": [{}] * 9900}}),
    "9,900 targets": chart({"s": {"after": {"1": {"target": ["s"] * 9900}}}}),
    "9,900 guards": chart({"s": {"always": {"guard": {"or": ["jr2.failure"] * 9900}}}}),
    "a guard tree": chart({"s": {"always": {"guard": guard_tree(11)}}}),
    "3,300 actions": chart({"s": {"entry": [{"type": "clear", "path": ".".join("a" * 16)}] * 3300}}),
    "3,300 deep writes": chart(
        {"s": {"entry": [{"type": "increment", "path": f"k{n}" + ".a" * 15} for n in range(3300)]}}
    ),
    "2,400 tangled copies": copies(),
    "55,000 references": chart({"s": {}}, output="".join(f"{{{{input.k{n}}}}}" for n in range(55_000))),
    "1 MiB of braces": chart({"s": {}}, output="{{" * 250_000 + "a" * 500_000),
    "9,900 payload fields": chart(
        {"s": {"on": {"e": "s"}}},
        events={"e": {"input": {"type": "object", "properties": {f"k{n}": {} for n in range(9900)}}}},
    ),
    "4,900 typed payload fields": chart(
        {"s": {"on": {"e": "s"}}},
        events={"e": {"input": {"type": "object", "properties": {f"k{n}": {"type": "string"} for n in range(4900)}}}},
    ),
    "1,000 eventless edges": chart(
        {
            f"s{n}": {"always": [{"target": f"s{(n + k) % 200}", "guard": "jr2.failure"} for k in range(5)]}
            for n in range(200)
        }
    ),
    "199 regions as targets": chart(
        {
            "p": {
                "type": "parallel",
                "states": {f"r{n}": {} for n in range(199)},
                "after": {str(k): {"target": [f".r{n}" for n in range(199)]} for k in range(5)},
            }
        }
    ),
    "Gates above Gates": gates_above_gates(),
}
LOOPS = {
    "9,900 guards": {"always": AGAIN | {"guard": {"or": [NEVER] * 9900 + [{"not": NEVER}]}}},
    "999 timers": {"always": AGAIN, "after": {str(n): {} for n in range(1, 1000)}},
    "400 invokes": {"always": AGAIN, "invoke": [{"src": "double", "input": {"n": 1}}] * 400},
    "199 regions": {"always": AGAIN, "type": "parallel", "states": {f"r{n}": {} for n in range(199)}},
    "199 targets": {
        "always": AGAIN | {"target": [f".r{n}" for n in range(199)]},
        "type": "parallel",
        "states": {f"r{n}": {} for n in range(199)},
    },
    "a long template": {"always": AGAIN, "entry": [action("set", "a", [""] * 9900)]},
    "Failures": {"invoke": FAIL | {"onError": AGAIN | {"guard": NEVER}}, "entry": [action("clear", "a")] * 3000},
}


def main():
    for name, text in TEXTS.items():
        began = time.process_time()
        try:
            admit(text, BODY)
            verdict = "admitted"
        except ChartRefusal as refusal:
            verdict = refusal.report[0][:70]
        print(f"{(time.process_time() - began) * 1000:6.0f} ms  {name:28} {verdict}")
    for name, state in LOOPS.items():
        began = time.process_time()
        outcome = run(chart({"s": state}), size=2**20, transitions=10_000).output
        print(f"{(time.process_time() - began) * 1000:6.0f} ms  door and loop: {name:16} {outcome['detail']}")


if __name__ == "__main__":
    main()
