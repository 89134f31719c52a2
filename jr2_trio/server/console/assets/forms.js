// Forms, which are the only way in which the page changes anything.
//
// A press is deliberate. The second click of a double click is none, and a button takes none for a moment after it has
// appeared, moved, come alive or been pressed, since that press was aimed at whatever was there before.

import { Refusal } from "./api.js";
import { h, remembered } from "./dom.js";
import { draftOf, keepDraft } from "./drafts.js";
import { fieldsView, fieldView } from "./fields.js";
import { fieldAt, jsonOf, shapeOf } from "./schema.js";
import { changed, drawNow, state } from "./state.js";

const SETTLING_MS = 500;
const ANY_OBJECT = { description: 'A JSON object, such as {"name": 1}.', default: {} };

const hasSecret = remembered((schema) => JSON.stringify(schema).includes('"format":"password"'));

/**
 * `key` names the form, and `draftKey` its draft if that is to outlast it. Each of `buttons` is
 * `{label, send(jsonText), look, blocked}`, where `blocked` says why it cannot be pressed. A `closed` form only shows
 * what was typed or sent. `amend(draft)` gives the draft to send, and `sent` is shown once that has been taken.
 */
export function formView({
  key,
  draftKey = key,
  schema,
  buttons,
  hint,
  closed = false,
  amend = (draft) => draft,
  sent,
}) {
  schema ??= ANY_OBJECT;
  const shape = shapeOf(schema, schema);
  const sending = state.sendings.get(key) ?? {};
  const draft = (closed && sending.sent) || draftOf(draftKey);
  const set = (next) => keepDraft(draftKey, next, { isSecret: hasSecret(schema) });
  const problems = (sending.problems ?? []).map(({ path, problem }) => [
    JSON.stringify(fieldAt(shape, draft, path)),
    problem,
  ]);
  const problemsAt = (path) => [
    ...new Set(problems.filter(([at]) => at === JSON.stringify(path)).map(([, problem]) => problem)),
  ];
  const form = { id: encodeURIComponent(key), isLocked: closed || Boolean(sending.isBusy), problemsAt };
  const isLive = (button) => !form.isLocked && !button.blocked;
  const isSettled = !(state.settling.get(key) > performance.now());

  async function submit(element, button) {
    if (!isLive(button) || !element.reportValidity()) return; // a date that is half typed has no value
    const [given, problems] = [amend(draftOf(draftKey)), []];
    const body = jsonOf(shape, given, { problems, isRequired: shape.kind === "object" }) ?? "{}";
    if (!problems.length && body[0] !== "{") problems.push({ path: [], problem: "This must be a JSON object." });
    state.sendings.set(key, { isBusy: true });
    try {
      if (problems.length) throw new Refusal(400, { error: "Nothing was sent.", fields: problems });
      await button.send(body);
      set(undefined);
      state.sendings.set(key, { sent: given ?? {} });
    } catch (error) {
      state.sendings.set(key, refused(error));
    }
    settle(key);
    drawNow();
    element.querySelector("[aria-invalid]")?.focus();
  }

  const buttonView = (button) => {
    const onclick = ({ detail, target }) => detail < 2 && isSettled && submit(target.form, button);
    const props = {
      type: "button",
      "data-form": key,
      "data-live": isLive(button),
      "aria-disabled": !isLive(button) || !isSettled,
      onclick,
    };
    return h(`button.send.${button.look ?? "primary"}`, props, button.label);
  };
  const onkeydown = (press) => {
    if (press.key === "Enter" && (press.ctrlKey || press.metaKey) && !press.repeat)
      submit(press.currentTarget, buttons[0]);
  };
  const isPlain = shape.kind !== "object";
  const refusal = !(closed && sending.isLost) && sending.refusal;
  const unplaced = isPlain ? [] : problemsAt([]);
  return h(
    "form",
    { key, onkeydown, onsubmit: (event) => event.preventDefault() },
    isPlain
      ? fieldView(form, { label: "input", shape, path: [], draft, set })
      : fieldsView(form, shape, draft, [], set),
    h("div.buttons", buttons.map(buttonView), h("small", (!closed && buttons[0].blocked) || hint)),
    h("p.problem", { role: "alert" }, [refusal, ...unplaced].filter(Boolean).join("\n")),
    h("p.sent", { role: "status" }, sending.sent && !closed && sent),
  );
}

function refused(error) {
  if (!(error instanceof Refusal)) throw error;
  const { fields, report = [] } = error.details;
  if (fields?.length) return { problems: fields, refusal: "Nothing was done. Mend what is marked." };
  if (error.status === 0)
    return { refusal: `${error.message} Send it again: it will not be done twice.`, isLost: true };
  return { refusal: [error.message, ...[report].flat().map((line) => line.message ?? line)].join("\n") };
}

function settle(key) {
  state.settling.set(key, performance.now() + SETTLING_MS);
  setTimeout(() => {
    if (!(state.settling.get(key) > performance.now())) state.settling.delete(key);
    changed();
  }, SETTLING_MS + 1);
}

/** Call `draw`, and again if that has moved a button, so that it is shown as settling. */
export function guardingButtons(draw) {
  const looks = () => {
    const look = (button) => {
      const { x, y } = button.getBoundingClientRect();
      return `${Math.round(x)} ${Math.round(y)} ${"live" in button.dataset}`;
    };
    return new Map([...document.querySelectorAll("button.send")].map((button) => [button, look(button)]));
  };
  const before = looks();
  draw();
  const moved = [...looks()].filter(([button, look]) => before.get(button) !== look);
  for (const [button] of moved) settle(button.dataset.form);
  if (moved.length) draw();
}

/** JSON text with more fields put before its own. */
export const withFields = (fields, body) =>
  `${JSON.stringify(fields).slice(0, -1)}${body === "{}" ? "" : ","}${body.slice(1)}`;
