// The list of Workflows, with how many runs and open Gates each has.

import { tryGet } from "./api.js";
import { byId, el, fill, keyedList } from "./dom.js";
import { paced, poll } from "./pace.js";
import { currentPlace, go, linkTo } from "./place.js";
import { counted } from "./words.js";

export class WorkflowList {
  #listings = [];
  #tally = { runs: {}, gates: {} };
  #show = keyedList(byId("workflows"), ({ name }) => name, row);

  recount = paced(async () => {
    this.#tally = (await tryGet("/console/tally")) ?? this.#tally;
    this.draw();
  }, 1000);

  /** `onEmpty` is called if there is no Workflow to select. */
  constructor({ onEmpty }) {
    const read = async () => {
      const listings = await tryGet("/workflows");
      if (!listings) return;
      this.#listings = listings;
      this.draw();
      this.recount();
      if (currentPlace().workflow) return;
      if (listings.length) go(linkTo(listings[0].name), { replace: true });
      else onEmpty();
    };
    poll(read, 10_000);
  }

  draw() {
    const [runs, gates] = [this.#tally.runs, this.#tally.gates].map((counts) => new Map(Object.entries(counts)));
    this.#show(this.#listings.map((each) => ({ ...each, runs: runs.get(each.name), gates: gates.get(each.name) })));
    const open = [...gates.values()].reduce((sum, count) => sum + count, 0);
    fill(byId("gate-count"), open > 0 && open.toLocaleString());
  }
}

function row({ name }) {
  const link = el("a.row", { href: linkTo(name) });
  const count = (classes, number, noun) =>
    number > 0 && el(classes, { title: counted(number, noun) }, number.toLocaleString());
  return {
    node: el("li", link),
    update({ runs, gates, unrunnable }) {
      const isSelected = currentPlace().workflow === name;
      if (isSelected && !link.ariaCurrent) queueMicrotask(() => link.scrollIntoView({ block: "nearest" }));
      link.ariaCurrent = isSelected ? "page" : null;
      link.title = unrunnable ?? "";
      const label = el(unrunnable ? "s.name" : "span.name", name);
      fill(link, label, count("span.count.gate", gates, "open Gate"), count("span.count", runs, "live run"));
    },
  };
}
