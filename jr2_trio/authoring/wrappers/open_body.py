"""The Open body: a slot that runs a Chart, which is data, on the parts that its Machine lends."""

import copy
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeAlias, get_args, get_type_hints

from pydantic import BaseModel, Field, JsonValue, PydanticUserError, WithJsonSchema, create_model

from jr2_harness.protocol.turns import Access
from jr2_trio.authoring.agents import Agent, model_problem
from jr2_trio.authoring.durations import Duration, seconds
from jr2_trio.authoring.effects.slot import Effect, input_fields
from jr2_trio.authoring.machines.arguments import rule_of
from jr2_trio.authoring.machines.events import Event
from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.slots import EffectSlot, Slot
from jr2_trio.outcomes import CeilingHit, ChartDone, ChartOutcome, ChartRefused
from jr2_trio.statechart.chart import Rule
from jr2_trio.wire.limits import CHART_BYTES

CHART_FORMAT = "jr2-chart"
ChartText: TypeAlias = Annotated[
    dict[str, Any],
    WithJsonSchema({"type": "object", "format": CHART_FORMAT, "description": 'A Chart, or {"name": ...}.'}),
]
"""The type of a field that holds a Chart: in a Machine's input, in its context, or in an Agent's pick."""

_LONGEST_WALL_CLOCK = (2**31 - 1) / 1000
_BUILT_IN_SLOTS = ("gate", "fail")
_OUTCOMES: dict[str, type[ChartOutcome]] = {"done": ChartDone, "refused": ChartRefused, "ceiling": CeilingHit}


@dataclass(frozen=True, slots=True)
class Ceilings:
    turns: int
    wall_clock: float
    transitions: int
    fan_out: int
    size: int


@dataclass(frozen=True, slots=True)
class LentFunction:
    """A lent guard or action. The Chart's `params` are its keyword arguments."""

    function: Callable[..., object]
    params: type[BaseModel]
    wants_context: bool


class OpenBody(EffectSlot[JsonValue, ChartOutcome]):
    """Runs the Chart in the `chart` field of the invoke's input, with only the parts that are lent here.

    `chart` is a Chart, or `{"name": ...}` for a named one. The input's other fields, but for `endpoint` and `sandbox`,
    are the Chart's `input`.

    - `agents`, `effects`, `machines`: each is lent under its name. Inside a `workspace()` they work in that Workspace.
    - `guards`, `actions`: functions, each under its name. A Chart's `params` are their keyword arguments, checked
      against the annotations. A parameter called `context` gets the Chart's context, as a dict.
    - `delays`: durations by name, for `after`.
    - `gate`, `fail`: the built-in slots that open a Gate and raise a Failure.
    - `models`, `workspace`: the models, and the most access, that a Chart's own Agents may have.

    All five ceilings are required. Their counts and the start time survive a restart. At a ceiling the Chart's children
    are stopped, and those that the last step would have started never start. `CeilingHit.ceiling` names it in
    camelCase.

    - `turns`: the Turns started at any depth, those of lent Machines included.
    - `wall_clock`: the time since the Chart started, waiting included, up to 2^31-1 ms, which is about 24 days.
    - `transitions`: the microsteps after the first entry.
    - `fan_out`: the Gates, Turns, Effects and Machines that the Chart runs at once.
    - `size`: the bytes of the Chart's canonical text, up to 1 MiB; a larger Chart is refused. A Chart also ends at this
      ceiling when its context or output passes 4 MiB, its context passes 64 levels, or one step does the work of
      copying 16 MiB. Each guard, action, state, timer and invoke counts as some bytes.

    Listing what a Gate or an Agent may send has an eighth of a step's work. Past that, the remaining guarded events are
    listed without asking their guards, which still judge each real event.
    """

    kind = "body"

    def __init__(
        self,
        name: str,
        *,
        turns: int,
        wall_clock: Duration,
        transitions: int,
        fan_out: int,
        size: int,
        agents: Sequence[Agent] = (),
        effects: Sequence[Effect[Any, Any]] = (),
        machines: Sequence[Machine[Any, Any, Any]] = (),
        guards: Sequence[Callable[..., object]] = (),
        actions: Sequence[Callable[..., object]] = (),
        delays: Mapping[str, Duration] | None = None,
        gate: bool = False,
        fail: bool = False,
        models: Sequence[str] = (),
        workspace: Access = "none",
    ) -> None:
        super().__init__(name)
        self.agents = {agent.name: agent for agent in self._listed("agents", agents, Agent)}
        self.effects = {effect.name: effect for effect in self._listed("effects", effects, Effect)}
        self.machines: dict[str, Machine[Any, Any, Any]] = {
            machine.id: machine for machine in self._listed("machines", machines, Machine)
        }
        slots = [part.name for part in (*agents, *effects)] + [machine.id for machine in machines]
        self._check_names("Agents, Effects and Machines", slots, taken=_BUILT_IN_SLOTS)
        self.guards = self._functions("guards", guards, taken=("not", "and", "or"))
        self.actions = self._functions("actions", actions, taken=("set", "append", "increment", "clear"))
        self.delays = {key: self._seconds(f"delay {key}", delay) for key, delay in (delays or {}).items()}
        self._check_names("delays", self.delays)
        self.rules: tuple[Rule, ...] = ()
        self.frozen = False
        self.gate = gate
        self.fail = fail
        self.models = tuple(self._listed("models", models, str))
        for model in self.models:
            if problem := model_problem(model):
                raise refusal(f"{name}: {problem}")
        if workspace not in get_args(Access):
            raise refusal(f"{name}: workspace is one of {', '.join(get_args(Access))}; got {workspace!r}.")
        self.workspace = workspace
        self.ceilings = Ceilings(
            turns=self._count("turns", turns),
            wall_clock=self._seconds("wall_clock", wall_clock),
            transitions=self._count("transitions", transitions),
            fan_out=self._count("fan_out", fan_out),
            size=self._count("size", size),
        )
        if not 0 < self.ceilings.wall_clock <= _LONGEST_WALL_CLOCK:
            raise refusal(f"{name}: wall_clock must be above 0 and at most 24 days; got {wall_clock!r}.")
        if size > CHART_BYTES:
            raise refusal(f"{name}: size is at most {CHART_BYTES} bytes; got {size}.")

    def require(self, slot: Slot | str, *, after: type[Event]) -> None:
        """Admit only Charts in which `slot` is proved to start only after a Gate has delivered `after`."""
        if self.frozen:
            raise refusal(f"{self.name} is already in use. Call require() before you register, simulate or customize.")
        self.rules = tuple(dict.fromkeys((*self.rules, rule_of(slot, after))))

    def lending(self, swap: Callable[[Any], Any]) -> Self:
        """A copy that lends `swap(part)` in place of each Agent, Effect and Machine."""
        self.frozen = True
        body = copy.copy(self)
        body.agents = {name: swap(agent) for name, agent in self.agents.items()}
        body.effects = {name: swap(effect) for name, effect in self.effects.items()}
        body.machines = {name: swap(machine) for name, machine in self.machines.items()}
        return body

    def encode_input(self, value: object) -> JsonValue:
        fields = input_fields(value)
        if "chart" not in fields:
            raise ValueError('it needs a field "chart". Give it with input=lambda context: {"chart": ...}')
        return fields

    def decode_outcome(self, saved: Any) -> ChartOutcome:
        return _OUTCOMES[saved["outcome"]].model_validate(saved)

    def ok_value(self, outcome: ChartOutcome) -> JsonValue:
        assert isinstance(outcome, ChartDone)
        return outcome.output

    def doc(self) -> dict[str, JsonValue]:
        """What `GET /workflows/:name` lists under `openBodies`."""
        ceilings = self.ceilings
        return {
            "slot": self.name,
            "lends": {
                "agents": [*self.agents],
                "effects": [*self.effects],
                "machines": [*self.machines],
                "guards": [*self.guards],
                "actions": [*self.actions],
                "delays": [*self.delays],
                "gate": self.gate,
                "fail": self.fail,
            },
            "requires": [{"slot": rule.slot, "after": rule.event} for rule in self.rules],
            "allows": {"models": [*self.models], "workspace": self.workspace},
            "ceilings": {
                "turns": ceilings.turns,
                "wallClock": round(ceilings.wall_clock * 1000),
                "transitions": ceilings.transitions,
                "fanOut": ceilings.fan_out,
                "size": ceilings.size,
            },
        }

    def _listed(self, key: str, parts: Sequence[Any], kind: type) -> Sequence[Any]:
        if not isinstance(parts, list | tuple) or not all(isinstance(part, kind) for part in parts):
            raise refusal(f"{self.name}: {key} is a list of {kind.__name__} objects; got {parts!r}.")
        return parts

    def _check_names(self, what: str, names: Iterable[str], taken: Sequence[str] = ()) -> None:
        seen = set()
        for name in names:
            if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", name):
                raise refusal(
                    f"{self.name}: a Chart names lent {what} in letters, digits, _ and -, from a letter; got "
                    f"{name!r}. Rename it; for a lambda, write a def."
                )
            if name in taken:
                raise refusal(f"{self.name}: {name} is a built-in name of every Chart. Rename the lent one.")
            if name in seen:
                raise refusal(f"{self.name}: the name {name} is lent twice among its {what}.")
            seen.add(name)

    def _functions(
        self, what: str, functions: Sequence[Callable[..., object]], taken: Sequence[str]
    ) -> dict[str, LentFunction]:
        if not isinstance(functions, list | tuple) or not all(map(inspect.isfunction, functions)):
            raise refusal(f"{self.name}: {what} is a list of functions; got {functions!r}.")
        self._check_names(what, [function.__name__ for function in functions], taken)
        return {function.__name__: self._lent(function) for function in functions}

    def _lent(self, function: Callable[..., object]) -> LentFunction:
        who = f"{self.name}: {function.__name__}"
        if inspect.iscoroutinefunction(function):
            raise refusal(f"{who} is async, but guards and actions do no I/O. Lend it as an @effect.")
        parameters = inspect.signature(function).parameters
        if any(each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in parameters.values()):
            raise refusal(f"{who} must name each parameter, since a Chart's params are given as keywords.")
        try:
            hints = get_type_hints(function, include_extras=True)
            # Numbered fields, so that a parameter may share a name with one of BaseModel's attributes.
            fields: dict[str, Any] = {
                f"field{n}": (
                    hints.get(key, Any),
                    Field(... if each.default is each.empty else each.default, alias=key),
                )
                for n, (key, each) in enumerate(parameters.items())
                if key != "context"
            }
            params = create_model(function.__name__, **fields)
        except (NameError, PydanticUserError) as error:
            raise refusal(f"{who} gets JSON, so pydantic must know its parameters' types: {error}") from None
        return LentFunction(function, params, "context" in parameters)

    def _seconds(self, what: str, duration: Duration) -> float:
        try:
            return seconds(duration)
        except ValueError as error:
            raise refusal(f"{self.name}: {what}: {error}") from None

    def _count(self, what: str, value: int) -> int:
        if type(value) is not int or value < 1:
            raise refusal(f"{self.name}: the ceiling {what} must be a whole number above 0; got {value!r}.")
        return value
