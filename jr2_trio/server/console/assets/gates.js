// A card for each open Gate: its `meta`, its Workspace's changes, and a form for each event that it accepts.

import { poster, route } from "./api.js";
import { changesAt } from "./diff.js";
import { el, fill, keyedList } from "./dom.js";
import { schemaForm } from "./forms.js";
import { runLink } from "./place.js";
import { valueView } from "./values.js";

const PAGE = 20;

/**
 * `show(gates)` takes OpenGates, and a card goes only when its opening is no longer among them.
 * The first `limit` get cards; `onMore` is called when the reader raises that.
 */
export function gateList({ inInbox, onSent, onMore }) {
  const cards = el("div");
  const more = el("button.more", { hidden: true }, "Show more Gates");
  const keyOf = (gate) => JSON.stringify([gate.runId, gate.gate, gate.opening, gate.accepts]);
  // Reading a diff starts git in a Sandbox, so only a lone Gate's is read unasked.
  const showCards = keyedList(cards, keyOf, (gate) => gateCard(gate, { inInbox, onSent, isLone: known.length === 1 }));
  let known = [];
  const list = {
    node: el("div", cards, more),
    limit: PAGE,
    show(gates) {
      known = gates;
      showCards(gates.slice(0, list.limit));
      more.hidden = gates.length <= list.limit;
    },
  };
  more.onclick = () => {
    list.limit += PAGE;
    list.show(known);
    onMore?.();
  };
  return list;
}

function gateCard(gate, { inInbox, onSent, isLone }) {
  const post = poster(route`/runs/${gate.runId}/gates/${gate.gate}/events?opening=${gate.opening}`);
  const forms = gate.accepts.map(({ name, description, input }) => {
    const form = schemaForm(input, name, (payload) => post({ ...payload, type: name }).then(onSent));
    form.querySelector("button").after(el("small", description));
    return form;
  });
  const meta = el("div");
  const changes = changesAt(gate, { open: isLone });
  const heading = el("h3", el("span.kind", "Gate"), el("span.name", gate.gate));
  if (inInbox) heading.append(el("span.of", gate.workflow, " ", runLink(gate.workflow, gate.runId)));

  return {
    node: el("article.card", { ariaLabel: `Gate ${gate.gate}` }, heading, meta, changes?.node, forms),
    update(now) {
      fill(meta, now.meta && valueView(now.meta));
      forms.forEach((form, index) => form.classList.toggle("idle", !now.acceptsNow.includes(now.accepts[index].name)));
    },
  };
}
