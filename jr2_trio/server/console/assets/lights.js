// Showing on a diagram where runs are. Its groups nest as the states do, so a run's `value` is a way through them.

import { remembered } from "./dom.js";
import { statesOf } from "./words.js";

const SVG = "http://www.w3.org/2000/svg";

export class Lights {
  #root;
  #lit = new Set();
  #badges = new Map();
  #states;
  #selected = null;

  constructor(picture) {
    this.#root = indexOf(picture.querySelector(".root"));
    this.#states = [...picture.querySelectorAll("[data-key]")];
  }

  /** The `boxes` that a run is in, one for each of its Machines that is there, and whether some state is not drawn. */
  #placeOf = remembered((run) => {
    const found = { boxes: [], isElsewhere: false };
    visit(this.#root, run.value, run.children, found);
    return found;
  });

  /** How many of these runs are in each box, and how many are `elsewhere`. */
  census = remembered((runs) => {
    const places = runs.map(this.#placeOf);
    const counts = tally(places.flatMap(({ boxes }) => (boxes.length > 1 ? [...new Set(boxes)] : boxes)));
    return { counts, elsewhere: places.filter(({ isElsewhere }) => isElsewhere).length };
  });

  /** A state's name within its Machine, such as `open.escalated`. */
  nameOf(box) {
    if (!box?.dataset.key) return null;
    return [this.nameOf(box.parentNode), box.dataset.key].filter(Boolean).join(".");
  }

  /** Outline the states that a search names. */
  select(name) {
    if (name === this.#selected) return;
    this.#selected = name;
    for (const box of this.#states) box.classList.toggle("selected", this.nameOf(box) === name);
  }

  /** Light up one run's states. */
  showRun(run) {
    const counts = tally(run ? this.#placeOf(run).boxes : []);
    this.#light(new Set(counts.keys()));
    this.#count(new Map([...counts].filter(([box, count]) => count > 1 || box.closest(".spawned"))));
  }

  /** Show a census's counts. */
  showCounts(counts) {
    this.#light(new Set());
    this.#count(counts);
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
      found.boxes.push(machine.box);
      visit(machine, live.value, live.children, found);
    }
  }
  for (const [key, below] of Object.entries(statesOf(value))) {
    const state = states.get(key);
    found.isElsewhere ||= !state && states.size > 0; // a folded Machine has none
    if (!state) continue;
    found.boxes.push(state.box);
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
