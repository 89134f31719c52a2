// Showing a user's JSON.

import { el } from "./dom.js";

const LONGEST = 20_000;
const LINK = /^https?:\/\/[!-~]+$/;

const isRecord = (value) => value && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);

/** Terms and their descriptions. A pair with no description is left out. */
export function facts(pairs) {
  return el("dl.facts", pairs.flatMap(([term, fact]) => (fact ? [el("dt", term), el("dd", fact)] : [])));
}

/** An object as a list of its fields, and anything else as it is. */
export function valueView(value) {
  if (!isRecord(value) || !Object.keys(value).length) return fieldView(value);
  return facts(Object.entries(value).map(([name, field]) => [name, fieldView(field)]));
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
