// Attention: the open Gates of every Workflow, oldest run first, beside the one that is being read.
//
// A row keeps its place and its height until the reader clears the closed ones, and has no button that answers.

import { get, route } from "./api.js";
import { h } from "./dom.js";
import { openingKey, reviewLink, standingAt } from "./gates.js";
import { loading, reading } from "./reading.js";
import { reviewView } from "./review.js";
import { source, state } from "./state.js";
import { runFeed } from "./watch.js";
import { whenRead } from "./widgets.js";
import { shortId } from "./words.js";

const PAGE = 30;

export function attentionScreen() {
  const { run, gate: name, opening } = state.place;
  const board = source("inbox", () => ({ rows: new Map(), limit: PAGE }));
  const open = reading(`/gates?attention=true&limit=${board.limit + 1}`, {
    every: 2000,
    version: run && runFeed(run).version,
  });
  const listed = new Map(open.value?.map((gate) => [openingKey(gate), gate]));
  for (const [key, gate] of listed) if (board.rows.has(key) || board.rows.size < board.limit) board.rows.set(key, gate);

  const closed = [];
  const rowView = ([key, gate]) => {
    // One that is no longer listed has closed, or older runs' Gates have pushed it off the page.
    const { isOpen, text } =
      !open.value || listed.has(key) ? standingAt(gate, { gates: [gate] }) : standingOfUnlisted(gate);
    if (!isOpen) closed.push(key);
    const isSelected = key === openingKey({ runId: run, gate: name, opening });
    const said = [gate.meta?.reason, ...Object.values(gate.meta ?? {})];
    const summary = said.find((value) => value && typeof value === "string") ?? "";
    const link = h(
      "a.row.gate",
      { href: reviewLink(gate, "attention"), "aria-current": isSelected ? "page" : null, "data-open": isOpen },
      h("span.name", `${gate.workflow} · ${gate.gate}`),
      h("span.id", shortId(gate.runId)),
      h("span.summary", { dir: "auto" }, summary.slice(0, 200)),
      h("small", { title: text }, text),
    );
    return h("li", { key }, link);
  };
  const rows = [...board.rows].map(rowView);
  const clear = () => closed.forEach((key) => board.rows.delete(key));
  const hasMore = [...listed.keys()].some((key) => !board.rows.has(key));
  const end = () => [
    !rows.length && h("p.empty", "No Gate is open. Nothing waits for you."),
    hasMore && h("button.more", { onclick: () => (board.limit += PAGE) }, "Show more Gates"),
  ];
  return h(
    "div.attention",
    { "data-selected": Boolean(run) },
    h(
      "nav.inbox",
      { "aria-label": "Gates" },
      h(
        "div.bar",
        h("h2.section", "Attention"),
        h("button.small", { disabled: !closed.length, onclick: clear }, "Clear closed"),
      ),
      h("div.scrolls", h("ul", rows), whenRead(open, end)),
    ),
    run
      ? reviewView()
      : h(
          "main.plain",
          h("h1.unseen-title", "Attention"),
          rows.length > 0 && h("p.empty", "Choose a Gate to read it and answer it."),
        ),
  );
}

function standingOfUnlisted(gate) {
  const last = source(`standing ${openingKey(gate)}`, () => ({ isOpen: true, text: "Reading…" }));
  const path = route`/runs/${gate.runId}`;
  const { value, problem } = loading(`unlisted ${openingKey(gate)}`, (signal) => get(path, { signal }), {
    every: last.isOpen ? 5000 : undefined,
  });
  if (value) Object.assign(last, { isOpen: false }, standingAt(gate, value));
  else if (problem) Object.assign(last, { isOpen: problem.mayPass, text: problem.message });
  return last;
}
