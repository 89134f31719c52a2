"""Random Machines with one rule, many of them one route away from keeping or breaking it."""

import random

from jr2_trio import Agent, AgentFault, Command, Event, Machine, raise_event, send_parent, send_to, spawn


class Approve(Event, audience="any"): ...


class Next(Event): ...


class Nudge(Event, audience="any"): ...


class Signal(Event):
    """No Gate or Agent is given this one on purpose."""


coder = Agent("coder", model="anthropic/claude-haiku-4-5", instructions="Work.", workspace="none")
publish = Command("publish", ["true"])
tests = Command("tests", ["true"])


class Coin:
    """Answers guards from a script, and then with False. One guard keeps its answer until the next `load`."""

    def __init__(self):
        self.load(())

    def load(self, script):
        self.script, self.answers = script, {}

    def guard(self):
        def toss(context, payload=None):
            asked = len(self.answers)
            return self.answers.setdefault(toss, asked < len(self.script) and self.script[asked])

        return toss


def random_machine(seed, coin):
    machine = _Writer(random.Random(seed), coin, depth=0).machine
    machine.require(publish, after=Approve)
    return machine


class _Writer:
    def __init__(self, dice, coin, depth):
        self.dice, self.coin, self.depth = dice, coin, depth
        self.machine = Machine(f"m{depth}")
        self.states, self.histories, self.count, self.child_ids, self.spawned = [], [], 0, [], None
        if depth == 0 and self.chance(0.12):
            self.spawned = _Writer(dice, coin, depth + 1).machine
            workers = self.machine.spawns(self.spawned)
        self.chain(self.machine, level=0, has_slot=depth == 0 or self.chance(0.4))
        if self.spawned:
            self.states[0].on_entry(self.spawn)
            workers.on_ok(to=self.anywhere() if self.chance(0.5) else None)
        self.machine.on(AgentFault, to=self.states[0], reenter=True)
        for _ in range(dice.choice([0, 1, 1, 2, 3])):
            self.stray_route()

    def chance(self, odds):
        return self.dice.random() < odds

    def key(self):
        self.count += 1
        return f"s{self.count}"

    def chain(self, parent, level, has_slot):
        """States in a row that ends in a final state. The slot, if any, comes somewhere after a Gate."""
        kinds = ["turn", "effect", "gate", "timer", "always", "signal"]
        kinds += ["nested", "parallel"] * (level < 2 - self.depth) + ["child"] * (self.depth < 2 and level == 0)
        row = self.dice.choices(kinds, k=self.dice.randint(0 if has_slot else 1, 2))
        if has_slot:
            asking = self.dice.choice(["gate"] * 4 + kinds[6:] + ["both"])
            row += [asking, *self.dice.choices(kinds, k=self.chance(0.4)), "slot"]
        states = [(parent.parallel if kind == "parallel" else parent.state)(self.key()) for kind in row]
        self.states += states
        for kind, state, following in zip(row, states, [*states[1:], parent.final(self.key())], strict=True):
            self.fill(kind, state, following, level)

    def fill(self, kind, state, following, level):
        route = {"to": following, "do": self.actions()}
        if kind in ("turn", "both"):
            state.turn(coder, prompt="Go.")
        if kind in ("gate", "both"):
            state.gate()
            state.on(Approve, **route)
        elif kind == "turn":
            state.on(self.dice.choice([Next, Next, Approve]), **route)
        elif kind in ("effect", "slot"):
            call = state.invoke(publish if kind == "slot" else tests)
            call.on_ok(**route)
            call.on_outcome(to=self.anywhere() if self.chance(0.3) else following, reenter=True)
        elif kind == "timer":
            state.after(1, **route)
        elif kind == "always":
            state.always(**route)
        elif kind == "signal":
            state.on_entry(self.dice.choice([_raise(Signal), _raise_later(Signal), _raise(Approve)]))
            state.on(Signal, **route)
        elif kind == "child":
            self.child_ids.append(self.key())
            call = state.invoke(_Writer(self.dice, self.coin, self.depth + 1).machine, id=self.child_ids[-1])
            call.on_ok(**route)
            if self.chance(0.2):
                call.on_error(to=following)
        else:
            for region in [state.state(self.key()) for _ in range(2)] if kind == "parallel" else [state]:
                self.chain(region, level + 1, has_slot=self.chance(0.2))
                if self.chance(0.5):
                    self.histories.append(region.history(self.key(), deep=self.chance(0.5)))
                    region.on(Nudge, to=self.histories[-1], reenter=True) if self.chance(0.5) else None
            state.on_done(**route)

    def anywhere(self):
        return self.dice.choice(self.states + self.histories * 3)

    def stray_route(self):
        source, kind = self.dice.choice([self.machine, *self.states]), self.dice.random()
        route = {
            "to": self.anywhere() if self.chance(0.85) else None,
            "do": self.actions(),
            "reenter": self.chance(0.7),
        }
        if self.chance(0.4):
            route["when"] = self.coin.guard()
        if kind < 0.65:
            source.on(self.dice.choice([Approve, Next, Nudge, Signal, Signal, Event]), **route)
        elif kind < 0.85:
            source.after(2, **route)
        else:
            source.always(**route | {"when": self.coin.guard()})

    def actions(self):
        if not self.chance(0.25):
            return ()
        event = self.dice.choice([Approve, Signal, Signal, Next, Nudge])
        choices = [_raise(event), _raise_later(event)]
        choices += [lambda context, payload=None: send_parent(event())] * (self.depth > 0)
        choices += [lambda context, payload=None, id=id: send_to(id, event()) for id in self.child_ids]
        return self.dice.choice(choices)

    def spawn(self, context):
        spawn(self.spawned)
        spawn(self.spawned)


def _raise(event):
    return lambda context, payload=None: raise_event(event())


def _raise_later(event):
    return lambda context, payload=None: raise_event(event(), after=1)
