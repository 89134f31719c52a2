// The small parts that every screen uses.

import { h, once } from "./dom.js";
import { state } from "./state.js";
import { moment } from "./words.js";

/** `status` gives the colour, as for a run. */
export const statusView = (status, text = status) => h("span.status", { "data-status": status }, text);

export const timeView = (time) => h("time", { datetime: new Date(time).toISOString() }, moment(time));

export const problemView = (text) => text && h("p.problem", { role: "alert" }, text);

export const countView = (kind, number, title) =>
  number > 0 && h(`span.count.${kind}`, { title }, number.toLocaleString());

/** `view(value)` once a Reading has one. If the latest try failed, it says so. */
export function whenRead({ value, problem }, view) {
  const stale = problem && value !== undefined ? " What is shown may be out of date." : "";
  return [
    value === undefined ? !problem && h("p.empty", "Reading…") : view(value),
    problemView(problem && problem.message + stale),
  ];
}

/** A section that folds. `body()` is called only while it is open. */
export function folding(selector, key, summary, body, { open = false } = {}) {
  open = state.unfolded.get(key) ?? open;
  const onclick = (click) => {
    click.preventDefault();
    state.unfolded.set(key, !open);
  };
  return h(`details${selector}`, { key, open }, h("summary", { onclick }, summary), open && body());
}

/** A row of buttons, of which one is pressed. `choices` are pairs of a value and its label. */
export function switchView(label, choices, chosen, choose) {
  const button = ([value, text]) =>
    h("button", { "aria-pressed": value === chosen, onclick: () => choose(value) }, text);
  return h("div.switch", { role: "group", "aria-label": label }, choices.map(button));
}

export function selectView(props, choices, chosen, choose) {
  const index = String(choices.findIndex(([value]) => value === chosen));
  const onchange = ({ target }) => choose(choices[target.value][0]);
  return h(
    "select",
    { ...props, value: index, onchange },
    choices.map(([, text], at) => h("option", { value: String(at) }, text)),
  );
}

export function openDialog(view) {
  state.dialog = view;
}

export function dialog(title, ...content) {
  const close = h("button.quiet", { onclick: ({ target }) => target.closest("dialog").close() }, "Close");
  const props = { "aria-label": title, after: once((element) => element.showModal()), onclose: () => openDialog(null) };
  return h("dialog", props, h("div.bar", h("h2", title), close), content);
}
