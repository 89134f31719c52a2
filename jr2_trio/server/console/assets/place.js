// The Workflow and the run that are selected. They live in the URL, so each has a link, and back and forward work.

import { route } from "./api.js";
import { el } from "./dom.js";
import { shortId } from "./words.js";

export function currentPlace() {
  const [, name] = location.pathname.match(/^\/workflows\/([^/]+)$/) ?? [];
  // URLSearchParams decodes as decodeURIComponent does, but takes a stray "%" too.
  const workflow = name ? new URLSearchParams(`name=${name}`).get("name") : null;
  return { workflow, run: workflow && new URLSearchParams(location.search).get("run") };
}

export const linkTo = (workflow, run) => route`/workflows/${workflow}` + (run ? route`?run=${run}` : "");

export const runLink = (workflow, run) => el("a.id", { href: linkTo(workflow, run) }, shortId(run));

export function go(link, { replace = false } = {}) {
  const isHere = new URL(link, location).href === location.href;
  history[replace || isHere ? "replaceState" : "pushState"](null, "", link);
  dispatchEvent(new PopStateEvent("popstate"));
}

export function watchPlace(onChange) {
  addEventListener("popstate", onChange);
  addEventListener("click", (click) => {
    const link = click.target.closest("a[href^='/workflows/']");
    if (!link || click.ctrlKey || click.metaKey || click.shiftKey || click.altKey) return;
    click.preventDefault();
    go(link.href);
  });
}
