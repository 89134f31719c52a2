// The details of one run: its tabs, and the first of them, with its cause of failure, Gates, facts and controls.

import { post, Refusal, route } from "./api.js";
import { agentsView } from "./conversation.js";
import { h } from "./dom.js";
import { formView, withFields } from "./forms.js";
import { gatesView, seenGates } from "./gates.js";
import { machinesView } from "./machines.js";
import { go, linkTo, runLink } from "./place.js";
import { reading } from "./reading.js";
import { isLoggedIn, may } from "./session.js";
import { state } from "./state.js";
import { faultOf, timelineView } from "./timeline.js";
import { facts, hasContent, proseView, valueView } from "./values.js";
import { stepsOf } from "./watch.js";
import { countView, folding, problemView, statusView } from "./widgets.js";
import { callerName, counted, lasted, moment, placeOf, spent, standingOf } from "./words.js";
import { hasOlderCode } from "./workflows.js";

const TASKS_SHOWN = 40;
const TABS = [
  { label: "Run", draw: summaryView },
  { name: "machines", label: "Machines", draw: machinesView },
  { name: "timeline", label: "Timeline", draw: timelineView },
  { name: "agents", label: "Agents", draw: agentsView },
];

const option = (name, description) => ({ properties: { [name]: { type: "boolean", default: false, description } } });
const KEEP = option("keep", "Keep its Workspaces, which are otherwise deleted.");
const UPGRADE = option(
  "upgrade",
  "A run keeps the code that it started with. If you have mended the code, choose true.",
);

const heading = (run) => [
  h("h2.run", h("span.id", run.runId), statusView(standingOf(run))),
  h("p.where", { title: placeOf(run) }, placeOf(run)),
];

/** What anybody may see of a run. `run` is missing if it is not live. */
export function observedView(run) {
  const what = run ? "its Gates, context, steps and Agents" : "this run, which is not live";
  return [
    run && heading(run),
    h("p.empty", isLoggedIn() ? `You lack the scope to read ${what}.` : `Log in to see ${what}.`),
  ];
}

/** `watched` is the Reading of a run, and has a value. */
export function runView(watched) {
  const run = watched.value;
  const chosen = TABS.find(({ name }) => name === state.place.tab) ?? TABS[0];
  const choose = (tab) => go(linkTo({ workflow: run.workflow, run: run.runId, tab: tab.name }));
  seenGates(run); // so that an answered card is still there after a look at another tab
  const tabView = (tab, index) => {
    const onkeydown = ({ key, target }) => {
      const next = (index + { ArrowLeft: TABS.length - 1, ArrowRight: 1 }[key]) % TABS.length;
      target.parentNode.children[next]?.focus();
      if (TABS[next]) choose(TABS[next]);
    };
    const props = {
      role: "tab",
      "aria-selected": tab === chosen,
      tabindex: tab === chosen ? 0 : -1,
      onclick: () => choose(tab),
      onkeydown,
    };
    return h("button", props, tab.label, index === 0 && countView("gate", run.gates.length));
  };
  return [
    h("div.tabs", { role: "tablist", "aria-label": "Details of the run" }, TABS.map(tabView)),
    h(
      "section.tab",
      { key: `${run.runId} ${chosen.name}`, role: "tabpanel", "aria-label": chosen.label },
      chosen.draw(run, watched),
    ),
    problemView(watched.problem && `${watched.problem.message} What is shown may be out of date.`),
  ];
}

function summaryView(run, watched) {
  const section = (title, value) => hasContent(value) && [h("h3.section", title), valueView(value)];
  const control = (selector, title, label, schema, send) =>
    folding(`.control${selector}`, `${title} ${run.runId}`, title, () =>
      formView({ key: `${label} ${run.runId}`, schema, buttons: [{ label, send }] }),
    );
  const resume = async (body) => {
    const { status } = await post(route`/runs/${run.runId}/resume`, body);
    await watched.refresh();
    if (status === "error")
      throw new Refusal(409, {
        error: "It stopped again, on the fault above. If you have mended the code, set upgrade to true.",
      });
  };
  const cancel = (body) =>
    post(route`/runs/${run.runId}/events`, withFields({ type: "CANCEL" }, body)).then(() => watched.refresh());
  return h(
    "div.panel",
    { tabindex: 0 },
    heading(run),
    causeView(run),
    may("start", run.workflow) &&
      ["error", "drifted"].includes(run.status) &&
      control("", "Resume…", "Resume this run", UPGRADE, resume),
    gatesView(run, watched),
    h("h3.section", "About"),
    factsOf(run),
    run.status === "active" && !run.queued && tasksView(run),
    section("Output", run.output),
    section("Context", run.context),
    may("cancel", run.workflow) &&
      ["active", "drifted"].includes(run.status) &&
      control(".danger", "Cancel…", "Cancel this run", KEEP, cancel),
  );
}

/** Why a run stopped and, if it failed, the last thing that went wrong on the way there. */
function causeView(run) {
  const reason = run.fault ?? run.reason ?? (run.status === "failed" && run.output?.reason);
  if (!reason) return null;
  const addsToReason = (step) => faultOf(step) && !String(reason).includes(faultOf(step));
  const step = run.status === "failed" && stepsOf(run).value?.findLast((each) => addsToReason(each) || each.sender);
  const before = step && faultOf(step);
  return h(
    "div.cause",
    h("h3", { error: "A defect stopped this run", failed: "This run failed" }[run.status] ?? "This run cannot go on"),
    proseView(String(reason)),
    before && [h("small", `Before that, ${step.event}${step.actor && ` in ${step.actor}`}:`), proseView(before)],
  );
}

function factsOf(run) {
  const {
    runId,
    workflow,
    dispatchedBy: by,
    dispatched = [],
    forkedFrom,
    forks = [],
    answers = [],
    unpublished = [],
  } = run;
  const hasWork =
    reading(route`/runs/${runId}/worktrees`, { version: `${run.status} ${placeOf(run)}`, pause: 2000 }).value?.length >
    0;
  const byWhom = (caller) => (caller ? ` by ${callerName(caller)}` : "");
  const lastOf = (term, items, view) => [
    [term, items.length > 10 && `${counted(items.length - 10, "earlier one")}, not shown`],
    ...items.slice(-10).map((item) => [term, view(item)]),
  ];
  return facts([
    ["Started", moment(run.startedAt) + byWhom(run.startedBy)],
    [
      run.status === "cancelled" ? "Cancelled" : "Ended",
      run.endedAt && `${moment(run.endedAt)}${byWhom(run.cancelledBy)}, after ${lasted(run.startedAt, run.endedAt)}`,
    ],
    ["Code", hasOlderCode(run) && "older than the current code"],
    [
      "Labels",
      Object.entries(run.labels ?? {})
        .map((pair) => pair.join("="))
        .join(", "),
    ],
    ["Cost", run.usage?.requests > 0 && spent(run.usage)],
    ["Work", hasWork && h("a", { href: linkTo({ workflow, run: runId, view: "review" }) }, "Commits and changes")],
    ...unpublished.map(({ branch, commits, files }) => [
      "Not pushed",
      `${counted(commits, "commit")} and ${counted(files, "uncommitted file")} on ${branch}`,
    ]),
    ...lastOf(
      "Answer",
      answers,
      ({ gate, type, at, answeredBy }) => `${type} at ${gate}${byWhom(answeredBy)}, ${moment(at)}`,
    ),
    ["Forked from", forkedFrom && [runLink(forkedFrom.run), ` at step ${forkedFrom.step}`]],
    ...lastOf("Fork", forks, ({ run, step }) => [runLink(run), ` from step ${step}`]),
    ["Dispatched by", by && (by.instance ? `${by.run} of ${by.instance}` : runLink(by.run))],
    ...lastOf("Dispatched", dispatched, ({ slot, run }) => [`${slot} `, runLink(run)]),
    ["Refused hosts", run.refusedHosts?.join(", ")],
    ...run.held.map(({ agent, pick, since }) => ["Held", `${agent}'s pick ${pick}, since ${moment(since)}`]),
    ...run.waiting.map(({ on, message, since }) => [`No room (${on})`, `${message}, since ${moment(since)}`]),
  ]);
}

function tasksView(run) {
  const list = ({ children }) => {
    const item = (task) =>
      h("li", h("span.name", task.name), " ", h("small", task.waitsOn), task.children.length > 0 && list(task));
    const rest = children.length > TASKS_SHOWN && h("li", h("small", `and ${children.length - TASKS_SHOWN} more`));
    return h("ul.tasks", children.slice(0, TASKS_SHOWN).map(item), rest);
  };
  const tree = reading(route`/runs/${run.runId}/tree`, { every: 2000, version: placeOf(run) }).value;
  return tree?.children.length > 0 && [h("h3.section", "Waiting on"), list(tree)];
}
