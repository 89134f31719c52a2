// The tree of a run's Machines, and the state, context, steps and conversations of the one that is chosen.

import { conversationsIn } from "./conversation.js";
import { h, remembered } from "./dom.js";
import { linkTo } from "./place.js";
import { source, state } from "./state.js";
import { latestView, stepView } from "./timeline.js";
import { hasContent, valueView } from "./values.js";
import { contextOf, stepsOf } from "./watch.js";
import { countView, whenRead } from "./widgets.js";
import { leavesOf } from "./words.js";

const PAGE = 100;

/** By actor path, each Machine's steps. The keys are in the order in which the Machines began. */
const stepsByMachine = remembered((steps) => Map.groupBy(steps, ({ actor }) => actor));

/** By path, `{path, id, depth, value}`, each followed by its children. One that has ended has no `value`. */
function treeOf(run, journaled) {
  const live = new Map();
  const walk = (machine, path) => {
    live.set(path, machine.value);
    for (const child of machine.children) walk(child, path ? `${path}/${child.id}` : child.id);
  };
  walk(run, "");
  // The journal's order, so that a worker keeps its row when it ends.
  const paths = new Set([...journaled, ...live.keys()]);
  const parentOf = (path) => {
    do path = path.slice(0, Math.max(0, path.lastIndexOf("/")));
    while (!paths.has(path));
    return path;
  };
  const children = Map.groupBy([...paths].filter(Boolean), parentOf);
  const tree = new Map();
  const add = (path, id, depth) => {
    tree.set(path, { path, id, depth, value: live.get(path) });
    for (const child of children.get(path) ?? []) add(child, child.slice(path && path.length + 1), depth + 1);
  };
  add("", run.workflow, 0);
  return tree;
}

const stateOf = ({ value }) => (value === undefined ? "ended" : leavesOf(value).join(", "));

export function machinesView(run) {
  const history = stepsOf(run);
  return h(
    "div.panel",
    { tabindex: 0 },
    whenRead(history, (steps) => treeView(run, stepsByMachine(steps))),
  );
}

function treeView(run, steps) {
  const tree = treeOf(run, steps.keys());
  const own = source(`tree ${run.runId}`, () => ({ text: "", limit: PAGE }));
  const chosen = tree.get(state.place.machine ?? "");
  const gates = Map.groupBy(run.gates, ({ path }) => path.slice(0, -1).join("/"));
  const matching = [...tree.values()].filter((machine) => `${machine.path} ${stateOf(machine)}`.includes(own.text));
  const rowView = (machine) => {
    const href = linkTo({ workflow: run.workflow, run: run.runId, tab: "machines", machine: machine.path || null });
    const props = { href, "aria-current": machine === chosen ? "true" : null, style: { "--depth": machine.depth } };
    return h(
      "li",
      { key: machine.path },
      h(
        "a.row",
        props,
        h("span.name", machine.id),
        countView("gate", gates.get(machine.path)?.length),
        h("small", stateOf(machine)),
      ),
    );
  };
  const search = {
    type: "search",
    "aria-label": "Find a Machine",
    placeholder: "Name or state",
    value: own.text,
    oninput: ({ target }) => (own.text = target.value),
  };
  return [
    tree.size > 12 && h("input.wide", search),
    h(
      "nav.tree",
      { "aria-label": "Machines" },
      h("ul", matching.slice(0, own.limit).map(rowView)),
      matching.length > own.limit &&
        h("button.more", { onclick: () => (own.limit += PAGE) }, `Show more (${matching.length - own.limit})`),
    ),
    chosen ? machineView(run, chosen, steps.get(chosen.path) ?? []) : h("p.empty", "This run has no such Machine."),
  ];
}

function machineView(run, machine, steps) {
  const { path, value } = machine;
  const contextView = (context) => (hasContent(context) ? valueView(context) : h("p.hint", "It has none."));
  const last = steps.findLast(({ context }) => context !== undefined)?.context;
  const conversations = conversationsIn(run, path || "root");
  return h(
    "section.chosen",
    { key: path, "aria-label": `Machine ${path || run.workflow}` },
    h("h2.run", h("span.name", path || run.workflow), h("span.entered", stateOf(machine))),
    h("h3.section", value === undefined ? "Last context in the journal" : "Context"),
    value === undefined || run.queued
      ? contextView(last)
      : whenRead(contextOf(run, path), ({ context }) => contextView(context)),
    h("h3.section", "Steps"),
    latestView("ol.timeline", `steps ${run.runId} ${path}`, steps, (step) => [stepView(run, step)]),
    conversations,
  );
}
