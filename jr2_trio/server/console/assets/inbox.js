// The Attention tab: the open Gates of every Workflow, oldest run first.

import { tryGet } from "./api.js";
import { el } from "./dom.js";
import { gateList } from "./gates.js";
import { paced, poll } from "./pace.js";

const PAGE = 25;

/** Returns the function to call when a Gate may have opened or closed. */
export function openInbox(panel, { signal, onSent }) {
  let limit = PAGE;
  const cards = el("div");
  const empty = el("p.empty", { hidden: true }, "No Gate is open. Nothing waits for you.");
  const more = el("button.more", { hidden: true }, "Show more");
  const show = gateList(cards, { inInbox: true, onSent });

  const read = async () => {
    const gates = panel.hidden ? null : await tryGet(`/gates?limit=${limit + 1}`, signal);
    if (!gates) return;
    show(gates.slice(0, limit));
    empty.hidden = gates.length > 0;
    more.hidden = gates.length <= limit;
  };
  const refresh = paced(read, 400, signal);

  more.onclick = () => {
    limit += PAGE;
    refresh();
  };
  panel.replaceChildren(cards, empty, more);
  panel.addEventListener("shown", refresh, { signal });
  signal.addEventListener("abort", () => panel.replaceChildren());
  poll(refresh, 10_000, signal);
  return refresh;
}
