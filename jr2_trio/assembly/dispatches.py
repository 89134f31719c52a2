"""Whether each Dispatch to this Orchestrator names a Workflow, and sends what that Workflow takes."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from jr2_trio.analysis.effect_secrets import effects_of
from jr2_trio.authoring.effects.slot import Effect
from jr2_trio.charts.payloads import KEYWORDS
from jr2_trio.charts.wrapper import Wrapper
from jr2_trio.statechart.chart import Chart

Schema = Mapping[str, Any]

_NOT_LIMITS = {"default", "examples", "$defs", "$schema"}
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


@dataclass
class DispatchFindings:
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check_dispatches(
    charts: Mapping[str, Chart], file_charts: Collection[str], kept: Collection[str] | None
) -> DispatchFindings:
    """`kept` names the runtime Charts, or is None where they are not known."""
    findings = DispatchFindings()
    for slot in effects_of(charts.values()):
        if slot.needs.workflow is None or slot.needs.origin is not None:
            continue
        found = _check(slot, slot.needs.workflow, charts, file_charts, kept)
        findings.problems += [f"{slot.name}: {line} ({slot.origin})" for line in found.problems]
        findings.warnings += [f"{slot.name}: {line} ({slot.origin})" for line in found.warnings]
    return findings


def _check(
    slot: Effect[Any, Any],
    workflow: str,
    charts: Mapping[str, Chart],
    file_charts: Collection[str],
    kept: Collection[str] | None,
) -> DispatchFindings:
    name, _, chart_name = workflow.partition("/")
    callee, findings = charts.get(name), DispatchFindings()
    wrapper = Wrapper.of(callee) if callee is not None and chart_name else None
    is_named = wrapper is not None and bool(wrapper.fields)
    if is_named and workflow not in file_charts and kept is None:
        findings.warnings.append(f"{workflow} is not a Chart file, so it must be kept with `jr2 chart put`.")
    elif callee is None or (chart_name and workflow not in (*file_charts, *(kept or ()))):
        known = ", ".join([*charts, *file_charts, *(kept or ())])
        return DispatchFindings([f"it dispatches to {workflow}, which is not a Workflow. There are: {known}."])
    sent, model = slot.input_schema(), callee.source.input_model if callee else None
    if sent is not None and model is not None:
        taken = without_fields(model.model_json_schema(), wrapper.fields if wrapper else ())
        for fits, line in _Comparison(sent, taken).misfits(sent, taken, "input"):
            (findings.warnings if fits is None else findings.problems).append(f"for {workflow}, {line}.")
    return findings


def without_fields(schema: Schema, fields: Collection[str]) -> dict[str, Any]:
    properties = {name: each for name, each in schema.get("properties", {}).items() if name not in fields}
    return {
        **schema,
        "properties": properties,
        "required": [n for n in schema.get("required", ()) if n not in fields],
    }


class _Comparison:
    def __init__(self, sent: Schema, taken: Schema) -> None:
        self._roots = sent, taken
        self._open: set[tuple[int, int]] = set()

    def misfits(self, sent: Schema, taken: Schema, at: str) -> Iterator[tuple[bool | None, str]]:
        """Each way for `sent` to hold what `taken` refuses, with False if it can and None if undecided."""
        sent, taken = _resolved(sent, self._roots[0]), _resolved(taken, self._roots[1])
        pair = id(sent), id(taken)
        if pair in self._open:  # a model that holds itself
            return
        self._open.add(pair)
        if "anyOf" in sent:
            for form in sent["anyOf"]:
                yield from self.misfits(form, taken, at)
        elif "anyOf" in taken:
            tries = [list(self.misfits(sent, form, at)) for form in taken["anyOf"]]
            yield from min(tries, key=lambda found: (sum(fits is False for fits, _ in found), len(found)))
        elif not _types(sent) <= _types(taken):
            yield False, f"{at} may be {sent.get('type', 'anything')}, but must be {taken['type']}"
        else:
            yield from _limit_misfits(sent, taken, at)
            yield from self._member_misfits(sent, taken, at)
        self._open.discard(pair)

    def _member_misfits(self, sent: Schema, taken: Schema, at: str) -> Iterator[tuple[bool | None, str]]:
        for name in taken.get("required", ()):
            if name not in sent.get("required", ()) and "default" not in sent.get("properties", {}).get(name, ()):
                yield False, f"{at}.{name} is required, but may not be sent"
        for name, schema in sent.get("properties", {}).items():
            if name in taken.get("properties", ()):
                yield from self.misfits(schema, taken["properties"][name], f"{at}.{name}")
            elif "properties" in taken and not taken.get("additionalProperties"):
                yield (
                    False,
                    f"{at}.{name} is not one of its fields: {', '.join(taken['properties']) or '(none)'}",
                )
        for keyword in ("items", "additionalProperties"):
            if isinstance(taken.get(keyword), dict) and "properties" not in sent:
                inner = sent.get(keyword)
                yield from self.misfits(inner if isinstance(inner, dict) else {}, taken[keyword], f"{at}.*")


def _resolved(schema: Schema, root: Schema) -> Schema:
    resolved: Schema = root["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    return resolved


def _types(schema: Schema) -> set[str]:
    written = schema.get("type", ["object", "array", "string", "number", "boolean", "null"])
    types = {written} if isinstance(written, str) else set(written)
    return types | {"integer"} if "number" in types else types


def _values(schema: Schema) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _limit_misfits(sent: Schema, taken: Schema, at: str) -> Iterator[tuple[bool | None, str]]:
    allowed, possible = _values(taken), _values(sent)
    if allowed is not None and (possible is None or any(value not in allowed for value in possible)):
        yield False, f"{at} must be one of {', '.join(map(repr, allowed))}"
    for keyword in taken:
        if keyword in (*_LOWER, *_UPPER):
            if not _within(sent, keyword, taken[keyword]):
                yield False, f"{at} must keep to {keyword} {taken[keyword]}"
        elif keyword not in KEYWORDS.keys() | _NOT_LIMITS and sent.get(keyword) != taken[keyword]:
            yield None, f"{at} has the rule {keyword}, which is checked only when the run starts"


def _within(sent: Schema, keyword: str, limit: float) -> bool:
    sign = 1 if keyword in _LOWER else -1
    is_exclusive = keyword.startswith("exclusive")
    if (values := _values(sent)) is not None:
        reached, excluded = (
            min(sign * (len(v) if isinstance(v, str | list) else v or 0) for v in values),
            None,
        )
    elif keyword.endswith("imum"):
        plain, exclusive = _LOWER[:2] if sign == 1 else _UPPER[:2]
        reached, excluded = sign * sent.get(plain, -sign * math.inf), sent.get(exclusive)
    else:
        reached, excluded = sign * sent.get(keyword, 0 if sign == 1 else math.inf), None
    if excluded is not None and sign * excluded >= sign * limit:
        return True
    return bool(reached > sign * limit if is_exclusive else reached >= sign * limit)
