// Showing a user's JSON.

import { el } from "./dom.js";

const LONGEST = 20_000;
const [DEEPEST, MOST_FIELDS] = [3, 40];
const LINK = /^https?:\/\/[!-~]+$/;

const isRecord = (value) => value && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);

/** Terms and their descriptions. A pair with no description is left out. */
export function facts(pairs) {
  const row = ([term, fact]) => [el("dt", term), el(fact.tagName === "DL" ? "dd.nested" : "dd", fact)];
  return el("dl.facts", pairs.filter(([, fact]) => fact).flatMap(row));
}

/** An object as a list of its fields, and anything else as it is. */
export function valueView(value, depth = 0) {
  const fields = isRecord(value) && depth < DEEPEST ? Object.entries(value) : [];
  if (!fields.length || fields.length > MOST_FIELDS) return fieldView(value);
  return facts(fields.map(([name, field]) => [name, valueView(field, depth + 1)]));
}

function fieldView(value) {
  if (typeof value === "string" && LINK.test(value)) return el("a", { href: value, target: "_blank" }, value);
  if (typeof value === "string" && value) return el("div.prose", cut(value));
  const flat = JSON.stringify(value);
  return el("pre.json", cut(flat.length > 48 ? JSON.stringify(value, null, 2) : flat));
}

export function cut(text) {
  const over = text.length - LONGEST;
  return over > 0 ? `${text.slice(0, LONGEST)}\n… and ${over.toLocaleString()} more characters` : text;
}
