"""`@effect`: a Python function as an Effect."""

import copy
import inspect
import math
import re
import ssl
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar, get_type_hints, overload

import certifi
from pydantic import JsonValue, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from jr2_harness.protocol.turns import ToolSpec
from jr2_trio.authoring.durations import Duration, seconds
from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.slots import EffectNeeds, OkT
from jr2_trio.authoring.values import as_json
from jr2_trio.outcomes import FunctionOutcome, Outcome, Returned
from jr2_trio.wire.bodies import explain

from .secrets import SecretRef, secret_name
from .slot import Effect, outcome_classes

T = TypeVar("T")

_AsyncFunction = Callable[[], Coroutine[Any, Any, T]] | Callable[[Any], Coroutine[Any, Any, T]]
_PlainFunction = Callable[[], T] | Callable[[Any], T]


@dataclass(frozen=True, slots=True, kw_only=True)
class Retry:
    """Call again after a timeout, or an exception of a class in `on`, up to `attempts` calls in all.

    The first pause is `delay`, and each later one is twice as long, up to `max_delay`. An exception with a
    number `retry_after`, as for a rate limit, makes the pause at least that many seconds.
    """

    attempts: int = 3
    delay: Duration = 1
    max_delay: Duration = "5m"
    on: type[Exception] | tuple[type[Exception], ...] = Exception

    def __post_init__(self) -> None:
        if not isinstance(self.attempts, int) or self.attempts < 1:
            raise refusal(f"Retry: attempts counts the first call, so it is 1 or more; got {self.attempts!r}.")
        classes = self.on if isinstance(self.on, tuple) else (self.on,)
        if not all(isinstance(each, type) and issubclass(each, Exception) for each in classes):
            raise refusal(f"Retry: on is an exception class or a tuple of them; got {self.on!r}.")
        try:
            self.pause_after(1)
        except ValueError as error:
            raise refusal(f"Retry: {error}") from None

    def pause_after(self, attempt: int, error: Exception | None = None) -> float:
        pause = min(seconds(self.delay) * 2.0 ** min(attempt - 1, 64), seconds(self.max_delay))
        asked = getattr(error, "retry_after", None)
        return asked if isinstance(asked, int | float) and pause < asked < math.inf else pause


class Misuse(LookupError):
    """A function asked for something that it was not given. That is a defect, not an outcome."""


@dataclass(slots=True, repr=False)
class CurrentEffect:
    """What a running `@effect` can know."""

    id: str
    """The same for every attempt and after a restart, so it can serve as an idempotency key."""
    run_id: str
    attempt: int
    _deps: Sequence[object]
    _secrets: Mapping[str, str]
    _ca_bundle: Path | None = None

    def dep(self, kind: type[T]) -> T:
        """The first object in the Orchestrator's `deps=` that is an instance of `kind`."""
        for dep in self._deps:
            if isinstance(dep, kind):
                return dep
        raise Misuse(f"no {kind.__name__} is among the deps. Pass one to open_orchestrator(deps=[...])")

    def secret(self, name: str) -> str:
        """The value of a secret that is listed in `@effect(secrets=[...])`."""
        if name not in self._secrets:
            raise Misuse(f"the secret {name!r} is not listed. Add it to @effect(secrets=[...])")
        return self._secrets[name]

    def ssl_context(self) -> ssl.SSLContext:
        """One that trusts this machine's roots and the Config's `ca_bundle`, for an HTTP client's `verify=`."""
        # A pod has no such file, and gets the same roots through SSL_CERT_FILE.
        bundle = self._ca_bundle
        return _trusting(bundle.read_text("ascii", "ignore") if bundle and bundle.exists() else "")


@lru_cache(maxsize=4)
def _trusting(extra_roots: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ssl.get_default_verify_paths().cafile or certifi.where())
    for root in re.findall(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", extra_roots, re.DOTALL):
        context.load_verify_locations(cadata=root)
    return context


CURRENT: ContextVar[CurrentEffect] = ContextVar("jr2_current_effect")


def current_effect() -> CurrentEffect:
    """The Effect that is calling this.

    It has `id`, `run_id`, `attempt`, `dep(SomeClass)`, `secret(name)`, and `ssl_context()`, which trusts the Config's
    `ca_bundle`. `id` is the same for every attempt and after a restart, so pass it on as an idempotency key.
    """
    try:
        return CURRENT.get()
    except LookupError:
        raise RuntimeError("current_effect() works only inside an @effect that a run has started.") from None


class Function(Effect[OkT, FunctionOutcome]):
    """The slot that `@effect` makes. `function` is the plain function, for calling in a unit test."""

    kind = "function"
    outcomes = outcome_classes(FunctionOutcome)
    parts = ("timeout",)

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        timeout: Duration | None = None,
        idempotent: bool = False,
        retry: Retry | None = None,
        secrets: Sequence[str | SecretRef] = (),
    ) -> None:
        if not inspect.isfunction(function) and not inspect.ismethod(function):
            raise refusal(f"@effect goes on a function, and its options are keywords; got {function!r}.")
        super().__init__(name or function.__name__)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise self.refusal("an Effect returns one value, so it cannot be a generator.")
        if retry is not None and not isinstance(retry, Retry):
            raise self.refusal(f"retry takes Retry(attempts=...); got {retry!r}.")
        if retry is not None and not idempotent:
            raise self.refusal("retry calls it again, so it needs idempotent=True. Add that if it is so.")
        if isinstance(secrets, str):
            raise self.refusal("secrets is a list of names.")
        self.function: Callable[..., Any] = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.description = inspect.getdoc(function)
        self.timeout = None if timeout is None else self.duration(timeout)
        self.idempotent = idempotent
        self.retry = retry
        self._needs = EffectNeeds(secrets=tuple(dict.fromkeys(map(secret_name, secrets))))
        self.parameter = self._only_parameter()
        self._input, self._result = self._adapters()

    def _only_parameter(self) -> str | None:
        parameters = list(inspect.signature(self.function).parameters.values())
        if len(parameters) > 1 or any(each.kind > each.POSITIONAL_OR_KEYWORD for each in parameters):
            raise self.refusal("an Effect takes one positional parameter, or none. Put several in a model.")
        return parameters[0].name if parameters else None

    def _adapters(self) -> tuple[TypeAdapter[Any], TypeAdapter[Any]]:
        try:
            hints = get_type_hints(self.function, include_extras=True)
            return TypeAdapter(hints.get(self.parameter or "", Any)), TypeAdapter(hints.get("return", Any))
        except NameError as error:
            raise self.refusal(f"its annotations cannot be read: {error}. Define that type first.") from None
        except PydanticUserError:
            raise self.refusal(
                "its input and result are saved as JSON, so pydantic must know both types. "
                "Reach other objects with current_effect().dep(...)."
            ) from None

    @property
    def needs(self) -> EffectNeeds:
        return self._needs

    def calling(self, stand_in: Callable[..., Any]) -> Self:
        swapped = copy.copy(self)
        swapped.function, swapped.is_async = stand_in, inspect.iscoroutinefunction(stand_in)
        return swapped

    def input_schema(self) -> dict[str, Any] | None:
        return None if self.parameter is None else self._input.json_schema()

    def tool_spec(self) -> ToolSpec:
        """The function as a tool for a model, whose arguments are always an object."""
        schema: dict[str, Any] = {"type": "object", "properties": {}}
        if self._takes_fields:
            schema = self._input.json_schema()
        elif self.parameter is not None:
            own = self._input.json_schema()
            if "$defs" in own:
                schema["$defs"] = own.pop("$defs")
            schema |= {"properties": {self.parameter: own}, "required": [self.parameter]}
        return ToolSpec(name=self.name, description=self.description or "", input=schema)

    def tool_input(self, arguments: Mapping[str, Any]) -> JsonValue:
        """The saved input for a model's arguments. Raises `ValueError` with a message for the model."""
        if self.parameter is None:
            return None
        given = arguments if self._takes_fields else arguments.get(self.parameter)
        try:
            return _encoded(self._input, self._input.validate_json(to_json(given)))
        except ValidationError as error:
            raise ValueError(f"the arguments do not fit: {explain(error)}") from None

    @cached_property
    def _takes_fields(self) -> bool:
        return self.parameter is not None and "properties" in self._input.json_schema()

    def encode_input(self, value: object) -> JsonValue:
        if self.parameter is None:
            return None
        try:
            return _encoded(self._input, value)
        except ValidationError as error:
            raise ValueError(f"the input does not fit {self.parameter}: {explain(error)}") from None

    def arguments(self, saved: JsonValue) -> tuple[object, ...]:
        """What to call the function with, given a saved input."""
        return () if self.parameter is None else (_decoded(self._input, saved),)

    def encode_result(self, value: object) -> JsonValue:
        """Raises `ValueError` unless it fits the annotation and JSON can hold it."""
        return _encoded(self._result, value)

    def encode_outcome(self, result: object) -> JsonValue:
        if isinstance(result, Outcome) and not isinstance(result, Returned):
            return super().encode_outcome(result)
        value = result.value if isinstance(result, Returned) else result
        return {"outcome": "returned", "value": self.encode_result(value)}

    def decode_outcome(self, saved: JsonValue) -> FunctionOutcome:
        if isinstance(saved, dict) and saved.get("outcome") == "returned":
            return Returned(value=_decoded(self._result, saved.get("value")))
        return super().decode_outcome(saved)

    def ok_value(self, outcome: FunctionOutcome) -> OkT:
        assert outcome.outcome == "returned"
        value: OkT = outcome.value
        return value

    def doc(self) -> dict[str, JsonValue]:
        doc: dict[str, JsonValue] = {"kind": self.kind, "idempotent": self.idempotent}
        if self.timeout is not None:
            doc["timeoutMs"] = round(self.timeout * 1000)
        if self.needs.secrets:
            doc["secrets"] = list(self.needs.secrets)
        return doc


def _encoded(adapter: TypeAdapter[Any], value: object) -> JsonValue:
    valid = adapter.validator.validate_python(value)
    plain = adapter.serializer.to_python(valid, mode="json", by_alias=False, round_trip=True)
    # Through text, which refuses what JSON cannot hold: infinity, NaN, half of a surrogate pair.
    saved: JsonValue = as_json(plain)
    return saved


def _decoded(adapter: TypeAdapter[Any], saved: JsonValue) -> Any:
    return adapter.validator.validate_json(to_json(saved), by_name=True)


class _Decorator(Protocol):
    @overload
    def __call__(self, function: _AsyncFunction[T], /) -> Function[T]: ...
    @overload
    def __call__(self, function: _PlainFunction[T], /) -> Function[T]: ...


@overload
def effect(function: _AsyncFunction[T], /) -> Function[T]: ...
@overload
def effect(function: _PlainFunction[T], /) -> Function[T]: ...
@overload
def effect(
    *,
    name: str | None = None,
    timeout: Duration | None = None,
    idempotent: bool = False,
    retry: Retry | None = None,
    secrets: Sequence[str | SecretRef] = (),
) -> _Decorator: ...


def effect(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function of one parameter, or none, an Effect. It runs at most once for each entry to its state.

    Its input and its result go through their annotations to JSON and back. An `async def` runs in its state's cancel
    scope. A plain `def` runs in a thread, at most 64 at once. The result's `function` is the plain function.

    - `timeout`: limits each call. A thread cannot be stopped, so it is left to finish, and no retry overlaps it.
    - `idempotent`: the function is safe to call again, so it is called again after a crash. Otherwise the outcome is
      then `unknown`.
    - `retry`: a `Retry`. It needs `idempotent`. The count and the pause survive a restart.
    - `secrets`: names from the Config. The function runs in the Orchestrator, so that process holds these values. They
      are scrubbed from its result, its error and its logged traceback.
    - `name`: the slot's name, if it is not the function's.
    """
    if function is None:
        return lambda function: Function(function, **options)
    return Function(function, **options)
