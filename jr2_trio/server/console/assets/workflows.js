// The list of Workflows, with how many runs and open Gates each has.

import { h, once } from "./dom.js";
import { liveRuns } from "./live.js";
import { linkTo } from "./place.js";
import { reading } from "./reading.js";
import { state } from "./state.js";
import { countView } from "./widgets.js";
import { counted } from "./words.js";

/** `count(kind, workflow)` of `runs`, `queued` or `gates`, over all Workflows if none is named; and the `assembly`. */
export function tally() {
  const { workflow, view } = state.place;
  const version = workflow && !view ? liveRuns(workflow).version : 0;
  const { value, problem } = reading("/console/tally", { every: 3000, version, pause: 2000 });
  const count = (kind, name) =>
    Object.entries(value?.[kind] ?? {}).reduce((sum, [each, number]) => sum + (!name || each === name ? number : 0), 0);
  return { count, assembly: value?.assembly, problem };
}

export const listings = () => reading("/workflows", { every: 10_000, version: tally().assembly });

/** Whether a run that can still move has other code than a new one would. */
export function hasOlderCode({ status, assembly }) {
  const current = tally().assembly;
  return Boolean(assembly && current) && assembly !== current && ["active", "error", "drifted"].includes(status);
}

export function workflowsView() {
  const { count } = tally();
  const row = ({ name, unrunnable }) => {
    const isSelected = state.place.workflow === name;
    const after = isSelected && once((link) => link.scrollIntoView({ block: "nearest" }));
    const [gates, runs, queued] = ["gates", "runs", "queued"].map((kind) => count(kind, name));
    const link = h(
      "a.row",
      { href: linkTo({ workflow: name }), "aria-current": isSelected ? "page" : null, title: unrunnable, after },
      h(unrunnable ? "s.name" : "span.name", name),
      countView("gate", gates, counted(gates, "open Gate")),
      countView("runs", runs + queued, counted(runs, "live run") + (queued ? `, and ${queued} queued` : "")),
    );
    return h("li", { key: name }, link);
  };
  return [h("h2", "Workflows"), h("ul.workflows", listings().value?.map(row))];
}
