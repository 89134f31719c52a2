// The Run tab: one run's status, its Gates, what it waits on, its context, and the buttons that cancel and resume it.

import { poster, Refusal, route } from "./api.js";
import { el, fill, showStatus } from "./dom.js";
import { schemaForm } from "./forms.js";
import { gateList } from "./gates.js";
import { runLink } from "./place.js";
import { cut, facts, valueView } from "./values.js";
import { clock, lasted, moment, placeOf, spent } from "./words.js";

const TASKS_SHOWN = 40;

const option = (name, description) => ({ properties: { [name]: { type: "boolean", default: false, description } } });
const KEEP = option("keep", "Keep its Workspaces, which are otherwise deleted.");
const UPGRADE = option("upgrade", "Move it to the current code.");

const heading = (run) => el("h2", el("span.id", run.runId), showStatus(el("span.status"), run.status));

/** What anybody may see of a run. `run` is missing if it is not live. */
export function showObserved(panel, run) {
  const hint = run ? "to see its Gates, context, timeline and Agents." : "to see it, since it is not live.";
  const summary = run && [heading(run), facts([["State", placeOf(run)]])];
  fill(panel, summary, el("p.empty", `Enter the Instance token ${hint}`));
}

/** `onSent` is called after each change that the panel asks for. */
export function openRunPanel(panel, runId, { onSent }) {
  const [summary, tasks, data] = [el("div"), el("div"), el("div")];
  const gates = gateList({ inInbox: false, onSent });
  const control = (title, label, schema, path, fixed) => {
    const post = poster(route`/runs/${runId}/` + path);
    const form = schemaForm(schema, label, async (options) => {
      const { status } = await post({ ...options, ...fixed });
      onSent();
      if (status === "error") throw new Refusal(409, { error: "It stopped again, on the fault above." });
    });
    return el("details.control", { hidden: true }, el("summary", title), form);
  };
  const resume = control("Resume…", "Resume this run", UPGRADE, "resume", {});
  const cancel = control("Cancel…", "Cancel this run", KEEP, "events", { type: "CANCEL" });
  cancel.classList.add("danger");
  panel.replaceChildren(summary, resume, gates.node, tasks, data, cancel);

  return {
    showRun(run) {
      fill(summary, heading(run), summaryOf(run));
      gates.show(run.gates.map((gate) => ({ ...gate, runId })));
      fill(data, section("Output", run.output), section("Context", run.context));
      resume.hidden = !["error", "drifted"].includes(run.status);
      cancel.hidden = !["active", "drifted"].includes(run.status);
    },
    showTasks(tree) {
      fill(tasks, tree?.children.length > 0 && [el("h3", "Waiting on"), taskList(tree)]);
    },
    showProblem(text) {
      fill(summary, el("p.problem", text));
    },
  };
}

const section = (title, value) => value !== undefined && value !== null && [el("h3", title), valueView(value)];

function summaryOf(run) {
  const { dispatchedBy: by, dispatched = [] } = run;
  const problem = run.fault ?? run.reason;
  const other = (id) => runLink(run.workflow, id); // the page then finds its Workflow
  return [
    facts([
      ["State", placeOf(run)],
      ["Started", moment(run.startedAt)],
      ["Took", run.endedAt && lasted(run.startedAt, run.endedAt)],
      ["Cost", run.usage?.requests && spent(run.usage)],
      ["Started by", by && (by.instance ? `${by.run} of ${by.instance}` : other(by.run))],
      ...dispatched.slice(-10).map(({ slot, run }) => ["Dispatched", [`${slot} `, other(run)]]),
      ...run.held.map(({ agent, pick, since }) => ["Held", `${agent}'s pick ${pick}, since ${clock(since)}`]),
      ...run.waiting.map(({ on, message, since }) => [`No room (${on})`, `${message}, since ${clock(since)}`]),
    ]),
    problem && el("pre.problem", cut(problem)),
  ];
}

function taskList({ children }) {
  const item = (task) =>
    el("li", el("span.name", task.name), " ", el("small", task.waitsOn), task.children.length > 0 && taskList(task));
  const rest = children.length > TASKS_SHOWN && el("li", el("small", `and ${children.length - TASKS_SHOWN} more`));
  return el("ul.tasks", children.slice(0, TASKS_SHOWN).map(item), rest);
}
