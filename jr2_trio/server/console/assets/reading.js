// Sources that ask the Orchestrator, and ask again when their answer may have changed.

import { get, Refusal } from "./api.js";
import { changed, source } from "./state.js";

const [PAUSE_MS, RETRY_MS] = [300, 2000];

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** `value` is the last answer, and `problem` the Refusal if the last try failed. */
class Reading {
  value;
  problem = null;
  #load;
  #signal;
  #options = null;
  #timer;
  #current = null;
  #isStale = false;
  #endedAt = -Infinity;
  #took = 0;

  constructor(signal) {
    this.#signal = signal;
    signal.addEventListener("abort", () => clearTimeout(this.#timer));
    document.addEventListener("visibilitychange", () => this.#plan(), { signal });
  }

  want(load, options) {
    const before = this.#options;
    [this.#load, this.#options] = [load, options];
    this.#isStale ||= !before || before.version !== options.version;
    if (this.#isStale || before.every !== options.every) this.#plan();
    return this;
  }

  /** Resolves once an answer has come that was asked for after this call. */
  async refresh() {
    await this.#current;
    await (this.#current ??= this.#read());
  }

  #plan() {
    clearTimeout(this.#timer);
    const { every = Infinity, pause = PAUSE_MS } = this.#options;
    const wait = this.#isStale ? pause : this.problem?.mayPass ? RETRY_MS : Math.max(every, 4 * this.#took);
    if (this.#current || this.#signal.aborted || document.hidden || wait === Infinity) return;
    this.#timer = setTimeout(
      () => (this.#current ??= this.#read()),
      Math.max(0, this.#endedAt + wait - performance.now()),
    );
  }

  async #read() {
    const began = performance.now();
    this.#isStale = false;
    clearTimeout(this.#timer);
    try {
      [this.value, this.problem] = [await this.#load(this.#signal, this.value), null];
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.problem = error;
      if (!error.mayPass) this.value = undefined;
    }
    this.#endedAt = performance.now();
    [this.#current, this.#took] = [null, this.#endedAt - began];
    this.#plan();
    changed();
  }
}

/**
 * The Reading of `load(signal, lastValue)`. It is read again `every` so many milliseconds, when `version` is another
 * (but `pause` after the last time at the soonest), and after a failure that may pass. A hidden page reads nothing.
 */
export const loading = (key, load, options = {}) => source(key, (signal) => new Reading(signal)).want(load, options);

export const reading = (path, options) => loading(path, (signal) => get(path, { signal }), options);

/** A list that only grows, of which each page is asked for `after` the `field` of the last item. */
export function growing(path, field, options) {
  const load = async (signal, items = []) => {
    for (;;) {
      const page = await get(`${path}?after=${items.at(-1)?.[field] ?? 0}`, { signal });
      if (!page.length) return items;
      items = items.concat(page);
    }
  };
  return loading(path, load, options);
}
