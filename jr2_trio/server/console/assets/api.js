// Requests to the Orchestrator.

import { state } from "./state.js";

/** The Orchestrator said no or, with status 0, said nothing. */
export class Refusal extends Error {
  constructor(status, { error, ...details }) {
    super(error);
    this.status = status;
    this.details = details;
  }

  get mayPass() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** Fires `refused` when the Orchestrator does not know the token that the page has. */
export const tokenEvents = new EventTarget();

/** A tag for paths: in route`/runs/${id}`, each value is encoded. */
export const route = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** `?a=1&b=2`, without the fields that are undefined or null. A list gives its field once for each item. */
export function query(fields) {
  const pairs = Object.entries(fields).flatMap(([name, values]) => [values ?? []].flat().map((each) => [name, each]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/** Where the browser can, a whole number too large for a double keeps its digits. */
export function parseJson(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) => (/^-?\d{16,}$/.test(source) ? JSON.rawJSON(source) : value));
}

const noAnswer = () => new Refusal(0, { error: "The Orchestrator did not answer." });

export function refusalOf(status, text) {
  try {
    return new Refusal(status, JSON.parse(text));
  } catch {
    return noAnswer(); // a proxy's own page
  }
}

/** A successful Response, or else a Refusal. */
export async function request(path, { headers, token = state.session.token, ...options } = {}) {
  headers = { accept: "application/json", ...(token && { authorization: `Bearer ${token}` }), ...headers };
  const response = await fetch(path, { headers, cache: "no-store", ...options }).catch(() => null);
  if (!response) throw noAnswer();
  if (response.ok) return response;
  if (response.status === 401 && token && token === state.session.token)
    tokenEvents.dispatchEvent(new Event("refused"));
  throw refusalOf(response.status, await response.text().catch(() => ""));
}

export async function get(path, options) {
  const response = await request(path, options);
  const text = await response.text().catch(() => null);
  if (text === null) throw noAnswer();
  return parseJson(text);
}

export const randomText = () =>
  crypto.getRandomValues(new Uint32Array(8)).reduce((all, each) => all + each.toString(16).padStart(8, "0"), "");

/** By path and body, the idempotency keys of the requests that got no answer. */
const unanswered = new Map();

/** `body` is JSON text, or a value. Sent again after a lost answer, it does nothing twice. */
export async function post(path, body, options) {
  if (typeof body !== "string") body = JSON.stringify(body);
  const asked = `${path} ${body}`;
  const key = unanswered.get(asked) ?? randomText();
  unanswered.delete(asked);
  const headers = { "content-type": "application/json", "idempotency-key": key };
  try {
    return await get(path, { method: "POST", body, headers, ...options });
  } catch (error) {
    if (error.mayPass) unanswered.set(asked, key);
    throw error;
  }
}
