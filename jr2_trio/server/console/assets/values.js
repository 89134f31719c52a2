// Showing a user's JSON and text.

import { followEnd, h } from "./dom.js";
import { state } from "./state.js";

const LONGEST = 20_000;
const [DEEPEST, MOST_FIELDS] = [3, 40];
const LINK = /^https?:\/\/[!-~]+$/;
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

const isRecord = (value) => value && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);

export const hasContent = (value) =>
  value !== undefined && value !== null && !(isRecord(value) && !Object.keys(value).length);

/** Terms and their descriptions. A pair with no description is left out. */
export function facts(pairs) {
  const row = ([term, fact]) => fact && [h("dt", term), h(fact.selector === "dl.facts" ? "dd.nested" : "dd", fact)];
  return h("dl.facts", pairs.map(row));
}

/** An object as a list of its fields, and anything else as it is. */
export function valueView(value, depth = 0) {
  const fields = isRecord(value) && depth < DEEPEST ? Object.entries(value) : [];
  if (fields.length && fields.length <= MOST_FIELDS) {
    return facts(fields.map(([name, field]) => [name, valueView(field, depth + 1)]));
  }
  if (typeof value === "string" && LINK.test(value)) return h("a", { href: value, target: "_blank" }, value);
  if (typeof value === "string" && value) return proseView(value);
  const flat = JSON.stringify(value);
  return h("pre.json", abridged(flat.length > 48 ? JSON.stringify(value, null, 2) : flat));
}

export const proseView = (text) => h("div.prose", abridged(text));

/** What a program printed. It opens at its end, which is where a failure is. */
export const printedView = (text) =>
  h("pre.printed", { tabindex: 0, after: followEnd }, text.replace(TERMINAL_CODES, ""));

/** A long text's start and end, with a button for the rest. */
function abridged(text) {
  const [over, key] = [text.length - LONGEST, `text ${text.length} ${text.slice(0, 100)}`];
  if (over <= 0 || state.unfolded.get(key)) return text;
  const rest = h(
    "button.more",
    { onclick: () => state.unfolded.set(key, true) },
    `Show ${over.toLocaleString()} more characters`,
  );
  return [text.slice(0, LONGEST / 2), rest, text.slice(-LONGEST / 2)];
}
