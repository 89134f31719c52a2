// The Agents tab: what a run's Agents were told, said and did.

import { route, tryGet } from "./api.js";
import { el, followingEnd } from "./dom.js";
import { paced } from "./pace.js";
import { cut, valueView } from "./values.js";
import { clock } from "./words.js";

const DOES = { prompt: "is asked", thinking: "thinks", text: "says", call: "calls", pick: "picks", answer: "reads" };
const LONG = 600;

/** Returns the function that reads whatever is new. */
export function openConversation(panel, runId, signal) {
  const list = el("ol.conversation");
  const empty = el("p.empty", { hidden: true }, "No Agent has said anything in this run.");
  let after = 0;

  const read = async () => {
    while (!panel.hidden) {
      const page = await tryGet(route`/runs/${runId}/conversation?after=${after}`, signal);
      if (page) empty.hidden = after > 0 || page.length > 0;
      if (!page?.length) return;
      after = page.at(-1).number;
      followingEnd(panel, () => list.append(...page.map(entryView)));
    }
  };
  const refresh = paced(read, 300, signal);
  panel.replaceChildren(list, empty);
  panel.addEventListener("shown", refresh, { signal });
  return refresh;
}

function entryView({ at, agent, type, name, text = "", arguments: given }) {
  const line = [
    el("span.name", agent),
    el("small", DOES[type] ?? type),
    name && el("code", name),
    el("time", clock(at)),
  ];
  const body = [
    given && JSON.stringify(given) !== "{}" && valueView(given),
    text.trim() && el(type === "answer" ? "pre.printed" : "div.prose", cut(text.trimEnd())),
  ];
  const open = type !== "thinking" && !(type === "answer" && text.length > LONG);
  return el("li", { className: type }, el("details", { open }, el("summary.line", line), body));
}
