// The fields of a form. Each is drawn from its shape and its draft, and gives `set` a new draft.

import { h } from "./dom.js";
import { fieldDraft, fieldsOf, itemOf, optionOf } from "./schema.js";
import { selectView } from "./widgets.js";

const INPUT_TYPES = { date: "date", datetime: "datetime-local", time: "time", password: "password" };
const ZONES = [
  [undefined, "my time zone"],
  ["Z", "UTC"],
  ["", "no time zone"],
];
const KIND_NAMES = { integer: "whole number", json: "JSON", datetime: "date and time", choice: "one of a list" };
const GROUPS = ["object", "tuple", "list", "mapping", "union"];
const AS_TEXT = "It is sent as text, which keeps every digit of a decimal.";
const AS_NUMBER = "As a number, it may be rounded.";

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** `form` has the form's `id`, `isLocked`, and `problemsAt(path)`. */
export function fieldsView(form, shape, draft, path, set) {
  return fieldsOf(shape).map(({ name, shape, isRequired }) => {
    const setField = (next) => set({ ...draft, fields: { ...draft?.fields, [name]: next } });
    const label = typeof name === "number" ? `${path.at(-1)} ${name + 1}` : name;
    return fieldView(form, {
      label,
      shape,
      isRequired,
      path: [...path, name],
      draft: fieldDraft(draft, name),
      set: setField,
    });
  });
}

export function fieldView(form, field) {
  const { label, shape, isRequired, path, draft = {}, set, remove } = field;
  const id = `${form.id}-${encodeURIComponent(JSON.stringify(path))}${field.suffix ?? ""}`;
  const problems = field.suffix ? [] : form.problemsAt(path);
  const isGroup = GROUPS.includes(shape.kind);
  const mark = (name, text) => {
    const onchange = ({ target }) => set({ ...draft, isNull: false, isEmpty: false, [name]: target.checked });
    const props = { type: "checkbox", checked: Boolean(draft[name]), disabled: form.isLocked, onchange };
    return h("label.mark", h("input", { ...props, "aria-label": `${label} is ${text}` }), text);
  };
  // A blank field is left out, so being empty has to be said wherever that would mean something else.
  const hasDefault = Object.keys(shape.default ?? "").length > 0;
  const isBlankRefused =
    shape.kind === "text" && problems.length > 0 && !draft.text && !shape.minLength && !shape.pattern;
  const mayBeEmpty =
    ["text", "list", "mapping"].includes(shape.kind) && (hasDefault || isBlankRefused || draft.isEmpty);
  const isMarked = draft.isNull || draft.isEmpty;
  const described = { "aria-describedby": `${id}-about`, "aria-invalid": problems.length > 0 || null };
  const control = { id, ...described, "aria-required": isRequired || null, disabled: isMarked };
  return h(
    isGroup ? "div.field.group" : "div.field",
    isGroup ? { role: "group", "aria-label": label } : {},
    h(
      "div.caption",
      h(`${isGroup ? "span" : "label"}.name`, { for: !isGroup && id, "data-required": isRequired && !remove }, label),
      mayBeEmpty && mark("isEmpty", "empty"),
      shape.kind === "decimal" && mark("isFloat", "sent as a number"),
      shape.isNullable && mark("isNull", "null"),
      remove && action(form, "Remove", `Remove ${label}`, remove),
    ),
    isGroup
      ? !isMarked && groupView(form, { ...field, draft })
      : controlView(form, shape, isMarked ? {} : draft, set, control),
    h(
      "div.about",
      { id: `${id}-about` },
      problems.map((text) => h("p.problem", text)),
      shape.description && h("small", shape.description),
      shape.kind === "decimal" && draft.text && h("small", draft.isFloat ? AS_NUMBER : AS_TEXT),
    ),
  );
}

const action = (form, text, label, onclick) =>
  h("button.small", { type: "button", "aria-label": label, disabled: form.isLocked, onclick }, text);

function controlView(form, shape, draft, set, props) {
  const { kind } = shape;
  const placeholder = props.disabled ? "" : asText(shape.default ?? "");
  const setText = (text) => set({ ...draft, text });
  if (kind === "choice") {
    const unset = "const" in shape ? asText(shape.const) : placeholder && `(${placeholder})`;
    const choices = "const" in shape ? [] : shape.choices.map((choice) => [JSON.stringify(choice), asText(choice)]);
    return selectView(
      { ...props, disabled: props.disabled || form.isLocked },
      [["", unset], ...choices],
      draft.text ?? "",
      setText,
    );
  }
  const typed = {
    ...props,
    placeholder,
    readonly: form.isLocked,
    value: draft.text ?? "",
    oninput: ({ target }) => setText(target.value),
  };
  if (kind === "text") return h("textarea", { ...typed, rows: 1, dir: "auto" });
  if (kind === "json")
    return h("textarea.code", { ...typed, rows: 2, spellcheck: "false", placeholder: placeholder || "JSON" });
  const input = h("input", { ...typed, type: INPUT_TYPES[kind] ?? "text", autocomplete: "off" });
  if (kind !== "datetime") return input;
  const zone = selectView({ "aria-label": "Time zone", disabled: form.isLocked }, ZONES, draft.zone, (zone) =>
    set({ ...draft, zone }),
  );
  return h("div.pair", input, zone);
}

function groupView(form, { label, shape, isRequired, path, draft, set }) {
  if (shape.kind === "union") {
    const shapes = shape.options.map((_, index) => optionOf(shape, index));
    const names = shapes.map(({ title, kind }, index) => [index, title ?? KIND_NAMES[kind] ?? kind]);
    const chosen = draft.choice ?? 0;
    const choose = (choice) =>
      set({
        ...draft,
        choice,
        as: draft.as?.text && shapes[choice].kind !== "choice" ? { text: draft.as.text } : undefined,
      });
    const setAs = (as) => set({ ...draft, as });
    return [
      selectView({ "aria-label": `Kind of ${label}`, disabled: form.isLocked }, names, chosen, choose),
      fieldView(form, {
        label: `${label}, as ${names[chosen][1]}`,
        shape: shapes[chosen],
        isRequired: isRequired || chosen > 0,
        path,
        suffix: "-as",
        draft: draft.as,
        set: setAs,
      }),
    ];
  }
  if (shape.kind === "object" || shape.kind === "tuple") {
    if (!isRequired && !draft.fields)
      return action(form, "Fill in", `Fill in ${label}`, () => set({ ...draft, fields: {} }));
    const leaveOut =
      !isRequired && action(form, "Leave out", `Leave out ${label}`, () => set({ ...draft, fields: undefined }));
    return [fieldsView(form, shape, draft, path, set), leaveOut];
  }
  const items = draft.items ?? [];
  const rows = items.map((item, index) => {
    const setItem = (next) => set({ ...draft, items: items.with(index, { ...next, name: item.name }) });
    const rename = ({ target }) => set({ ...draft, items: items.with(index, { ...item, name: target.value }) });
    const remove = () => set({ ...draft, items: items.toSpliced(index, 1) });
    const [name, isNamed] = [`${label} ${index + 1}`, shape.kind === "mapping"];
    const field = {
      label: name,
      shape: itemOf(shape),
      isRequired: true,
      path: [...path, isNamed ? (item.name ?? "") : index],
    };
    return [
      isNamed &&
        h("input", {
          "aria-label": `Name of ${name}`,
          placeholder: "name",
          readonly: form.isLocked,
          value: item.name ?? "",
          oninput: rename,
        }),
      fieldView(form, { ...field, draft: item, set: setItem, remove }),
    ];
  });
  const byDefault =
    !items.length && Object.keys(shape.default ?? "").length > 0 && h("small", `By default, ${asText(shape.default)}`);
  return [rows, byDefault, action(form, "Add", `Add to ${label}`, () => set({ ...draft, items: [...items, {}] }))];
}
