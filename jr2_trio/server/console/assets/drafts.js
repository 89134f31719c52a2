// What has been typed and not yet sent. It is kept in the browser, for each Caller, until it is sent or a month old.

import { changed, state } from "./state.js";

const PREFIX = "jr2-draft ";
const KEPT_MS = 30 * 86_400_000;

/** Everything is here too, since a browser may refuse to store it. */
const drafts = new Map();

const nameOf = (key) => `${PREFIX}${state.session.me?.via}/${state.session.me?.name} ${key}`;

function stored(name) {
  try {
    return JSON.parse(localStorage.getItem(name));
  } catch {
    return null;
  }
}

export function draftOf(key) {
  const name = nameOf(key);
  if (!drafts.has(name)) drafts.set(name, stored(name)?.draft);
  return drafts.get(name);
}

/** `undefined` drops it. A draft that `isSecret` lasts only as long as the page. */
export function keepDraft(key, draft, { isSecret = false } = {}) {
  const name = nameOf(key);
  drafts.set(name, draft);
  try {
    if (draft === undefined || isSecret) localStorage.removeItem(name);
    else localStorage.setItem(name, JSON.stringify({ at: Date.now(), draft }));
  } catch {
    // The store is full or turned off.
  }
}

export function watchDrafts() {
  for (const name of Object.keys(localStorage)) {
    if (name.startsWith(PREFIX) && !(stored(name)?.at > Date.now() - KEPT_MS)) localStorage.removeItem(name);
  }
  addEventListener("storage", ({ key }) => drafts.delete(key) && changed()); // another tab typed, or sent it
}
