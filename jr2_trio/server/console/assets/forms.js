// A form made from a JSON Schema. The server checks the values; this only gives each its type.

import { parseJson, Refusal } from "./api.js";
import { el, fill } from "./dom.js";

class Unreadable extends Error {}

/** `send(value)` gets the fields that are not empty. What it refuses is shown in the form, and the text stays. */
export function schemaForm(schema, label, send) {
  const fields = schema?.properties ? fieldsOf(schema) : objectBox();
  const button = el("button", label);
  const problem = el("p.problem", { role: "alert" });
  const form = el("form", fields.nodes, button, problem);
  let isSending = false;

  form.onkeydown = (key) => key.key === "Enter" && (key.ctrlKey || key.metaKey) ? form.requestSubmit() : undefined;
  form.onsubmit = async (submit) => {
    submit.preventDefault();
    if (isSending) return;
    button.ariaDisabled = isSending = true; // `disabled` would drop the focus
    fill(problem);
    try {
      await send(fields.read());
      form.reset();
    } catch (error) {
      if (!(error instanceof Refusal || error instanceof Unreadable)) throw error;
      const report = [error.details?.report ?? []].flat();
      fill(problem, [error.message, ...report.map((line) => line.message ?? line)].join("\n"));
    } finally {
      button.ariaDisabled = isSending = false;
    }
  };
  return form;
}

function objectBox() {
  const input = el("textarea.code", { placeholder: "{}", rows: 4, spellcheck: false });
  const read = () => {
    const value = readJson("The input", input.value.trim() || "{}");
    if (value?.constructor !== Object) throw new Unreadable('The input must be a JSON object, such as {"name": 1}.');
    return value;
  };
  return { nodes: [el("label", el("span", "Input, as a JSON object"), input)], read };
}

function fieldsOf(schema) {
  const fields = Object.entries(schema.properties).map(([name, property]) => {
    const shape = resolved(property, schema);
    const { input, parse } = control(name, shape);
    input.name = `field-${name}`; // a bare name could shadow a property of the form
    input.required = schema.required?.includes(name) ?? false;
    const node = el("label", el(input.required ? "span.required" : "span", name), input);
    if (shape.description) node.append(el("small", shape.description));
    return { name, node, input, parse };
  });
  const given = () => fields.filter(({ input }) => input.value !== "");
  return {
    nodes: fields.map(({ node }) => node),
    read: () => Object.fromEntries(given().map(({ name, input, parse }) => [name, parse(input.value)])),
  };
}

/** A property's schema, through one `$ref`, and without the `null` of an optional. */
function resolved(property, root) {
  const kinds = property.anyOf?.filter((each) => each.type !== "null");
  const shape = { ...(kinds?.length === 1 && kinds[0]), ...property };
  return { ...root.$defs?.[shape.$ref?.replace("#/$defs/", "")], ...shape };
}

function control(name, shape) {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const placeholder = text(shape.default ?? "");
  const choices = shape.enum ?? ("const" in shape ? [shape.const] : shape.type === "boolean" && [true, false]);
  if (choices) {
    const options = choices.map((choice, index) => el("option", { value: index }, text(choice)));
    const unset = el("option", { value: "" }, placeholder && `(${placeholder})`);
    return { input: el("select", unset, options), parse: (index) => choices[index] };
  }
  if (shape.type === "string") return { input: el("textarea", { placeholder, rows: 1 }), parse: String };
  if (shape.type === "integer" || shape.type === "number") {
    const input = el("input", { type: "number", step: shape.type === "integer" ? 1 : "any", placeholder });
    return { input, parse: (digits) => (/^-?[1-9]\d*$/.test(digits) ? parseJson(digits) : Number(digits)) };
  }
  const hint = placeholder || (shape.type === "array" ? "a JSON list" : "JSON");
  const input = el("textarea.code", { placeholder: hint, rows: 1, spellcheck: false });
  return { input, parse: (json) => readJson(name, json) };
}

function readJson(name, text) {
  try {
    return parseJson(text);
  } catch (error) {
    throw new Unreadable(`${name} is not JSON: ${error.message}`);
  }
}
