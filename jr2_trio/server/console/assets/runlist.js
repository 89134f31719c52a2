// The list of runs. The Orchestrator searches all that it keeps.
// Without the scope to read, the live ones are searched here.

import { get, query } from "./api.js";
import { h } from "./dom.js";
import { liveRuns } from "./live.js";
import { go, linkTo } from "./place.js";
import { loading } from "./reading.js";
import { may } from "./session.js";
import { source, state } from "./state.js";
import { problemView, selectView, statusView } from "./widgets.js";
import { callerName, leavesOf, moment, placeOf, shortId, standingOf } from "./words.js";
import { hasOlderCode, tally } from "./workflows.js";

const PAGE = 50;
const ID_PREFIX = /^[0-9a-f][0-9a-f-]{3,35}$/i;
const STATUSES = [
  ["active", "live"],
  ...["all", "done", "failed", "error", "cancelled", "drifted", "lost"].map((each) => [each, each]),
];

/** `ticket=12` is a label and `by:ana` a Caller. The rest is a state or the start of an id. */
function termsOf(text) {
  const words = text.match(/(?:[^\s"]|"[^"]*"?)+/g)?.map((word) => word.replaceAll('"', "")) ?? [];
  const isCaller = (word) => word.startsWith("by:");
  return {
    label: words.filter((word) => !isCaller(word) && word.includes("=")),
    caller: words.find(isCaller)?.slice(3) || undefined,
    word: words.filter((word) => !isCaller(word) && !word.includes("=")).join(" ") || undefined,
  };
}

/** Up to one more run than `limit`, newest first. An id finds its run whatever else is chosen. */
async function search({ word, ...filter }, limit, signal) {
  const ask = (fields) => get(`/runs${query({ ...fields, limit: PAGE + 1 })}`, { signal });
  const runs = ID_PREFIX.test(word ?? "") ? await ask({ prefix: word.toLowerCase(), status: "all" }) : [];
  for (let before, page; runs.length <= limit && (!page || page.length > PAGE); before = page.at(-1)?.runId) {
    page = await ask({ ...filter, state: word, before });
    runs.push(...page.filter(({ runId }) => !runs.some((run) => run.runId === runId)));
  }
  return runs;
}

/** The name may begin in the Machine's `path`, as a Gate's does, but it ends in a state. */
function isIn(run, name, path = "") {
  return (
    leavesOf(run.value).some((leaf) => `${path.slice(-name.length)}.${leaf}.`.includes(`.${name}.`)) ||
    run.children.some((child) => isIn(child, name, `${path}.${child.id}`))
  );
}

export function runsView(workflow) {
  const { text, status, isEverywhere } = state.search;
  const [live, canRead] = [liveRuns(workflow), may("read", workflow)];
  const filter = { ...termsOf(text), status, workflow: isEverywhere ? undefined : workflow };
  const key = `runs ${JSON.stringify(filter)}`;
  const list = source(`shown ${key}`, () => ({ limit: PAGE, runs: [] }));
  const pointer = source("pointer on runs", () => ({ isOver: false }));

  let found;
  if (canRead) {
    const options = { every: 3000, pause: 1000, version: `${live.version} ${list.limit}` };
    found = loading(key, (signal) => search(filter, list.limit, signal), options);
  } else {
    const { word } = filter;
    const matching = word ? live.active.filter((run) => run.runId.startsWith(word) || isIn(run, word)) : live.active;
    found = { value: live.version ? matching.slice(-list.limit - 1).reverse() : undefined };
  }

  // Under the pointer, rows keep their places, and any more are added below.
  const wanted = new Map((found.value ?? []).slice(0, list.limit).map((run) => [run.runId, run]));
  const isHeld = pointer.isOver && list.runs.length > 0 && !list.isGrowing;
  const held = (run) => wanted.get(run.runId) ?? { ...run, ...live.all.get(run.runId), isGone: true };
  list.runs = isHeld ? list.runs.map(held) : [...wanted.values()];
  list.isGrowing &&= found.value?.length === list.isGrowing;
  const unseen = wanted.size - list.runs.filter((run) => !run.isGone).length;

  const hasMore = found.value?.length > list.limit;
  const isPlain = !text.trim() && (!canRead || (status === "active" && !isEverywhere));
  const total =
    isPlain && hasMore
      ? (live.active.length + (canRead ? tally().count("queued", workflow) : 0)).toLocaleString()
      : `${wanted.size}${hasMore ? "+" : ""}`;
  const showMore = () => Object.assign(list, { limit: list.limit + PAGE, isGrowing: found.value.length });
  const point = (isOver) => (event) => (pointer.isOver = isOver && event.pointerType === "mouse");
  return [
    h("h2", "Runs ", wanted.size > 0 && h("span.count.found", total), unseen > 0 && h("span.unseen", ` ${unseen} new`)),
    filtersView(canRead, list.runs[0]),
    h(
      "div.scrolls",
      { onpointerenter: point(true), onpointerleave: point(false) },
      h(
        "ul.runs",
        { "aria-label": "Runs" },
        list.runs.map((run) => rowView(run, workflow)),
      ),
      found.value?.length === 0 &&
        !list.runs.length &&
        h("p.empty", isPlain ? "No run is live." : `No ${canRead && status !== "active" ? "" : "live "}run matches.`),
      hasMore && h("button.more", { onclick: showMore }, "Show more"),
    ),
    problemView(found.problem?.message),
  ];
}

function filtersView(canRead, first) {
  const { search } = state;
  const input = h("input", {
    type: "search",
    "aria-label": "Find a run",
    placeholder: canRead ? "Id, state, label=x, by:name" : "Id or state of a live run",
    value: search.text,
    oninput: ({ target }) => (search.text = target.value),
    onkeydown: ({ key }) => key === "Enter" && first && go(linkTo({ workflow: first.workflow, run: first.runId })),
  });
  const everywhere = {
    type: "checkbox",
    checked: search.isEverywhere,
    onchange: ({ target }) => (search.isEverywhere = target.checked),
  };
  return h(
    "div.filters",
    input,
    canRead &&
      selectView({ "aria-label": "Which runs" }, STATUSES, search.status, (status) => (search.status = status)),
    canRead && h("label.mark", h("input", everywhere), "All Workflows"),
  );
}

function rowView(run, selected) {
  const { runId, workflow, startedAt, startedBy, labels = {}, isGone } = run;
  const about = [workflow !== selected && workflow, hasOlderCode(run) && "older code", placeOf(run)];
  const whose = [
    startedAt && moment(startedAt),
    startedBy && callerName(startedBy),
    ...Object.entries(labels).map((pair) => pair.join("=")),
  ];
  const line = (parts) => h("small", { title: parts.filter(Boolean).join(" · ") }, parts.filter(Boolean).join(" · "));
  const link = h(
    "a.row.run",
    { href: linkTo({ workflow, run: runId }), "aria-current": state.place.run === runId ? "page" : null },
    h("span.id", shortId(runId)),
    isGone ? statusView("gone", "no longer matches") : statusView(standingOf(run)),
    line(about),
    startedAt && line(whose),
  );
  return h("li", { key: runId }, link);
}
