// Runs, people, times and amounts in words.

const DAY = { month: "short", day: "numeric" };
const TIME = { ...DAY, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const [THIS_YEAR, ANY_YEAR] = [TIME, { ...TIME, year: "numeric" }].map((parts) => new Intl.DateTimeFormat([], parts));

export const shortId = (id) => id.slice(0, 8);

export function moment(time) {
  const date = new Date(time);
  return (date.getFullYear() === new Date().getFullYear() ? THIS_YEAR : ANY_YEAR).format(date);
}

export const utcDay = (day) => new Date(day).toLocaleDateString([], { ...DAY, timeZone: "UTC" });

export const counted = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

/** `caller` is an Identity, or an id such as `token/ci`. */
export const callerName = (caller) =>
  caller.shown ?? (caller.via ? `${caller.via}/${caller.name}` : caller).replace(/^token\//, "");

export function lasted(from, to) {
  const seconds = Math.max(0, (new Date(to) - new Date(from)) / 1000);
  const [unit, size] = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.round(seconds / size)} ${unit}`;
}

export const dollars = (cost) => `$${cost.toFixed(cost && cost < 1 ? 4 : 2)}`;

export function price({ cost, unpriced }) {
  if (!unpriced) return dollars(cost);
  return cost ? `${dollars(cost)} and ${counted(unpriced, "request")} of unknown cost` : "cost unknown";
}

export const tokensOf = ({ input, output, cacheRead, cacheWrite }) => input + output + cacheRead + cacheWrite;

export const spent = (usage) =>
  `${price(usage)} · ${counted(tokensOf(usage), "token")} · ${counted(usage.requests, "request")}`;

/** A state's `value` as an object, whichever of its two forms it has. */
export const statesOf = (value) => (typeof value === "string" ? { [value]: {} } : (value ?? {}));

/** The innermost active states of one Machine, such as `open.escalated`. */
export function leavesOf(value) {
  return Object.entries(statesOf(value)).flatMap(([key, below]) => {
    const inner = leavesOf(below);
    return inner.length ? inner.map((leaf) => `${key}.${leaf}`) : [key];
  });
}

/** Where a run is, such as `running › review`. */
export function placeOf({ value, children, queued }) {
  if (queued) return "waits for room under a limit on live runs";
  const own = leavesOf(value).join(", ");
  if (children.length > 1) return `${own} › ${children.length} Machines`;
  return children.length ? `${own} › ${placeOf(children[0])}` : own;
}

export const standingOf = (run) => (run.queued && run.status === "active" ? "queued" : run.status);
