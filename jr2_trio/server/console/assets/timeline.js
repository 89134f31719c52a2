// The Timeline, oldest first: a run's steps from its history, its Effects from its feed, and its checkpoints.

import { followEnd, h } from "./dom.js";
import { forkDialog } from "./fork.js";
import { may } from "./session.js";
import { source } from "./state.js";
import { hasContent, printedView, proseView, valueView } from "./values.js";
import { checkpointsOf, runFeed, stepsOf } from "./watch.js";
import { folding, openDialog, statusView, timeView, whenRead } from "./widgets.js";
import { callerName } from "./words.js";

const PAGE = 100;
const SUCCESSES = ["pushed", "returned", "started"];
const MOMENTS = {
  "turn-start": (about) => `before ${about}'s Turn`,
  "turn-end": (about) => `after ${about}'s Turn`,
  gate: (about) => `at the Gate ${about}`,
  "workspace-end": () => "as the Workspace ended",
  fork: () => "where this fork began",
  cancel: () => "before the cancel",
};

export function timelineView(run) {
  const feed = runFeed(run.runId);
  const checkpoints = new Map(checkpointsOf(run).value?.map((each) => [each.step, each])); // a step's last
  const list = (steps) => {
    const rows = (entry) =>
      entry.step
        ? [stepView(run, entry), checkpoints.has(entry.step) && checkpointView(run, checkpoints.get(entry.step))]
        : [effectView(entry)];
    const isPruned = feed.hasGap || steps[0]?.step > 1;
    return [
      isPruned && h("p.warning", "The journal no longer holds this run's earliest steps and output."),
      run.queued && h("p.empty", "This run is queued, and has taken no step."),
      latestView("ol.timeline", `timeline ${run.runId}`, merged(steps, [...feed.effects.values()]), rows),
    ];
  };
  return h("div.panel", { tabindex: 0, after: followEnd }, whenRead(stepsOf(run), list));
}

/** The end of a long list, and a button for more. `rows(item)` gives an array of keyed views. */
export function latestView(selector, key, items, rows) {
  const shown = source(`latest ${key}`, () => ({ limit: PAGE }));
  const earlier = items.length - shown.limit;
  return [
    earlier > 0 &&
      h("button.more", { onclick: () => (shown.limit += PAGE) }, `Show earlier (${earlier.toLocaleString()})`),
    h(selector, items.slice(-shown.limit).flatMap(rows)),
  ];
}

/**
 * Oldest first. A frame has no time, so an Effect goes just before the step that took its outcome. One that has no such
 * step, being aborted or an Agent's tool, keeps its place among the other Effects; one that still runs goes last.
 */
function merged(steps, effects) {
  const over = effects.filter(({ stage }) => stage !== "running");
  const awaited = Map.groupBy(
    over.filter(({ stage }) => stage === "settled"),
    ({ slot }) => `done.${slot}`,
  );
  const takes = (step) => (effect) => step.outcome?.omitted || sameJson(step.outcome, effect.output);
  const taken = new Map();
  for (const step of steps) {
    const waiting = awaited.get(step.event) ?? [];
    const index = waiting.findIndex(takes(step));
    if (index >= 0) taken.set(waiting.splice(index, 1)[0], step);
  }
  const before = new Map();
  const loose = [];
  for (const effect of over) {
    loose.push(effect);
    if (taken.has(effect)) before.set(taken.get(effect), loose.splice(0));
  }
  const running = effects.filter(({ stage }) => stage === "running");
  return [...steps.flatMap((step) => [...(before.get(step) ?? []), step]), ...loose, ...running];
}

const sameJson = (one, other) => JSON.stringify(one ?? null) === JSON.stringify(other ?? null);

/** What went wrong, if this step tells of an Agent's fault, a defect or an Effect that failed. */
export function faultOf({ event, payload, outcome }) {
  const [status, words] = event.startsWith("done.") && outcome?.outcome ? verdictOf(outcome) : [];
  if (status === "failed") return [words, outcome.reason ?? outcome.tail?.slice(-1000)].filter(Boolean).join("\n");
  const fault =
    event === "agent.fault" || event === "workspace.lost"
      ? payload?.reason
      : event === "jr2.error"
        ? payload
        : event.startsWith("error.") && outcome;
  return typeof fault === "string" && fault;
}

export function stepView(run, step) {
  const { at, event, actor, sender, caller, entered, payload, outcome, context } = step;
  const leaves = entered.filter((name) => !entered.some((other) => other.startsWith(`${name}.`)));
  const who = caller ? callerName(caller) : sender?.id;
  const line = h(
    "span.line",
    h("span.name", event),
    leaves.length > 0 && h("span.entered", `→ ${[...new Set(leaves)].join(", ")}`),
    h("small", [who && `by ${who}`, actor && `in ${actor}`].filter(Boolean).join(" ")),
    timeView(at),
  );
  const parts = Object.entries({ Payload: payload, Outcome: outcome, Context: context }).filter(([, value]) =>
    hasContent(value),
  );
  const details = () => parts.map(([name, value]) => [h("p.part", name), valueView(value)]);
  const fault = !event.startsWith("done.") && faultOf(step);
  return h(
    "li",
    { key: step.step, "data-party": sender?.party },
    parts.length ? folding(".step", `step ${run.runId} ${step.step}`, line, details) : line,
    fault && h("div.problem", proseView(fault)),
  );
}

function checkpointView(run, { step, reason, about }) {
  const when = MOMENTS[reason]?.(about) ?? reason;
  const fork = {
    "aria-label": `Fork ${when}, at step ${step}`,
    onclick: () => openDialog(() => forkDialog(run, step, when)),
  };
  return h(
    "li.checkpoint",
    { key: `checkpoint ${step}` },
    h("span.line", h("small", `Checkpoint ${when}`), may("start", run.workflow) && h("button.small", fork, "Fork…")),
  );
}

function effectView({ id, slot, stage, about, note, printed, output }) {
  const verdict = stage === "settled" ? verdictOf(output) : [stage === "running" ? "active" : "cancelled", stage];
  // The feed may lack some output, but an outcome always has the end of it.
  const tail = output?.tail ?? "";
  const text = printed.trimEnd().endsWith(tail.trimEnd().slice(-200))
    ? printed
    : `${printed && `${printed}\n[the end of the output]\n`}${tail}`;
  const line = h(
    "span.line",
    h("span.name", slot),
    h("small", note || (about !== slot && about)),
    statusView(...verdict),
  );
  return h("li.effect", { key: id }, line, text && printedView(text));
}

/** The run status whose colour an Effect's outcome has, and that outcome in a word or two. */
export function verdictOf(output) {
  const { outcome = "returned", code, status } = output ?? {};
  const verdict = (isOk, words) => [isOk ? "done" : "failed", words];
  if (outcome === "exited") return verdict(code === 0, `exit ${code}`);
  if (outcome === "response") return verdict(status >= 200 && status < 300, `HTTP ${status}`);
  if (outcome === "settled") return verdict(status === "done", status);
  return verdict(SUCCESSES.includes(outcome), outcome);
}
