// Requests to the Orchestrator, and the token that they carry.

const STORED = "jr2-token";

/** The Orchestrator said no or, with status 0, said nothing. */
export class Refusal extends Error {
  constructor(status, { error, ...details }) {
    super(error);
    this.status = status;
    this.details = details;
  }
}

/** `state` is `none`, `checking`, `live` or `invalid`. It fires `change`. */
class Session extends EventTarget {
  token = sessionStorage.getItem(STORED) ?? "";
  state = "none";

  get isLive() {
    return this.state === "live";
  }

  async use(token) {
    this.token = token;
    if (!token) return this.#become("none");
    if (!/^[ -~]+$/.test(token)) return this.#become("invalid");
    this.#become("checking");
    try {
      await get("/runs?limit=1");
      if (this.token === token) this.#become("live");
    } catch (error) {
      if (error.status === 403) this.refused(token);
      else setTimeout(() => this.token === token && this.state === "checking" && this.use(token), 2000);
    }
  }

  refused(token) {
    if (token && token === this.token) this.#become("invalid");
  }

  #become(state) {
    this.state = state;
    if (state === "invalid") this.token = "";
    if (this.token) sessionStorage.setItem(STORED, this.token);
    else sessionStorage.removeItem(STORED);
    this.dispatchEvent(new Event("change"));
  }
}

export const session = new Session();

/** A tag for paths: in route`/runs/${id}`, each value is encoded. */
export const route = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** Where the browser can, a whole number too large for a double keeps its digits. */
export function parseJson(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) => (/^-?\d{16,}$/.test(source) ? JSON.rawJSON(source) : value));
}

const noAnswer = () => new Refusal(0, { error: "The Orchestrator did not answer. Try again." });

export function refusalOf(status, text) {
  try {
    return new Refusal(status, JSON.parse(text));
  } catch {
    return noAnswer(); // a proxy's own page
  }
}

/** A successful Response, or else a Refusal. */
export async function request(path, { headers, ...options } = {}) {
  const { token } = session;
  headers = { accept: "application/json", ...(token && { authorization: `Bearer ${token}` }), ...headers };
  const response = await fetch(path, { headers, cache: "no-store", ...options }).catch(() => null);
  if (!response) throw noAnswer();
  if (response.ok) return response;
  if (response.status === 401) session.refused(token);
  throw refusalOf(response.status, await response.text().catch(() => ""));
}

async function json(path, options) {
  const response = await request(path, options);
  const text = await response.text().catch(() => null);
  if (text === null) throw noAnswer();
  return parseJson(text);
}

export const get = (path, signal) => json(path, { signal });

/** For what is read again anyway: null if it cannot be read now. */
export const tryGet = (path, signal) => get(path, signal).catch(ignoreRefusal);

export function ignoreRefusal(error) {
  if (error instanceof Refusal) return null;
  throw error;
}

/** Returns a function that posts a body. Sent again after a lost answer, the same body has the same key. */
export function poster(path) {
  let unanswered;
  return async (value) => {
    const body = JSON.stringify(value);
    if (unanswered?.body !== body) unanswered = { body, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const headers = { "content-type": "application/json", "idempotency-key": unanswered.key };
    try {
      const answer = await json(path, { method: "POST", body, headers });
      unanswered = undefined;
      return answer;
    } catch (error) {
      if (error.status) unanswered = undefined;
      throw error;
    }
  };
}
