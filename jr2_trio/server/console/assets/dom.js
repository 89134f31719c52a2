// Making and updating elements. A string only ever becomes a text node.

// Control characters, and the marks that reorder text: with them, a diff could read as what it is not.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const visible = (text) =>
  String(text).replace(UNSEEN, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);

const asNodes = (children) =>
  children
    .flat()
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : visible(child)));

export const byId = (id) => document.getElementById(id);

/** `el("a.row.small", {href}, ...children)`. The properties are optional, and a false child is left out. */
export function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (rest[0]?.constructor === Object) Object.assign(element, rest.shift());
  element.append(...asNodes(rest));
  return element;
}

/** Replace the children, unless they would look the same: a selection or the focus in them then survives. */
export function fill(parent, ...children) {
  const next = el("div", ...children).childNodes;
  const shown = parent.childNodes;
  const same = next.length === shown.length && [...next].every((node, index) => node.isEqualNode(shown[index]));
  if (!same) parent.replaceChildren(...next);
}

export function showStatus(element, status, text = status) {
  element.dataset.status = status;
  fill(element, text);
  return element;
}

/**
 * A list whose items keep their elements, and so their typed text and focus, for as long as their keys last.
 * `make(item)` gives `{node, update(item)}`. Returns the function that shows a new array of items.
 */
export function keyedList(parent, keyOf, make) {
  let views = new Map();
  return (items) => {
    const next = new Map(items.map((item) => [keyOf(item), views.get(keyOf(item)) ?? make(item)]));
    for (const [key, view] of views) if (!next.has(key)) view.node.remove();
    let cursor = parent.firstChild;
    for (const item of items) {
      const view = next.get(keyOf(item));
      view.update?.(item);
      if (view.node === cursor) cursor = cursor.nextSibling;
      else parent.insertBefore(view.node, cursor);
    }
    views = next;
  };
}

/** Make a change, and keep a scrolling element at its end if that is where the reader had it. */
export function followingEnd(scroller, change) {
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
  change();
  if (wasAtEnd) scroller.scrollTop = scroller.scrollHeight;
}
