// How often things happen. Each lasts until its AbortSignal fires.

export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** A function that runs `work` at once, or once more after the current run and a pause, however often it is called. */
export function paced(work, milliseconds, signal) {
  let wanted = false;
  let busy = false;
  return async () => {
    wanted = true;
    if (busy) return;
    busy = true;
    try {
      while (wanted && !signal?.aborted) {
        wanted = false;
        await work();
        await sleep(milliseconds);
      }
    } finally {
      busy = false;
    }
  };
}

/** Run `work` now, then at each interval while the page is in view, and whenever it regains the focus. */
export function poll(work, milliseconds, signal) {
  const timer = setInterval(() => document.hidden || work(), milliseconds);
  signal?.addEventListener("abort", () => clearInterval(timer));
  addEventListener("focus", () => work(), { signal });
  work();
}

/** Returns a function that ends the previous scope, and gives the signal of a new one. */
export function scopes() {
  let current;
  return () => {
    current?.abort();
    current = new AbortController();
    return current.signal;
  };
}
