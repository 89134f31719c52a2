// The Attention tab: the open Gates of every Workflow, oldest run first.

import { tryGet } from "./api.js";
import { el } from "./dom.js";
import { gateList } from "./gates.js";
import { paced, poll } from "./pace.js";

/** Returns the function to call when a Gate may have opened or closed. */
export function openInbox(panel, { signal, onSent }) {
  const empty = el("p.empty", { hidden: true }, "No Gate is open. Nothing waits for you.");
  const read = async () => {
    const gates = panel.hidden ? null : await tryGet(`/gates?limit=${list.limit + 1}`, signal);
    if (!gates) return;
    list.show(gates);
    empty.hidden = gates.length > 0;
  };
  const refresh = paced(read, 400, signal);
  const list = gateList({ inInbox: true, onSent, onMore: refresh });

  panel.replaceChildren(list.node, empty);
  panel.addEventListener("shown", refresh, { signal });
  signal.addEventListener("abort", () => panel.replaceChildren());
  poll(refresh, 10_000, signal);
  return refresh;
}
