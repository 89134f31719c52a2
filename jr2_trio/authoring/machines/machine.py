"""A Machine: the root state, with the types of its context, input and output."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, Self

from pydantic import BaseModel
from typing_extensions import TypeVar

from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.slots import Slot
from jr2_trio.statechart.chart import Chart, GatePolicy, InvokeKind, NodeKind, Rule

from .arguments import actor_id, rule_of, synchronous
from .context import unsaveable_fields
from .drafts import InvokeDraft, StateDraft
from .events import Event
from .states import Invocation, State

C = TypeVar("C", default=None)
InputT = TypeVar("InputT", default=Any)
OutputT = TypeVar("OutputT", default=Any)
ChildOutputT = TypeVar("ChildOutputT")
Migration = TypeVar("Migration", bound=Callable[[dict[str, Any]], object])


class Machine(State[C], Generic[C, InputT, OutputT]):
    """A statechart. It is its own root state, so it has every method of `State`.

    - `input`: the pydantic model that its input must fit. A start that does not fit gets a 400. Without one, any object
      passes.
    - `context`: the model of its data. It is filled from the input's fields of the same name, or by `init(input)`. A
      field `instance_id` gets the run's second UUID.
    - `output`: the model that its output must fit. A final state with no `output=` fills it from the context.
    - `budget_usd`: what all the Turns of a run may spend on models.
    - `version`: raise it, and add a `migration`, when saved runs must follow a change to the context.

    The context is saved as JSON after each step and read back. A value that would not come back the same is a defect
    that names the field: `inf`, `None` in a `str` field, a subclass with more fields, or a tuple in an `Any` field. So
    is a `datetime` in a zone such as Europe/Berlin: keep it in UTC, with a `ZoneInfo` field beside it. Secret, private
    and excluded fields are refused at load.

    A Machine is frozen once it is registered, simulated or customized.
    """

    def __init__(
        self,
        id: str,
        *,
        context: type[C] | None = None,
        input: type[InputT] | None = None,
        output: type[OutputT] | None = None,
        init: Callable[[InputT], C] | None = None,
        parallel: bool = False,
        version: int = 1,
        budget_usd: float | None = None,
        description: str | None = None,
    ) -> None:
        kind = NodeKind.PARALLEL if parallel else NodeKind.ATOMIC
        super().__init__(StateDraft(actor_id(id), kind, description=description))
        self.id = id
        self.context_model = _model(context, "context")
        self.input_model = _model(input, "input")
        self.output_model = output if _model(output, "output") else None
        if self.context_model is not None:
            for problem in unsaveable_fields(self.context_model):
                raise refusal(f"{id}: {problem}")
        elif init is not None:
            raise refusal(f"{id}: init= makes the context, so the Machine needs context= too.")
        if not isinstance(version, int) or version < 1:
            raise refusal(f"{id}: version is a whole number from 1; got {version!r}.")
        if budget_usd is not None and not (isinstance(budget_usd, int | float) and budget_usd > 0):
            raise refusal(f"{id}: budget_usd is a number above 0; got {budget_usd!r}.")
        self.version = version
        self.budget_usd = budget_usd
        self.wrapper: Any = None
        """The options of the `workspace()` or `pool()` that made this Machine."""
        self._init = init and synchronous(init, "init")
        self._spawns: list[InvokeDraft] = []
        self._migrations: dict[int, Callable[[dict[str, Any]], object]] = {}
        self._rules: tuple[Rule, ...] = ()
        self._replaced: Mapping[str, Any] = {}
        self._policies: Mapping[InvokeDraft, GatePolicy] = {}
        self._chart: Chart | None = None

    def spawns(
        self, child: "Machine[Any, Any, ChildOutputT]", *, name: str | None = None
    ) -> Invocation[C, ChildOutputT, ChildOutputT]:
        """Declare that actions may `spawn` this child, and route the results of all such children."""
        self._draft.check_unfrozen()
        if not isinstance(child, Machine):
            raise refusal(f"spawns() takes a Machine; got {child!r}.")
        invoke = InvokeDraft(InvokeKind.MACHINE, actor_id(name or child.id), child)
        if any(other.src == invoke.src or other.slot is child for other in self._spawns):
            raise refusal(f"{self.id} spawns {invoke.src} already. Declare it once, and keep what that returns.")
        self._spawns.append(invoke)
        return Invocation(self._draft, invoke)

    def require(self, slot: Slot | str, *, after: type[Event]) -> None:
        """Let `slot` start only after a Gate has delivered `after`, with no Turn and no other start in between.

        The rule covers this Machine and all below it. It is proved when the Machine is loaded, and enforced at
        each step. `slot` is an Effect, an Agent or an Open body, or the name of one.
        """
        if (
            not (self._replaced or self._policies) or self._chart is not None
        ):  # what `customize` returns may gain rules of its own
            self._draft.check_unfrozen()
        self._rules = tuple(dict.fromkeys((*self._rules, rule_of(slot, after))))

    def migration(self, *, from_version: int) -> Callable[[Migration], Migration]:
        """Decorates a function that rewrites a saved context, a dict, in place, for the next version."""
        self._draft.check_unfrozen()
        if not 1 <= from_version < self.version:
            raise refusal(f"{self.id} is at version {self.version}. Raise version= above {from_version}.")
        if from_version in self._migrations:
            raise refusal(f"{self.id} has a migration from version {from_version} already. Merge the two.")

        def register(migrate: Migration) -> Migration:
            self._migrations[from_version] = synchronous(migrate, "a migration")
            return migrate

        return register

    def _slots(self) -> dict[str, Any]:
        """What the Machine runs, by name."""
        invokes = [invoke for state in self._draft.walk() for invoke in state.invokes] + self._spawns
        return {i.src: self._replaced.get(i.src, i.slot) for i in invokes if i.slot is not None}

    def _gates(self) -> Iterator[tuple[str, InvokeDraft, GatePolicy]]:
        """Each Gate, after the keys of its state."""
        for state in self._draft.walk():
            for invoke in state.invokes:
                if invoke.kind is InvokeKind.GATE:
                    yield state.keys or "gate", invoke, self._policies.get(invoke, invoke.policy)

    def _with_parts(self, slots: Mapping[str, Any], policies: Mapping[InvokeDraft, GatePolicy]) -> Self:
        """The same states, with other slots under these names and other policies. Both Machines are frozen."""
        for state in self._draft.walk():
            state.frozen = True
        other = copy.copy(self)
        other._replaced, other._chart = {**self._replaced, **slots}, None
        other._policies = {**self._policies, **policies}
        return other


def _model(model: object, role: str) -> type[BaseModel] | None:
    if model is None:
        return None
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise refusal(f"{role}= takes a subclass of pydantic's BaseModel; got {model!r}.")
    if not model.__pydantic_complete__ and model.model_rebuild(raise_errors=False) is False:
        raise refusal(f"{model.__name__} names a type that is not defined yet. Define that type first.")
    return model
