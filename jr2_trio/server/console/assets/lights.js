// Showing on a diagram where runs are. Its groups nest as the states do, so a run's `value` is a way through them.

import { statesOf } from "./words.js";

const SVG = "http://www.w3.org/2000/svg";

export class Lights {
  #root;
  #lit = new Set();
  #badges = new Map();

  constructor(picture) {
    this.#root = indexOf(picture.querySelector(".root"));
  }

  /** The boxes that a run is in. One comes several times if several of its child Machines are there. */
  boxesOf(run) {
    const found = [];
    visit(this.#root, run.value, run.children, found);
    return found;
  }

  /** Light up one run's states. */
  showRun(run) {
    const counts = tally(run ? this.boxesOf(run) : []);
    this.#light(new Set(counts.keys()));
    this.#count(new Map([...counts].filter(([box, count]) => count > 1 || box.closest(".spawned"))));
  }

  /** Show in each state how many of these runs are in it. */
  showCounts(runs) {
    this.#light(new Set());
    this.#count(tally(runs.flatMap((run) => [...new Set(this.boxesOf(run))])));
  }

  #light(boxes) {
    for (const box of this.#lit) if (!boxes.has(box)) box.classList.remove("active");
    for (const box of boxes) box.classList.add("active");
    this.#lit = boxes;
  }

  #count(counts) {
    for (const [box, badge] of this.#badges) {
      if (counts.get(box) === badge.count) continue;
      badge.node.remove();
      this.#badges.delete(box);
    }
    for (const [box, count] of counts) {
      if (!this.#badges.has(box)) this.#badges.set(box, { count, node: box.appendChild(badgeOf(box, count)) });
    }
  }
}

function indexOf(box) {
  const inside = (selector) => [...box.querySelectorAll(`:scope > ${selector}`)];
  return {
    box,
    states: new Map(inside("[data-key]").map((state) => [state.dataset.key, indexOf(state)])),
    machines: inside("[data-src]").map((machine) => ({ ...indexOf(machine), ...machine.dataset })),
  };
}

function visit({ states, machines }, value, children, found) {
  for (const machine of machines) {
    for (const live of children) {
      if (live.src !== machine.src || (machine.child ?? live.id) !== live.id) continue;
      found.push(machine.box);
      visit(machine, live.value, live.children, found);
    }
  }
  for (const [key, below] of Object.entries(statesOf(value))) {
    const state = states.get(key);
    if (!state) continue; // the run holds older code than is drawn
    found.push(state.box);
    visit(state, below, children, found);
  }
}

function tally(boxes) {
  const counts = new Map();
  for (const box of boxes) counts.set(box, (counts.get(box) ?? 0) + 1);
  return counts;
}

function badgeOf(box, count) {
  const make = (tag, attributes) => {
    const element = document.createElementNS(SVG, tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  };
  const text = count.toLocaleString();
  const width = Math.max(22, 12 + text.length * 7.5);
  const left = box.querySelector(":scope > .frame").width.baseVal.value - width + 8;
  const badge = make("g", { class: "badge", transform: `translate(${left} -10)` });
  badge.append(make("rect", { width, height: 22, rx: 11 }), make("text", { x: width / 2, y: 15.5 }));
  badge.lastChild.textContent = text;
  return badge;
}
