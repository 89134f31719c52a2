// The Activity tab: what the selected Workflow's runs have emitted since it was selected, by type alone.

import { el, keyedList } from "./dom.js";
import { runLink } from "./place.js";
import { clock } from "./words.js";

/** Returns the function that shows a LiveRuns' `activity`. */
export function openActivity(panel, workflow) {
  const list = el("ol.activity");
  const empty = el("p.empty", "Events that runs emit appear here.");
  const row = ({ at, runId, text }) => ({
    node: el("li", el("time", clock(at)), runLink(workflow, runId), el("span", text)),
  });
  const show = keyedList(list, (entry) => entry, row);
  panel.replaceChildren(list, empty);
  return (activity) => {
    show(activity.toReversed());
    empty.hidden = activity.length > 0;
  };
}
