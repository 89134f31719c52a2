// Who did what, oldest first.

import { get, query } from "./api.js";
import { h } from "./dom.js";
import { runLink } from "./place.js";
import { loading } from "./reading.js";
import { lastDays, PERIODS } from "./spend.js";
import { source } from "./state.js";
import { switchView, timeView, whenRead } from "./widgets.js";
import { callerName } from "./words.js";

const PAGE = 200;

export function auditScreen() {
  const own = source("audit", () => ({ days: 1, caller: "" }));
  const filter = { since: `${lastDays(own.days)[0]}T00:00:00Z`, caller: own.caller.trim() || null };
  const shown = source(`audit pages ${query(filter)}`, () => ({ limit: PAGE }));
  const load = async (signal, entries = []) => {
    const limit = shown.limit + 1 - entries.length;
    return limit > 0
      ? entries.concat(await get(`/audit${query({ ...filter, after: entries.at(-1)?.number, limit })}`, { signal }))
      : entries;
  };
  const audit = loading(`audit ${query(filter)}`, load, { every: 5000, version: shown.limit });
  const rowView = ({ number, at, caller, action, workflow, runId, detail = {} }) => {
    const about = Object.entries(detail).map(
      ([name, value]) => `${name} ${typeof value === "string" ? value : JSON.stringify(value)}`,
    );
    const who = h("td", { title: `${caller.via}/${caller.name}` }, callerName(caller));
    return h(
      "tr",
      { key: number },
      h("td", timeView(at)),
      who,
      h("td", action, " ", h("small", about.join(", "))),
      h("td", workflow, " ", runId && runLink(runId, workflow)),
    );
  };
  const table = (entries) => [
    h(
      "table.audit",
      h(
        "thead",
        h(
          "tr",
          ["When", "Who", "Did", "Run"].map((name) => h("th", { scope: "col" }, name)),
        ),
      ),
      h("tbody", entries.slice(0, shown.limit).map(rowView)),
    ),
    !entries.length && h("p.empty", "Nothing was done in this time."),
    entries.length > shown.limit && h("button.more", { onclick: () => (shown.limit += PAGE) }, "Show later"),
  ];
  const caller = {
    type: "search",
    "aria-label": "Caller",
    placeholder: "Caller",
    value: own.caller,
    oninput: ({ target }) => (own.caller = target.value),
  };
  return h(
    "main.plain.wide",
    { tabindex: 0 },
    h(
      "div.bar",
      h("h1", "Audit"),
      h("input", caller),
      switchView("Period", [[1, "Today"], ...PERIODS], own.days, (days) => (own.days = days)),
    ),
    whenRead(audit, table),
  );
}
