"""Random charts, and scripts for them, as JSON that both interpreters build from.

Every action logs its own name and counts, and guards read that count, so one action out of order changes all
that follows. Whatever could loop (an eventless or done transition, a raise, a send) burns a Machine's fuel, and
since a restarted child has new fuel, no guard passes once the count is high.
"""

import random

EVENTS = "abcd"


def case(seed, *, inner_history=False):
    """With `inner_history`, a state may target the history of one that it is in. xstate can lose states then."""
    dice = random.Random(seed)
    script = [dice.choice(EVENTS) if dice.random() < 0.75 else dice.randint(5, 120) for _ in range(14)]
    return {
        "seed": seed,
        "machine": _Generator(dice, "m", 0, inner_history, dice.sample(range(1, 512), 511)).machine(),
        "script": script,
    }


class _Generator:
    def __init__(self, dice, name, depth, inner_history, offsets):
        self.inner_history = inner_history
        self.dice, self.name, self.depth = dice, name, depth
        self.states, self.parents, self.logged, self.invoked = [], {}, 0, []
        # Timers of different Machines that are due at one instant may fire in either order, so none are.
        # A spawned Machine can have twins, so it has no offsets, and no timers.
        self.offsets, self.offset = offsets, offsets.pop() / 512 if offsets else None

    def chance(self, probability):
        return self.dice.random() < probability

    def machine(self):
        root = self.state(None, "parallel" if self.chance(0.25) else "compound", 0)
        self.spawned = self.child(offsets=None) if self.depth == 0 and self.chance(0.3) else None
        for state in self.states:
            if state["type"] not in ("final", "history") and self.depth < 2 and self.chance(0.1):
                self.invoked.append(f"i{len(self.invoked)}")
                state["invoke"] = {"id": self.invoked[-1], "machine": self.child(self.offsets)}
        for state in self.states:
            self.furnish(state)
        spawns = self.spawned and {"machine": self.spawned, "done": self.transitions(root, burns=True)}
        return {"name": self.name, "root": root, "spawns": spawns}

    def child(self, offsets):
        return _Generator(
            self.dice, f"{self.name}-{self.dice.getrandbits(20)}", self.depth + 1, self.inner_history, offsets
        ).machine()

    def state(self, parent, kind, level):
        state = {"id": f"s{len(self.states)}", "type": kind, "states": []}
        self.states.append(state)
        self.parents[state["id"]] = parent
        if kind in ("compound", "parallel"):
            for position in range(self.dice.randint(2, 3)):
                state["states"].append(self.state(state, self.kind(kind, level + 1, position), level + 1))
            if kind == "compound":
                state["initial"] = self.dice.choice([s for s in state["states"] if s["type"] != "final"])["id"]
            if parent is not None and self.chance(0.4):
                default = self.dice.choice(state["states"])["id"] if self.chance(0.3) else None
                marker = self.state(state, "history", level + 1)
                marker.update(deep=self.chance(0.5), default=default)
                state["states"].append(marker)
        return state

    def kind(self, above, level, position):
        if above == "compound" and position and self.chance(0.1 if (level, self.depth) == (1, 0) else 0.3):
            return "final"
        if level + self.depth < 3 + (self.depth == 0 and self.chance(0.2)):
            if self.chance(0.7 if above == "parallel" else 0.35):
                return "compound"
            if self.chance(0.25):
                return "parallel"
        return "atomic"

    def furnish(self, state):
        if state["type"] == "history":
            return
        state["entry"], state["exit"] = self.actions(), self.actions()
        if state["type"] == "final":
            return
        names = [name for name in EVENTS if self.chance(0.3)] + ["*"] * self.chance(0.05)
        state["on"] = {name: self.transitions(state) for name in names}
        state["always"] = self.transitions(state, burns=True, guarded=1) if self.chance(0.12) else []
        delays = (
            self.dice.sample(range(10, 100, 10), self.dice.randint(1, 2)) if self.offset and self.chance(0.2) else []
        )
        state["after"] = [[delay + self.offset, self.transitions(state)] for delay in delays]
        can_be_done = state["states"] and self.parents[state["id"]] is not None
        state["done"] = self.transitions(state, burns=True) if can_be_done and self.chance(0.6) else []
        if "invoke" in state:
            state["invoke"]["done"] = self.transitions(state, burns=True)

    def transitions(self, source, burns=False, guarded=0.4):
        return [
            {
                "targets": self.targets(source),
                "reenter": self.chance(0.3),
                "guard": self.guard() if self.chance(guarded) else None,
                "burns": burns,
                "actions": self.actions(),
            }
            for _ in range(self.dice.randint(1, 2))
        ]

    def targets(self, source):
        targets, around = self.any_targets(source), []
        while source is not None and not self.inner_history:
            around += [state["id"] for state in source["states"] if state["type"] == "history"]
            source = self.parents[source["id"]]
        return [target for target in targets if target not in around]

    def any_targets(self, source):
        parent, parallels = self.parents[source["id"]], [s for s in self.states if s["type"] == "parallel"]
        if self.chance(0.15):
            return []
        if parallels and self.chance(0.12):
            regions = [s for s in self.dice.choice(parallels)["states"] if s["type"] != "history"]
            return [self.dice.choice(region["states"] or [region])["id"] for region in self.dice.sample(regions, 2)]
        return [self.dice.choice(parent["states"] if parent and self.chance(0.5) else self.states[1:])["id"]]

    def guard(self):
        if self.chance(0.3):
            return {"in": self.dice.choice([s for s in self.states[1:] if s["type"] != "history"])["id"]}
        modulus = self.dice.randint(2, 4)
        return {"modulus": modulus, "rest": self.dice.randrange(modulus)}

    def actions(self):
        self.logged += 1
        actions = [["log", f"{self.name}/{self.logged}"]]
        if self.chance(0.15):
            event, timer = self.dice.choice(EVENTS), self.dice.choice("xy")
            choices = [["raise", event], ["raise", event], ["cancel", timer]]
            if self.offset:
                choices += [["delay", event, timer, self.dice.randrange(10, 100, 10) + self.offset]]
            # A child that gets itself stopped goes on starting its own children in xstate, and not in jr2.
            choices += [["parent", event]] * (3 * (self.depth > 0 and not self.invoked))
            choices += [["send", event, child] for child in self.invoked]
            choices += [["spawn"], ["stop"], ["tell", event]] * (self.spawned is not None)
            actions.append(self.dice.choice(choices))
        return actions
