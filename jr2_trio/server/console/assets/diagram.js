// The diagram in the middle of the page. The server lays it out; here it is folded, selected from and lit.

import { refusalOf, route, tryGet } from "./api.js";
import { byId, el, fill } from "./dom.js";
import { Lights } from "./lights.js";
import { paced } from "./pace.js";
import { Viewport } from "./viewport.js";

export class Diagram {
  #canvas = byId("canvas");
  #viewport = new Viewport(this.#canvas);
  #onChange;
  #source = {};
  #folded = new Set();
  /** What is on the canvas: `{text, picture, lights}`, or null. */
  #drawn = null;
  #selected = null;

  /** `onChange` is called when there is a new picture to light, or another state is selected. */
  constructor({ onChange }) {
    this.#onChange = onChange;
    byId("zoom-in").onclick = this.#viewport.zoomIn;
    byId("zoom-out").onclick = this.#viewport.zoomOut;
    byId("zoom-fit").onclick = () => this.#viewport.fit();
    this.#canvas.onclick = ({ target }) => this.#press(target);
    this.#canvas.addEventListener("keydown", (key) => {
      if (key.key === "Escape") this.select(null);
      if (key.key === "Enter" || key.key === " ") this.#press(key.target);
    });
  }

  /** Draw a Workflow's Machine, or the one that its `run` has. `charts` changes when that run binds a Chart. */
  show(source) {
    if (JSON.stringify(source) === JSON.stringify(this.#source)) return;
    if (source.workflow !== this.#source.workflow) {
      this.#folded.clear();
      fill(byId("notices"));
      this.say("Drawing…");
    }
    this.#source = source;
    this.reload();
  }

  say(text) {
    this.#drawn = this.#selected = null;
    fill(this.#canvas, el("p.empty", text));
  }

  reload = paced(async () => {
    const source = this.#source;
    const { workflow, run } = source;
    if (!workflow) return;
    const query = route`?folded=${[...this.#folded].join(",")}` + (run ? route`&run=${run}` : "");
    const [answer, doc] = await Promise.all([
      fetchPicture(route`/console/diagram/${workflow}` + query),
      tryGet(run ? route`/workflows/${workflow}/runs/${run}/machine` : route`/workflows/${workflow}/machine`),
    ]);
    if (source !== this.#source) return;
    if (doc) fill(byId("notices"), noticesOf(doc).map((notice) => el("li", notice)));
    if (answer.status === 200) return this.#draw(answer);
    const refusal = refusalOf(answer.status, answer.responseText);
    if (refusal.status) this.say(refusal.message);
  }, 0);

  #draw({ responseText: text, responseXML }) {
    if (text === this.#drawn?.text) return;
    const picture = document.adoptNode(responseXML.documentElement);
    const focused = document.activeElement?.dataset.fold;
    for (const handle of picture.querySelectorAll(".fold")) {
      const name = handle.parentNode.querySelector(".title").textContent;
      Object.assign(handle, { role: "button", tabIndex: 0, ariaLabel: `Fold ${name}` });
      handle.ariaPressed = this.#folded.has(handle.dataset.fold);
    }
    this.#drawn = { text, picture, lights: new Lights(picture) };
    this.#viewport.show(picture);
    if (focused) picture.querySelector(`[data-fold="${focused}"]`)?.focus();
    this.select(null);
  }

  #press(target) {
    const id = target.closest(".fold")?.dataset.fold;
    if (id) {
      if (!this.#folded.delete(id)) this.#folded.add(id);
      return this.reload();
    }
    const box = target.closest("[data-key], [data-src]");
    this.select(box === this.#selected ? null : box);
  }

  select(box) {
    this.#selected?.classList.remove("selected");
    this.#selected = box;
    box?.classList.add("selected");
    this.#onChange();
  }

  get selectedName() {
    return this.#selected?.querySelector(".title").firstChild.data;
  }

  /** Whether a run is in the selected state. With none selected, every run is. */
  selects(run) {
    return !this.#selected || this.#drawn.lights.boxesOf(run).includes(this.#selected);
  }

  lightRun(run) {
    this.#canvas.dataset.run = run?.status ?? "";
    this.#drawn?.lights.showRun(run);
  }

  lightCounts(runs) {
    this.#canvas.dataset.run = "";
    this.#drawn?.lights.showCounts(runs);
  }
}

/** XMLHttpRequest parses the SVG itself. The page's policy lets no script parse a string as markup. */
function fetchPicture(path) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.onloadend = () => resolve(request);
    request.open("GET", path);
    request.send();
  });
}

function noticesOf(doc) {
  const warningsIn = ({ states, children }) => [
    ...children.flatMap(({ machine }) => (machine ? [...machine.warnings, ...warningsIn(machine.root)] : [])),
    ...states.flatMap(warningsIn),
  ];
  return [
    ...new Set([...doc.warnings, ...warningsIn(doc.root)]),
    ...(doc.opaqueStates ?? []).map((state) => `${state} may start child Machines that are not drawn.`),
    ...(doc.chartsNotDrawn ?? []).map(({ path, reason }) => `The Chart at ${path} is not drawn: ${reason}`),
  ];
}
