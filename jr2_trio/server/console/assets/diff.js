// What has changed in the Workspace that a Gate is in.

import { get, route } from "./api.js";
import { el, fill } from "./dom.js";

const BODY = "body"; // a Workspace's id for the Machine that runs in it
const LINES_AT_ONCE = 1500;

/** A folding section, which reads the diff each time that it is opened. Null if the Gate can be in no Workspace. */
export function changesAt({ runId, path }, { open }) {
  // Other Machines may call a child by that id too, so each is tried, innermost first.
  const candidates = path.slice(0, -1).flatMap((id, depth) => (id === BODY ? [path.slice(0, depth).join("/")] : []));
  if (!candidates.length) return null;
  const content = el("div", el("p.hint", "Reading the Worktree…"));
  const node = el("details.changes", { open }, el("summary", "Changes"), content);

  async function read() {
    for (const workspace of candidates.toReversed()) {
      try {
        return await diffsOf(route`/runs/${runId}/diff?workspace=${workspace}`);
      } catch (refusal) {
        if (refusal.status !== 404) return el("p.problem", `The changes could not be read: ${refusal.message}`);
      }
    }
    return el("p.hint", "This Gate is in no Workspace.");
  }

  const load = async () => node.open && fill(content, await read());
  node.ontoggle = load;
  return { node };
}

async function diffsOf(link) {
  try {
    return worktreeView(await get(link));
  } catch (refusal) {
    const slots = refusal.details?.slots;
    if (!slots) throw refusal;
    const diffs = await Promise.all(slots.map((slot) => get(link + route`&slot=${slot}`)));
    return diffs.flatMap((diff, index) => [el("h4", slots[index]), ...worktreeView(diff)]);
  }
}

function worktreeView({ commits, patch, uncommitted, truncated, problem }) {
  return [
    problem && el("p.problem", `This may lack some work, since ${problem}`),
    truncated && el("p.problem", "Some files are cut short. Read each with `jr2 diff --path`."),
    ...commits.map(({ id, message }) => el("p.hint", `${id.slice(0, 12)} ${message}`)),
    ...(patch ? filesOf(patch) : [el("p.hint", "Nothing has been committed.")]),
    uncommitted && el("h4", "Left behind by a push"),
    ...filesOf(uncommitted),
  ];
}

function filesOf(patch) {
  let room = LINES_AT_ONCE;
  // Split on "\n" alone: the `m` flag would also take a "\r" in a file's content for the start of a line.
  return patch.split(/\n(?=diff --git )/).filter(Boolean).map((text) => {
    const lines = text.replace(/\n$/, "").split("\n");
    room -= lines.length;
    return fileView(lines, room >= 0);
  });
}

function fileView([heading, ...lines], open) {
  const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
  const preamble = firstHunk < 0 ? lines : lines.slice(0, firstHunk);
  const hunks = lines.slice(preamble.length);
  const notes = preamble.filter((line) => !/^(index|---|\+\+\+) /.test(line));
  const count = (sign) => hunks.filter((line) => line[0] === sign).length;
  const name = heading.match(/^diff --git a\/(.*) b\/\1$/)?.[1] ?? heading.replace("diff --git ", "");
  const sizes = el("span", el("ins", `+${count("+")}`), el("del", `−${count("-")}`));
  const body = el("pre");
  const node = el("details.file", { open }, el("summary", el("span.name", name), sizes), body);
  const draw = () => {
    if (!node.open || body.firstChild) return;
    for (const line of notes) body.append(el("div.hunk", line));
    for (const line of hunks) body.append(el({ "+": "ins", "-": "del", "@": "div.hunk" }[line[0]] ?? "div", line));
  };
  node.ontoggle = draw;
  draw();
  return node;
}
