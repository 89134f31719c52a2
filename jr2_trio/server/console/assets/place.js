// Where the reader is. It lives in the URL, so each place has a link, and back and forward work.
//
//   workflow, run    what is selected; `run` may be the start of an id
//   view             another screen than the diagram's: `attention`, `review`, `spend` or `audit`
//   tab, machine, agent    what is shown of the run
//   gate, opening    what is being reviewed

import { query, route } from "./api.js";
import { h } from "./dom.js";
import { changed, drawNow, state } from "./state.js";
import { shortId } from "./words.js";

function readPlace() {
  const [, name] = location.pathname.match(/^\/workflows\/([^/]+)$/) ?? [];
  // URLSearchParams decodes as decodeURIComponent does, but takes a stray "%" too.
  const workflow = name && new URLSearchParams(`name=${name}`).get("name");
  state.place = { ...Object.fromEntries(new URLSearchParams(location.search)), workflow };
}

export const linkTo = ({ workflow, ...rest }) => (workflow ? route`/workflows/${workflow}` : "/") + query(rest);

/** With no Workflow, the page finds it. */
export const runLink = (run, workflow) => h("a.id", { href: linkTo({ workflow, run }) }, shortId(run));

export function go(link) {
  const before = state.place;
  history[new URL(link, location).href === location.href ? "replaceState" : "pushState"](null, "", link);
  readPlace();
  state.dialog = null;
  if (state.place.run !== before.run || state.pane === "lists") state.pane = state.place.run ? "details" : "machine";
}

/** Say more exactly where the reader already is. A view may call this. */
export function settlePlace(changes) {
  history.replaceState(null, "", linkTo({ ...state.place, ...changes }));
  readPlace();
  changed();
}

export function watchPlace() {
  readPlace();
  if (state.place.run) state.pane = "details";
  addEventListener("popstate", () => {
    readPlace();
    state.dialog = null;
    drawNow();
  });
  addEventListener("click", (click) => {
    const link = click.composedPath().find((each) => each.matches?.("a[href^='/']"));
    if (!link || click.ctrlKey || click.metaKey || click.shiftKey || click.altKey) return;
    click.preventDefault();
    go(link.href);
    drawNow();
  });
}
