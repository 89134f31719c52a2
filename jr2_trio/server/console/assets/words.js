// Runs, times and amounts in words.

export const shortId = (id) => id.slice(0, 8);

export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const counted = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

export function lasted(from, to) {
  const seconds = Math.max(0, (new Date(to) - new Date(from)) / 1000);
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.round(seconds / size)} ${unit}`;
}

export function spent({ cost, unpriced, requests, input, output, cacheRead, cacheWrite }) {
  const tokens = counted(input + output + cacheRead + cacheWrite, "token");
  const known = `$${cost.toFixed(cost < 1 ? 4 : 2)}`;
  const price = !unpriced ? known : cost ? `${known} and ${unpriced} of unknown cost` : "cost unknown";
  return `${price} · ${tokens} · ${counted(requests, "request")}`;
}

/** A state's `value` as an object, whichever of its two forms it has. */
export const statesOf = (value) => (typeof value === "string" ? { [value]: {} } : (value ?? {}));

function leaves(value) {
  return Object.entries(statesOf(value)).flatMap(([key, below]) => {
    const inner = leaves(below);
    return inner.length ? inner : [key];
  });
}

/** Where a run is, such as `running › review`. */
export function placeOf({ value, children }) {
  const own = leaves(value).join(", ");
  if (children.length > 1) return `${own} › ${children.length} Machines`;
  return children.length ? `${own} › ${placeOf(children[0])}` : own;
}
