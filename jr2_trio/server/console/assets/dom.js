// Describing elements, and making the document match a description. A string only ever becomes a text node.

// Control characters, and the marks that reorder text: with them, a diff could read as what it is not.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const visible = (text) =>
  String(text).replace(UNSEEN, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);

class View {
  constructor(selector, props, children) {
    Object.assign(this, { selector, props, children });
  }
}

/**
 * `h("a.row.small", {href}, ...children)`. The props are optional, and a false child is left out.
 *
 * A prop is an attribute, but for `on…` (a listener), `value`, `checked` and `style` (properties), `key` (which item
 * of a list this is) and `after(element)`, which is called once the whole page is drawn. With `isForeign`, the
 * element's children are left to `after`.
 *
 * A view that is the very object that was drawn last time costs nothing.
 */
export function h(selector, ...rest) {
  return new View(selector, rest[0]?.constructor === Object ? rest.shift() : {}, rest);
}

/** By element: the view that it shows, and its children by their keys. */
const drawn = new WeakMap();

/** Returns the function that makes `root`'s children match a view. `onEvent` is called after each listener. */
export function painter(root, onEvent) {
  let afterwards;

  function listener(event) {
    drawn.get(this).view.props[`on${event.type}`]?.(event);
    onEvent();
  }

  function update(element, view) {
    const before = drawn.get(element);
    if (before?.view === view) return;
    const [was, props] = [before?.view.props ?? {}, view.props];
    const nodes = props.isForeign ? null : updateChildren(element, view.children, before?.nodes ?? new Map());
    drawn.set(element, { view, nodes });
    for (const name in { ...was, ...props }) {
      const value = props[name];
      if (name === "key" || name === "isForeign") continue;
      if (name === "after") value && afterwards.push(() => value(element));
      else if (name === "value" || name === "checked") element[name] === value || (element[name] = value);
      else if (name.startsWith("on")) name in was || element.addEventListener(name.slice(2), listener);
      else if (name === "style") for (const [each, to] of Object.entries(value)) element.style.setProperty(each, to);
      else if (value !== was[name]) setAttribute(element, name, value);
    }
  }

  function updateChildren(parent, children, old) {
    const wanted = new Map();
    collect(children, "", wanted);
    for (const [key, node] of old) if (!wanted.has(key)) node.remove();
    const nodes = new Map();
    let cursor = parent.firstChild;
    for (const [key, child] of wanted) {
      const node = old.get(key) ?? create(child);
      if (child instanceof View) update(node, child);
      else if (node.source !== child) node.data = visible((node.source = child));
      if (node === cursor) cursor = cursor.nextSibling;
      else parent.insertBefore(node, cursor);
      nodes.set(key, node);
    }
    return nodes;
  }

  return (children) => {
    afterwards = [];
    update(root, h("body", children));
    for (const call of afterwards) call();
  };
}

/** A child with no key is known by its place, which a false sibling still takes up. */
function collect(children, prefix, into) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) collect(child, `${prefix}${index}.`, into);
    else if (child instanceof View) into.set(`${prefix}${child.props.key ?? index} ${child.selector}`, child);
    else if (child || child === 0) into.set(`${prefix}${index}`, child);
  });
}

function create(child) {
  if (!(child instanceof View)) return document.createTextNode("");
  const [tag, ...classes] = child.selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return element;
}

function setAttribute(element, name, value) {
  if (value === undefined || value === null || (value === false && !name.startsWith("aria-"))) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }
}

/** `make(object)`, made once for as long as that object lasts. */
export function remembered(make) {
  const made = new WeakMap();
  return (object) => {
    if (!made.has(object)) made.set(object, make(object));
    return made.get(object);
  };
}

/** As `after`: call `act(element)` only when the element is new. */
export const once = (act) => (element) => element.isSeen || ((element.isSeen = true) && act(element));

/** As `after`: stay at the end of what grows, unless the reader has scrolled up or is pointing at a control. */
export function followEnd(scroller) {
  const { scrollTop, scrollHeight, clientHeight, knownHeight = 0 } = scroller;
  const isPointing =
    knownHeight && matchMedia("(hover)").matches && scroller.querySelector(":is(a, button, summary):hover");
  const wasAtEnd = knownHeight - scrollTop - clientHeight < 24;
  if (scrollHeight !== knownHeight && wasAtEnd && !isPointing) scroller.scrollTop = scrollHeight;
  scroller.knownHeight = scrollHeight;
}
