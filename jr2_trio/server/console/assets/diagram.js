// The diagram in the middle of the page. The server lays it out; here it is folded, searched from and lit.

import { get, query, refusalOf, route } from "./api.js";
import { h } from "./dom.js";
import { Lights } from "./lights.js";
import { liveRuns } from "./live.js";
import { loading } from "./reading.js";
import { source, state } from "./state.js";
import { Viewport } from "./viewport.js";
import { counted } from "./words.js";
import { hasOlderCode, tally } from "./workflows.js";

/** A Workflow's Machine with its runs counted or, given a `run`, the Machine that it has with its states lit. */
export function diagramView(workflow, run) {
  const own = source(`canvas ${workflow}`, (signal) => ({ folded: new Set(), signal }));
  const asked = { run: run?.runId, folded: [...own.folded].join(",") };
  const version = JSON.stringify([asked, run?.chartHashes, run?.assembly, tally().assembly]);
  const { value, problem } = loading(`diagram ${workflow}`, (signal, last) => load(workflow, asked, signal, last), {
    version,
    pause: 0,
    every: 30_000,
  });
  const isCurrent = value && value.run === run?.runId;
  const census = isCurrent && !run ? value.lights.census(liveRuns(workflow).active) : null;
  const queued = tally().count("queued", workflow);
  const notices = [
    run && hasOlderCode(run) && "This run has older code than a new run would, and is drawn with its own Machine.",
    census?.elsewhere > 0 &&
      `${counted(census.elsewhere, "live run")} with older code cannot be counted, in states not drawn here.`,
    !run && queued > 0 && `Queued, and in no state yet: ${counted(queued, "run")}.`,
    ...(value?.notices ?? []),
  ].filter(Boolean);

  const after = (frame) => {
    own.viewport ??= new Viewport(frame, own.signal);
    const focused = document.activeElement?.dataset.fold;
    own.viewport.show(value?.picture);
    if (focused) frame.querySelector(`[data-fold="${CSS.escape(focused)}"]`)?.focus();
    if (census) value.lights.showCounts(census.counts);
    else value?.lights.showRun(isCurrent && run);
    value?.lights.select(state.search.text);
  };
  const press = (target) => {
    const id = target.closest(".fold")?.dataset.fold;
    if (id) return own.folded.delete(id) || own.folded.add(id);
    const name = value?.lights.nameOf(target.closest("[data-key], [data-src]"));
    if (name) state.search.text = state.search.text === name ? "" : name;
  };
  const canvas = h("div.canvas", {
    isForeign: true,
    tabindex: 0,
    role: "group",
    "aria-label": "Diagram. Arrow keys pan, plus and minus zoom, 0 fits.",
    "data-run": run?.status,
    after,
    onclick: ({ target }) => press(target),
    onkeydown: ({ key, target }) =>
      key === "Escape" ? (state.search.text = "") : ["Enter", " "].includes(key) && press(target),
  });
  const zoom = (label, text, act) => h("button", { "aria-label": label, onclick: () => own.viewport[act]() }, text);
  return [
    h("div.stage", { key: workflow }, canvas, !value && h("p.empty", problem?.message ?? "Drawing…")),
    notices.length > 0 &&
      h(
        "ul.notices",
        { tabindex: 0, "aria-label": "Notices" },
        notices.map((notice) => h("li", notice)),
      ),
    h(
      "div.bar.under",
      h(
        "ul.legend",
        { "aria-label": "Legend" },
        h("li.agent", "Agent"),
        h("li.gate", "Gate"),
        h("li.effect", "Effect"),
      ),
      h("div.zoom", zoom("Zoom out", "−", "zoomOut"), zoom(null, "Fit", "fit"), zoom("Zoom in", "+", "zoomIn")),
    ),
  ];
}

async function load(workflow, { run, folded }, signal, last) {
  const [{ responseText: text, responseXML }, doc] = await Promise.all([
    fetchPicture(route`/console/diagram/${workflow}` + query({ run, folded })),
    get(run ? route`/workflows/${workflow}/runs/${run}/machine` : route`/workflows/${workflow}/machine`, { signal }),
  ]);
  const about = { run, notices: noticesOf(doc) };
  if (text === last?.text) return { ...last, ...about };
  const picture = document.adoptNode(responseXML.documentElement);
  for (const handle of picture.querySelectorAll(".fold")) {
    const name = handle.parentNode.querySelector(".title").textContent;
    Object.assign(handle, { role: "button", tabIndex: 0, ariaLabel: `Fold ${name}` });
    handle.ariaPressed = folded.split(",").includes(handle.dataset.fold);
  }
  return { text, picture, lights: new Lights(picture), ...about };
}

/** XMLHttpRequest parses the SVG itself. The page's policy lets no script parse a string as markup. */
function fetchPicture(path) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.onloadend = () =>
      request.responseXML ? resolve(request) : reject(refusalOf(request.status, request.responseText));
    request.open("GET", path);
    if (state.session.token) request.setRequestHeader("authorization", `Bearer ${state.session.token}`);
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
