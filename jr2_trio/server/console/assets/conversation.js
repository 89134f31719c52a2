// Each Agent's conversation on its own, with what it is writing now, and the box that steers it.

import { post, route } from "./api.js";
import { followEnd, h, remembered } from "./dom.js";
import { formView, withFields } from "./forms.js";
import { linkTo, settlePlace } from "./place.js";
import { may } from "./session.js";
import { state } from "./state.js";
import { latestView } from "./timeline.js";
import { hasContent, printedView, proseView, valueView } from "./values.js";
import { agentId, agentsOf, entriesOf, runFeed } from "./watch.js";
import { folding, selectView, statusView, timeView, whenRead } from "./widgets.js";
import { callerName } from "./words.js";

const DOES = {
  prompt: "is asked",
  steering: "is told",
  thinking: "thinks",
  text: "says",
  call: "calls",
  result: "gets from",
  pick: "picks",
  answer: "reads",
};
const DOING = { text: "is writing", thinking: "is thinking", output: "is running a command" };
const UNHEARD = { held: "has a message waiting", "not-delivered": "was not heard" };
const MESSAGE = { properties: { text: { type: "string" } } };
const LONG = 600;

const byAgent = remembered((entries) => Map.groupBy(entries, agentId));
const shownName = (id) => id.replace(/^root\//, "");

export function agentsView(run, watched) {
  const read = entriesOf(run);
  const slots = agentsOf(run);
  const said = byAgent(read.value ?? []);
  const live = new Map(slots.value?.map((slot) => [slot.agent, slot]));
  const ids = [...new Set([...said.keys(), ...live.keys()])];
  if (!read.value || !(slots.value || slots.problem) || !ids.length) {
    return h(
      "div.panel",
      whenRead(read, () => slots.value && h("p.empty", "No Agent has said anything in this run.")),
    );
  }
  // The choice goes in the address, so that the box never comes to steer another Agent while somebody types in it.
  const id = state.place.agent ?? ids.find((each) => live.get(each)?.open) ?? ids[0];
  if (!state.place.agent) settlePlace({ agent: id });
  const slot = live.get(id);
  const choices = [...new Set([...ids, id])].map((each) => [each, shownName(each)]);
  const doing = slot
    ? statusView(slot.open ? "active" : "idle", slot.open ? "has a Turn" : "between Turns")
    : statusView("ended");
  return [
    h(
      "div.bar.chooser",
      selectView({ "aria-label": "Agent" }, choices, id, (agent) => settlePlace({ agent })),
      doing,
    ),
    h(
      "div.panel",
      { key: id, tabindex: 0, after: followEnd },
      whenRead(read, () => conversationView(run, id, said.get(id) ?? [], slot?.open)),
    ),
    may("steer", run.workflow) && run.status === "active" && steeringView(run, id, slot, watched),
  ];
}

/** The conversations of one Machine's Agents. */
export function conversationsIn(run, machine) {
  const own = [...byAgent(entriesOf(run).value ?? [])].filter(([, [first]]) => (first.machine ?? "root") === machine);
  const isOpen = (id) => agentsOf(run).value?.some(({ agent, open }) => agent === id && open);
  return own.map(([id, entries]) => {
    const href = linkTo({ workflow: run.workflow, run: run.runId, tab: "agents", agent: id });
    return [
      h("h3.section", "Conversation of ", h("a", { href }, entries[0].agent)),
      conversationView(run, id, entries, isOpen(id)),
    ];
  });
}

function conversationView(run, id, entries, hasTurn) {
  // A stop makes no entry, so it is shown here until the Agent has another Turn.
  const askedAt = new Date(entries.findLast(({ type }) => type === "prompt")?.at ?? 0);
  const isLastStop = ({ stop, at }) => stop && new Date(at) >= askedAt;
  const unheard = (run.steering ?? []).filter(
    (each) => each.agent === id && (each.outcome !== "heard" || isLastStop(each)),
  );
  const unheardView = ({ author, text, at, outcome, stop }) =>
    h(
      "li.steering",
      h(
        "span.line",
        h("span.name", callerName(author.name ?? (author.kind === "caller" ? "instance" : author.kind))),
        h("small", [stop && "stopped the Turn", UNHEARD[outcome]].filter(Boolean).join(", and ")),
        timeView(at),
      ),
      text && proseView(text),
    );
  const stream = hasTurn && runFeed(run.runId).streams.get(id);
  return [
    latestView("ol.conversation", `said ${run.runId} ${id}`, entries, (entry) => [entryView(run, entry)]),
    h(
      "ol.conversation",
      stream && !isSaved(stream, entries) && streamView(entries[0]?.agent ?? shownName(id), stream),
      unheard.map(unheardView),
    ),
  ];
}

/** Whether an entry has taken the place of what was streamed. */
function isSaved({ type, text, isOver }, entries) {
  if (type === "output") return isOver || (entries.length > 0 && entries.at(-1).type !== "call");
  return (
    isOver &&
    entries
      .slice(-20)
      .some((entry) => entry.type === type && entry.text?.trimEnd().endsWith(text.trimEnd().slice(-100)))
  );
}

function streamView(agent, { type, text }) {
  return h(
    `li.streaming.${type}`,
    h("span.line", h("span.name", agent), h("small", DOING[type]), h("span")),
    type === "output" ? printedView(text) : proseView(text),
  );
}

function entryView(run, { number, at, agent, type, name, text = "", arguments: given, error }) {
  const isPrinted = type === "answer" || type === "result";
  const from = type === "steering" && name && h("small", "by");
  const line = h(
    "span.line",
    h("span.name", agent),
    h("small", DOES[type] ?? type),
    from,
    name && h("code", from ? callerName(name) : name),
    error && statusView("failed"),
    timeView(at),
  );
  const body = () => [
    hasContent(given) && valueView(given),
    text.trim() && (isPrinted ? printedView : proseView)(text.trimEnd()),
  ];
  const open = type !== "thinking" && !(isPrinted && text.length > LONG && !error);
  const content =
    hasContent(given) || text.trim() ? folding("", `entry ${run.runId} ${number}`, line, body, { open }) : line;
  return h(`li.${Object.hasOwn(DOES, type) ? type : "note"}`, { key: number }, content);
}

function steeringView(run, agent, slot, watched) {
  const button = (label, look, how) => ({
    label,
    look,
    send: (body) =>
      post(route`/runs/${run.runId}/steering`, withFields({ agent, ...how }, body)).then(() => watched.refresh()),
    blocked: !slot
      ? "Its Machine has ended."
      : !slot.steerable
        ? "This Agent takes no steering."
        : how && !slot.open && "It has no Turn.",
  });
  const buttons = [
    button("Send", "primary"),
    button("Interrupt", "plain", { interrupt: true }),
    button("Stop", "danger", { stop: true }),
  ];
  const hint = slot?.open ? "Interrupt cuts what it is doing. Stop ends its Turn." : "Its next Turn hears this.";
  return h("div.steering-box", formView({ key: `steer ${run.runId} ${agent}`, schema: MESSAGE, buttons, hint }));
}
