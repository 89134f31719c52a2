// From a JSON Schema to the shape of a form, and from what was typed in it to JSON text.
//
// A draft is `{text}` for a single value, `{fields}` for an object, `{items}` for a list, `{items}` of `{name, …}`
// for a mapping, and `{choice, as}` for a union. Any may be marked `isNull` or `isEmpty`, and a decimal `isFloat`.
// The text is built here, and never from a double, so that a number keeps every digit.

const NUMBER = /^(-?)0*(\d+(\.\d+)?([eE][+-]?\d+)?)$/;
const FORMATS = { date: "date", "date-time": "datetime", time: "time", password: "password" };

/** One level of a schema: its `kind`, whether it `isNullable`, and what that kind needs. `root` has the `$defs`. */
export function shapeOf(schema, root) {
  schema = dereferenced(schema, root);
  const listed =
    schema.anyOf ?? schema.oneOf ?? (Array.isArray(schema.type) && schema.type.map((type) => ({ ...schema, type })));
  const about = { description: schema.description, default: schema.default };
  if (!listed) return { ...schema, ...kindOf(schema), root };
  const options = listed.filter((each) => each.type !== "null");
  const isNullable = options.length < listed.length;
  if (options.length === 1) {
    const only = shapeOf(options[0], root);
    return { ...only, default: about.default, description: about.description ?? only.description, isNullable };
  }
  // pydantic describes a Decimal just as it does `float | str`. Only a string keeps `19.90` as it is, so it is first.
  const text = options.some(({ type }) => type === "number") && options.find(({ type }) => type === "string");
  if (text && options.length === 2) return { ...about, kind: "decimal", isNullable };
  return { ...about, kind: "union", options: [...new Set([text || options[0], ...options])], isNullable, root };
}

function dereferenced(schema, root) {
  if (typeof schema !== "object" || !schema) return {};
  const { $ref, ...own } = schema;
  return $ref ? { ...($ref === "#" ? root : root.$defs?.[$ref.replace("#/$defs/", "")]), ...own } : schema;
}

function kindOf(schema) {
  const { type, format, properties, additionalProperties: values } = schema;
  const choices = schema.enum ?? ("const" in schema ? [schema.const] : type === "boolean" && [true, false]);
  if (choices) return { kind: "choice", choices };
  if (type === "string") return { kind: Object.hasOwn(FORMATS, format) ? FORMATS[format] : "text" };
  if (type === "integer" || type === "number") return { kind: type };
  if (type === "array") return { kind: schema.prefixItems ? "tuple" : "list" };
  if (properties) return { kind: "object" };
  return { kind: type === "object" && values && Object.keys(values).length ? "mapping" : "json" };
}

/** An object's or a tuple's fields, as `{name, shape, isRequired}`. */
export function fieldsOf({ kind, properties, required = [], prefixItems, root }) {
  if (kind === "tuple")
    return prefixItems.map((each, name) => ({ name, shape: shapeOf(each, root), isRequired: true }));
  return Object.entries(properties).map(([name, each]) => ({
    name,
    shape: shapeOf(each, root),
    isRequired: required.includes(name),
  }));
}

export const itemOf = ({ kind, items, additionalProperties, root }) =>
  shapeOf(kind === "list" ? items : additionalProperties, root);

export const optionOf = ({ options, root }, index = 0) => shapeOf(options[index], root);

export const fieldDraft = (draft, name) => (Object.hasOwn(draft?.fields ?? {}, name) ? draft.fields[name] : undefined);

/** The JSON text of a draft, or undefined if it is left out. What cannot be read is added to `problems`. */
export function jsonOf(shape, draft = {}, { path = [], isRequired = true, problems }) {
  const refuse = (problem, at = path) => void problems.push({ path: at, problem });
  const inner = (part, each, its, isRequired = true) =>
    jsonOf(each, its, { path: [...path, part], isRequired, problems });
  // A row that was added and left blank is an empty text.
  const item = (part, each, its) =>
    inner(part, each, each.kind === "text" && !its?.text ? { ...its, isEmpty: true } : its);
  const pair = (name, json) => `${JSON.stringify(name)}:${json}`;
  const { kind } = shape;
  const { text = "", items = [] } = draft;
  if (draft.isNull) return "null";
  if (draft.isEmpty) return { list: "[]", mapping: "{}" }[kind] ?? '""';

  if (kind === "union") {
    const chosen = optionOf(shape, draft.choice);
    return jsonOf(chosen, draft.as, { path, isRequired: isRequired || draft.choice !== undefined, problems });
  }
  if (kind === "object" || kind === "tuple") {
    if (!isRequired && !draft.fields) return undefined;
    const given = fieldsOf(shape).map(({ name, shape, isRequired }) => [
      name,
      inner(name, shape, fieldDraft(draft, name), isRequired),
    ]);
    if (kind === "tuple") return `[${given.map(([, json]) => json)}]`;
    return `{${given.filter(([, json]) => json !== undefined).map(([name, json]) => pair(name, json))}}`;
  }
  if (kind === "list" || kind === "mapping") {
    if (!isRequired && !items.length) return undefined;
    if (kind === "list") return `[${items.map((each, index) => item(index, itemOf(shape), each))}]`;
    const names = items.map(({ name = "" }) => name);
    if (new Set(names).size < names.length) refuse("Two entries have the same name.");
    return `{${items.map((each, index) => pair(names[index], item(names[index], itemOf(shape), each)))}}`;
  }
  if (kind === "choice" && !text && "const" in shape) return JSON.stringify(shape.const); // it may be a union's tag
  if (!text) return isRequired ? refuse("This is needed.") : undefined;

  if (kind === "integer" || kind === "number" || (kind === "decimal" && draft.isFloat)) {
    const [, sign, digits] = text.trim().match(NUMBER) ?? [];
    if (kind === "integer" && !/^\d+$/.test(digits)) return refuse("Type a whole number, such as 12.");
    return digits ? sign + digits : refuse("Type a number, such as 0.5.");
  }
  if (kind === "datetime") return JSON.stringify(text + (draft.zone ?? localOffset(text)));
  if (kind !== "json" && kind !== "choice") return JSON.stringify(text);
  try {
    JSON.parse(text);
    return text.trim();
  } catch (error) {
    return refuse(`This is not JSON: ${error.message}`);
  }
}

/** The browser's offset from UTC at that local time, such as `+01:00`. */
function localOffset(time) {
  const minutes = -new Date(time).getTimezoneOffset();
  const [hh, mm] = [Math.abs(minutes) / 60, Math.abs(minutes) % 60].map((part) =>
    String(Math.floor(part)).padStart(2, "0"),
  );
  return `${minutes < 0 ? "-" : "+"}${hh}:${mm}`;
}

/** The path of the field that a problem belongs beside. A validator's path also names the union members tried. */
export function fieldAt(shape, draft, path) {
  if (shape.kind === "union") return fieldAt(optionOf(shape, draft?.choice), draft?.as, path);
  for (const [index, part] of path.entries()) {
    let found;
    if (shape.kind === "object" || shape.kind === "tuple") {
      const field = fieldsOf(shape).find(({ name }) => name === part);
      found = field && [field.shape, fieldDraft(draft, part)];
    } else if (shape.kind === "list" || shape.kind === "mapping") {
      const item = draft?.items?.find(({ name = "" }, at) => (shape.kind === "list" ? at : name) === part);
      found = item && [itemOf(shape), item];
    }
    if (found) return [part, ...fieldAt(...found, path.slice(index + 1))];
  }
  return [];
}
