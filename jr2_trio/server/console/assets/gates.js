// A card for each open Gate: its `meta`, its Workspace's changes, and a form for each event that it accepts.

import { poster, route } from "./api.js";
import { changesAt } from "./diff.js";
import { el, fill, keyedList } from "./dom.js";
import { schemaForm } from "./forms.js";
import { runLink } from "./place.js";
import { valueView } from "./values.js";

/** Returns the function that shows an array of OpenGates. A card goes only when its Gate is no longer among them. */
export function gateList(parent, { inInbox, onSent }) {
  const keyOf = (gate) => JSON.stringify([gate.runId, gate.gate, gate.accepts]);
  return keyedList(parent, keyOf, (gate) => gateCard(gate, inInbox, onSent));
}

function gateCard(gate, inInbox, onSent) {
  const post = poster(route`/runs/${gate.runId}/gates/${gate.gate}/events`);
  const forms = gate.accepts.map(({ name, description, input }) => {
    const form = schemaForm(input, name, (payload) => post({ ...payload, type: name }).then(onSent));
    form.querySelector("button").after(el("small", description));
    return form;
  });
  const meta = el("div");
  const changes = changesAt(gate, { open: !inInbox });
  const heading = el("h3", el("span.kind", "Gate"), el("span.name", gate.gate));
  if (inInbox) heading.append(el("span.of", gate.workflow, " ", runLink(gate.workflow, gate.runId)));

  let shownMeta = JSON.stringify(gate.meta);
  return {
    node: el("article.card", { ariaLabel: `Gate ${gate.gate}` }, heading, meta, changes?.node, forms),
    update(now) {
      fill(meta, now.meta && valueView(now.meta));
      forms.forEach((form, index) => form.classList.toggle("idle", !now.acceptsNow.includes(now.accepts[index].name)));
      if (shownMeta !== (shownMeta = JSON.stringify(now.meta))) changes?.load();
    },
  };
}
