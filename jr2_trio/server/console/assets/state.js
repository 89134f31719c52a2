// The page's one state. Every view is a function of it, and the whole page is drawn again whenever it changes.
//
// What comes from the Orchestrator is held in *sources*. A view names the sources that it needs each time that it is
// drawn. One starts when it is first named, and stops and is forgotten after a drawing that does not name it. So no
// view has anything to refresh or to clean up, and none can show what belongs to another run, opening or Caller.

const DRAWINGS_A_SECOND = 10;

export const state = {
  /** Where the reader is; see place.js. */
  place: {},
  /** `status` is `checking`, `none` or `live`. `me` is the Caller, and `problem` why a log-in failed. */
  session: { status: "checking", token: "" },
  /** What the list of runs is narrowed to. */
  search: { text: "", status: "active", isEverywhere: false },
  /** The pane that a narrow screen shows. */
  pane: "machine",
  /** A function that gives the open dialog, or null. */
  dialog: null,
  /** By form, how its last sending went. */
  sendings: new Map(),
  /** By form, the time until which its buttons take no press. */
  settling: new Map(),
  /** By key, what the reader has folded or unfolded. */
  unfolded: new Map(),
  sources: new Map(),
};

let drawPage;
let named = new Set();
let timer = null;
let drawnAt = 0;
let isDrawing = false;

export function startDrawing(draw) {
  drawPage = draw;
  drawNow();
}

/** After something that the reader did. */
export function drawNow() {
  if (isDrawing) return changed(); // taking an element away can fire its listeners
  clearTimeout(timer);
  [timer, drawnAt, named, isDrawing] = [null, performance.now(), new Set(), true];
  try {
    drawPage();
  } finally {
    isDrawing = false;
  }
  for (const key of state.sources.keys()) if (!named.has(key)) stop(key);
}

/** After news, however much of it comes. */
export function changed() {
  timer ??= setTimeout(drawNow, drawnAt + 1000 / DRAWINGS_A_SECOND - performance.now());
}

/** What `start(signal)` gave when this key was first named. The signal fires when no view needs it any more. */
export function source(key, start) {
  named.add(key);
  if (!state.sources.has(key)) {
    const life = new AbortController();
    state.sources.set(key, { life, held: start(life.signal) });
  }
  return state.sources.get(key).held;
}

function stop(key) {
  state.sources.get(key).life.abort();
  state.sources.delete(key);
}

/** What one Caller read or sent is not for the next. */
export function forgetAll() {
  [...state.sources.keys()].forEach(stop);
  state.sendings.clear();
  state.dialog = null;
}
