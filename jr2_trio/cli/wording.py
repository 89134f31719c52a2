"""A run, its Gates and its frames, in words for a person."""

import json
import shlex
from collections.abc import Iterator, Sequence

from jr2_trio.wire.base import Json
from jr2_trio.wire.callers import INSTANCE
from jr2_trio.wire.frames import Frame
from jr2_trio.wire.labels import label_pairs
from jr2_trio.wire.runs import GateEvent, GateView, RunChild, RunStatus, Usage
from jr2_trio.wire.work import Unpublished

from .terminal import one_line

_CHILDREN_SHOWN = 6
_ANSWERS_SHOWN = 5
_PLACEHOLDERS: dict[str, Json] = {"integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}


def short_id(run_id: str) -> str:
    return run_id[:8]


def brief(value: Json, width: int = 160) -> str:
    return one_line(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), width)


def agent_name(machine: str | None, agent: str) -> str:
    """With its Machine's path, unless that is the run's own or the body of its one Workspace."""
    return one_line(agent if machine in (None, "root", "body") else f"{machine}/{agent}")


def refused_lines(run: RunStatus) -> Iterator[str]:
    if run.refused_hosts:
        hosts = one_line(", ".join(run.refused_hosts), 1000)
        yield f"an Agent was refused {hosts}. To allow a host, add it to the Config's `egress`."


def caller_lines(run: RunStatus) -> Iterator[str]:
    """Who started it, who last answered it and who cancelled it. Nothing, if all that was the Instance token."""
    acts = [("started", run.started_by)]
    acts += [(f"{each.type} sent to {each.gate}", each.answered_by) for each in (run.answers or ())[-_ANSWERS_SHOWN:]]
    acts.append(("cancelled", run.cancelled_by))
    if any(caller not in (None, INSTANCE) for _, caller in acts):
        yield from (one_line(f"{what} by {caller}", 400) for what, caller in acts if caller)
    if run.labels:
        yield one_line(f"labels: {' '.join(label_pairs(run.labels))}", 1000)


def place_of(machine: RunStatus | RunChild) -> str:
    """The active states, and those of the child Machines: `running [body: review]`."""
    if isinstance(machine, RunStatus) and machine.queued:
        return "(queued)"
    states = ", ".join(_leaves(machine.value))
    children = [f"{one_line(child.id)}: {place_of(child)}" for child in machine.children[:_CHILDREN_SHOWN]]
    if more := len(machine.children) - len(children):
        children.append(f"{more} more")
    return f"{states} [{'; '.join(children)}]" if children else states


def _leaves(value: Json) -> list[str]:
    if not isinstance(value, dict):
        return [value] if value else []
    return [".".join(filter(None, (key, leaf))) for key, inner in value.items() for leaf in _leaves(inner) or [""]]


def ending_of(run: RunStatus, flags: Sequence[str]) -> Iterator[str]:
    """How a run ended and, where something can be done about it, the command that does it."""
    why = (run.output or {}).get("reason") if run.status == "failed" else run.fault or run.reason
    yield f"ended {run.status}" + (f": {one_line(str(why), 2000)}" if why else "")
    yield from unpublished_lines(run.run_id, run.unpublished or (), flags)
    if run.status == "error" and run.value is None:
        yield "It took no step. Mend the input or the code, and start a new run."
    elif run.status in ("error", "drifted"):
        resume = shlex.join(["jr2", "resume", short_id(run.run_id), "--upgrade", *flags])
        yield f"Once the cause is mended and any new code is published, continue with: {resume}"


def unpublished_lines(run_id: str, unpublished: Sequence[Unpublished], flags: Sequence[str]) -> Iterator[str]:
    for each in unpublished[:_CHILDREN_SHOWN]:
        counts = {f"commit{'s' * (each.commits > 1)} on {each.branch}": each.commits}
        counts[f"uncommitted file{'s' * (each.files > 1)}"] = each.files
        parts = [
            *(f"{count} {what}" for what, count in counts.items() if count),
            *(f"work on {b}" for b in each.branches),
        ]
        place = "/".join(filter(None, (each.workspace, each.slot)))
        if parts:
            yield one_line(f"unpublished in {place}: {', '.join(parts)}", 400)
        if each.problem:
            yield one_line(f"the checkpoint of {place} is not whole, since {each.problem}", 1000)
        if each.kept:
            yield f"Its Sandbox is kept for a while: jr2 ssh {each.kept}"
    if more := len(unpublished[_CHILDREN_SHOWN:]):
        yield f"and {more} more Worktrees"
    if unpublished:
        yield f"To get it: {shlex.join(['jr2', 'export', short_id(run_id), 'FOLDER', *flags])}"


def usage_of(usage: Usage) -> str:
    tokens = f"{usage.input:,} tokens in, {usage.output:,} out"
    cache = f", {usage.cache_read:,} read from cache, {usage.cache_write:,} written to it"
    return (
        f"usage: {usage.requests:,} model request{'' if usage.requests == 1 else 's'}, {tokens}"
        + (cache if usage.cache_read or usage.cache_write else "")
        + _cost_of(usage)
    )


def _cost_of(usage: Usage) -> str:
    if not usage.unpriced:
        return f", ${usage.cost:.4f}" if usage.cost else ""
    return f", ${usage.cost:.4f} and {usage.unpriced:,} of unknown cost" if usage.cost else ", cost unknown"


def gate_lines(run_id: str, gate: GateView, flags: Sequence[str]) -> Iterator[str]:
    """What a Gate asks, and each `jr2 send` line that answers it."""
    again = ", again since the branch moved" if gate.previous and gate.previous.moved else ""
    yield f"waiting at Gate {one_line(gate.gate)}{again}"
    if again and gate.meta:
        yield "  What follows may be of an earlier commit."
    for name, value in (gate.meta or {}).items():
        yield f"  {one_line(name)}: {brief(value, 400)}"
    if gate.refusal:
        yield f"  You cannot answer it: {one_line(gate.refusal, 400)}."
        return
    for event in gate.accepts:
        if event.name in gate.accepts_now:
            words = [
                "jr2",
                "send",
                short_id(run_id),
                *_flag("--gate", gate.gate),
                *_flag("--opening", str(gate.opening)),
                *_flag("--event", event.name),
            ]
            command = " ".join(map(_quoted, [*words, *_example_input(event), *flags]))
            yield f"  {command}"
    if not gate.accepts_now:
        yield "  It takes no event at present."


def _flag(name: str, value: str) -> list[str]:
    return [f"{name}={value}"] if value.startswith("-") else [name, value]


def _quoted(word: str) -> str:
    """A shell word on one line. A Gate's id may come from an item's, which a stranger wrote."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in word.encode(errors="replace")) + "'"


def _example_input(event: GateEvent) -> list[str]:
    fields = event.input.get("properties", {})
    example = {name: _placeholder(fields.get(name, {})) for name in event.input.get("required", ())}
    return ["--input", json.dumps(example, ensure_ascii=False)] if example else []


def _placeholder(schema: Json) -> Json:
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return "|".join(map(str, schema["enum"]))
    return _PLACEHOLDERS.get(str(schema.get("type")), "...")


def activity_of(frame: Frame) -> str | None:
    """One line, or for an Effect's output several, for a frame that is not a status."""
    data = frame.data
    match frame.event:
        case "emit":
            return f"emit {data['type']} {_fields(data, 'type')}".rstrip()
        case "admission":
            return f"{data['agent']} is asked: {brief(data['prompt'], 100)}"
        case "pick":
            return f"{data['agent']} picks {data['event']} {_fields(data.get('payload') or {})}".rstrip()
        case "retry":
            return f"retry {data['attempt']} of {brief(data['child'])}: {brief(data['reason'])}"
        case "agent-fault":
            return f"{data['agent']} faulted: {brief(data['reason'], 2000)}"
        case "gap":
            return "(earlier activity is no longer kept)"
        case "placing":
            return f"a Workspace waits for room ({data['on']}): {brief(data['message'])}"
        case "placed":
            return f"the Workspace has room, after {data['after'] / 1000:.0f} s"
        case "child-error":
            return f"{data['agent']}'s pick {data['pick']} met an error: {brief(data['error'], 400)}"
        case "effect" if data["stage"] == "output":
            return "\n".join(f"{data['slot']} | {line}" for line in data["text"].splitlines()) or None
        case "effect":
            return f"{data['slot']} {data['stage']}{_outcome(data.get('output'))}"
    return None


def _fields(data: dict[str, Json], *left_out: str) -> str:
    rest = {name: value for name, value in data.items() if name not in left_out}
    return brief(rest) if rest else ""


def _outcome(output: Json) -> str:
    if not isinstance(output, dict) or "outcome" not in output:
        return ""
    telling = [output[name] for name in ("code", "status", "reason", "message") if output.get(name) is not None]
    return f": {' '.join(map(brief, [output['outcome'], *telling]))}"
