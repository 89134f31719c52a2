// The Timeline tab, newest first: a run's steps from its history, and its Effects from its feed.

import { route, tryGet } from "./api.js";
import { el, fill, followingEnd, keyedList, showStatus } from "./dom.js";
import { paced } from "./pace.js";
import { valueView } from "./values.js";
import { clock } from "./words.js";

const PAGE = 100;
const OUTPUT_KEPT = 100_000;
const SUCCESSES = ["pushed", "returned", "started"];
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

export class Timeline {
  #steps = [];
  #effects = new Map();
  #limit = PAGE;

  constructor(panel, runId, signal) {
    const list = el("ol.timeline");
    const more = el("button.more", { hidden: true }, "Show earlier");
    const pruned = el("p.hint", { hidden: true }, "The journal no longer holds the steps before these.");
    const show = keyedList(list, (entry) => entry, (entry) => (entry.step ? stepRow(entry) : effectRow(entry)));
    const draw = () => {
      if (panel.hidden) return;
      const entries = merged(this.#steps, [...this.#effects.values()]);
      show(entries.slice(-this.#limit).reverse());
      more.hidden = entries.length <= this.#limit;
      pruned.hidden = !more.hidden || !(this.#steps[0]?.step > 1);
    };
    const readSteps = async () => {
      const after = this.#steps.at(-1)?.step ?? 0;
      const steps = panel.hidden ? null : await tryGet(route`/runs/${runId}/history?after=${after}`, signal);
      this.#steps = this.#steps.concat(steps ?? []);
      draw();
    };
    this.draw = paced(draw, 100, signal);
    this.refresh = paced(readSteps, 500, signal);
    more.onclick = () => {
      this.#limit += PAGE;
      draw();
    };
    panel.replaceChildren(list, more, pruned);
    panel.addEventListener("shown", this.refresh, { signal });
  }

  takeEffect({ effect: id, slot, stage, text = "", output }) {
    if (!this.#effects.has(id)) this.#effects.set(id, { slot, stage: "running", about: "", printed: "" });
    const effect = this.#effects.get(id);
    if (stage === "started") effect.about = text;
    else if (stage === "output") effect.printed = (effect.printed + text).slice(-OUTPUT_KEPT);
    else Object.assign(effect, { stage, output, note: text });
    this.draw();
  }
}

/**
 * Oldest first. A frame has no time, so an Effect goes just before the step that took its outcome. One that has no such
 * step, being aborted or an Agent's tool, keeps its place among the other Effects; one that still runs goes last.
 */
function merged(steps, effects) {
  const over = effects.filter(({ stage }) => stage !== "running");
  const awaited = Map.groupBy(over.filter(({ stage }) => stage === "settled"), ({ slot }) => `done.${slot}`);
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

function stepRow({ at, event, actor, sender, entered, payload, outcome, context }) {
  const line = [
    el("span.name", event),
    entered.length > 0 && el("span.entered", `→ ${entered.at(-1)}`),
    el("small", [sender && `by ${sender.id}`, actor && `in ${actor}`].filter(Boolean).join(" ")),
    el("time", clock(at)),
  ];
  const parts = Object.entries({ Payload: payload, Outcome: outcome, Context: context }).filter(
    ([, value]) => value !== undefined && JSON.stringify(value) !== "{}",
  );
  const details = parts.flatMap(([name, value]) => [el("h4", name), valueView(value)]);
  const content = parts.length ? el("details", el("summary.line", line), details) : el("div.line", line);
  return { node: el("li", { className: sender?.party ?? "" }, content) };
}

function effectRow({ slot }) {
  const [status, about, printed] = [el("span.status"), el("small"), el("pre.printed", { tabIndex: 0 })];
  return {
    node: el("li.effect", el("div.line", el("span.name", slot), about, status), printed),
    update(effect) {
      showStatus(status, ...verdictOf(effect));
      fill(about, effect.note || (effect.about !== slot && effect.about));
      printed.hidden = !effect.printed;
      followingEnd(printed, () => fill(printed, effect.printed.replace(TERMINAL_CODES, "")));
    },
  };
}

/** The run status whose colour an Effect has, and its outcome in a word or two. */
function verdictOf({ stage, output }) {
  if (stage !== "settled") return [stage === "running" ? "active" : "cancelled", stage];
  const { outcome = "returned", code, status } = output ?? {};
  const verdict = (isOk, words) => [isOk ? "done" : "failed", words];
  if (outcome === "exited") return verdict(code === 0, `exit ${code}`);
  if (outcome === "response") return verdict(status >= 200 && status < 300, `HTTP ${status}`);
  if (outcome === "settled") return verdict(status === "done", status);
  return verdict(SUCCESSES.includes(outcome), outcome);
}
