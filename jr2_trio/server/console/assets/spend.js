// What model requests have cost, by day and by Workflow.

import { query } from "./api.js";
import { h } from "./dom.js";
import { reading } from "./reading.js";
import { source } from "./state.js";
import { folding, switchView, whenRead } from "./widgets.js";
import { counted, dollars, price, tokensOf, utcDay } from "./words.js";

const DAY_MS = 86_400_000;
const COLOURS = 6;

export const PERIODS = [7, 30, 90].map((days) => [days, `${days} days`]);

/** So many UTC days up to today, as `2026-01-31`. */
export const lastDays = (count) =>
  Array.from({ length: count }, (_, index) =>
    new Date(Date.now() - (count - 1 - index) * DAY_MS).toISOString().slice(0, 10),
  );

function sum(totals) {
  const of = (count) => totals.reduce((all, each) => all + count(each), 0);
  return {
    cost: of(({ cost }) => cost),
    unpriced: of(({ unpriced }) => unpriced),
    requests: of(({ requests }) => requests),
    tokens: of(tokensOf),
  };
}

export function spendScreen() {
  const period = source("spend", () => ({ days: 30 }));
  const days = lastDays(period.days);
  const usage = reading(`/usage${query({ by: "day,workflow", since: `${days[0]}T00:00:00Z` })}`, { every: 15_000 });
  return h(
    "main.plain.wide",
    { tabindex: 0 },
    h(
      "div.bar",
      h("h1", "Spend"),
      switchView("Period", PERIODS, period.days, (chosen) => (period.days = chosen)),
    ),
    whenRead(usage, (totals) =>
      totals.length ? spendView(days, totals) : h("p.empty", "No model request was made in this time."),
    ),
  );
}

function spendView(days, totals) {
  const summed = (field) =>
    [...Map.groupBy(totals, (each) => each[field])].map(([name, group]) => ({ name, ...sum(group) }));
  const workflows = summed("workflow").sort((one, other) => other.cost - one.cost);
  const rank = (name) => workflows.findIndex((each) => each.name === name);
  const colour = (name) => Math.min(rank(name), COLOURS);
  const byDay = Map.groupBy(totals, ({ day }) => day);
  const highest = Math.max(...summed("day").map(({ cost }) => cost));
  const all = sum(totals);

  const column = (day) => {
    const parts = (byDay.get(day) ?? []).toSorted((one, other) => rank(one.workflow) - rank(other.workflow));
    const part = (each) =>
      h("span", {
        "data-colour": colour(each.workflow),
        title: `${utcDay(day)}, ${each.workflow}: ${price(each)}`,
        style: { height: `${highest ? (100 * each.cost) / highest : 0}%` },
      });
    return h("div.column", { "data-unpriced": sum(parts).unpriced > 0 }, parts.map(part));
  };
  const row = (label, { requests, tokens, ...cost }) =>
    h(
      "tr",
      h("th", { scope: "row" }, label),
      h("td", price(cost)),
      h("td", requests.toLocaleString()),
      h("td", tokens.toLocaleString()),
    );
  const table = (first, rows) =>
    h(
      "table.figures",
      h(
        "thead",
        h(
          "tr",
          [first, "Cost", "Requests", "Tokens"].map((name) => h("th", { scope: "col" }, name)),
        ),
      ),
      h("tbody", rows),
    );
  return [
    h("p.total", h("strong", price(all)), ` · ${counted(all.requests, "request")} · ${counted(all.tokens, "token")}`),
    h(
      "div.chart",
      { role: "img", "aria-label": "Cost by day and Workflow. The tables below have the figures." },
      h(
        "div.scale",
        [1, 0.5, 0].map((share) => h("small", dollars(highest * share))),
      ),
      h("div.columns", days.map(column)),
      h(
        "div.days",
        [days[0], days[days.length >> 1], days.at(-1)].map((day) => h("small", utcDay(day))),
      ),
    ),
    h(
      "p.hint",
      "Days are in UTC.",
      all.unpriced > 0 && " A ? marks a day with requests of unknown cost, which its bar leaves out.",
    ),
    table(
      "Workflow",
      workflows.map((each) => row([h("span.swatch", { "data-colour": colour(each.name) }), each.name], each)),
    ),
    folding(".control", "spend by day", "By day", () =>
      table(
        "Day",
        summed("day").map((each) => row(utcDay(each.name), each)),
      ),
    ),
  ];
}
