// The review of one opening of a Gate: what it shows, its checks, commits and diff, and the forms that answer it.
// With no Gate, it shows a run's work as it now is.

import { get, query, route } from "./api.js";
import { commentsOn } from "./comments.js";
import { filesView } from "./diff.js";
import { h } from "./dom.js";
import { answersView, eventForComments, openingKey, reviewLink, seenGates, standingAt, standingView } from "./gates.js";
import { linkTo, runLink, settlePlace } from "./place.js";
import { loading } from "./reading.js";
import { may } from "./session.js";
import { source, state } from "./state.js";
import { verdictOf } from "./timeline.js";
import { printedView, proseView, valueView } from "./values.js";
import { stepsOf, watchRun } from "./watch.js";
import { folding, problemView, statusView, switchView, timeView, whenRead } from "./widgets.js";
import { counted, standingOf } from "./words.js";

const MOVED = "The branch moved while this Gate was open, so what the Gate says may be of an earlier commit.";
const LONG_PROMPT = 1000;

const shortCommit = (id) => id.slice(0, 10);

export const reviewScreen = () =>
  state.place.run ? reviewView() : h("main.plain", h("p.empty", "This link names no run."));

export function reviewView() {
  const { run: runId, gate: name, opening, view } = state.place;
  const watched = watchRun(runId);
  const run = watched.value;
  if (!run) return h("main.plain", whenRead(watched));
  const present = run.gates.find((each) => each.gate === name);
  if (present && !opening) settlePlace({ opening: present.opening });
  const asked = { runId, gate: name, opening: opening ? Number(opening) : present?.opening };
  const gate = seenGates(run).get(openingKey(asked));
  const { isOpen, next } = standingAt(asked, run);
  const hasWork = !name || gate?.workspace !== undefined;
  const comments = hasWork && gate && !gate.refusal && eventForComments(gate) ? commentsOn(gate) : null;
  const work = hasWork ? workOf(run, gate, comments) : {};
  const round = gate && hasWork && !run.partial ? roundOf(run, gate) : [];

  const back =
    view === "attention"
      ? h("a.back.narrow", { href: linkTo({ view }) }, "← Gates")
      : h("a.back", { href: linkTo({ workflow: run.workflow, run: runId }) }, "← Run");
  const answer = h(
    "section.answer",
    { "aria-label": "Answer" },
    standingView(gate ?? asked, run),
    gate && answersView(gate, watched, { unread: work.unread, comments }),
    comments?.listView(),
    next && h("p.next", "This Gate has opened again. ", h("a", { href: reviewLink(next, view) }, "Read the new round")),
    !isOpen && !next && h("p.next", "The run is now ", statusView(standingOf(run))),
    problemView(watched.problem?.message),
  );
  return h(
    "main.review",
    { key: openingKey(asked), "data-work": hasWork },
    h("div.bar", back, h("h1", name ?? "Changes"), h("span.of", `${run.workflow} `, runLink(runId, run.workflow))),
    h(
      "div.columns",
      h(
        "div.reading",
        { tabindex: 0 },
        (gate?.previous?.moved || round.some(isMove)) && h("p.warning.moved", MOVED),
        gate && hasWork && !run.partial && promptView(run, gate),
        gate?.meta && valueView(gate.meta),
        checksView(run, round),
        work.view,
      ),
      name && answer,
    ),
  );
}

/** What was asked for: the `prompt` in the context of the Gate's Machine. It is read once, since that Machine may end. */
function promptView(run, gate) {
  const [key, machine] = [`prompt ${openingKey(gate)}`, gate.path.slice(0, -1).join("/")];
  const read = loading(key, (signal) => get(route`/console/runs/${run.runId}/context?machine=${machine}`, { signal }));
  const prompt = read.value?.context?.prompt;
  if (typeof prompt !== "string" || !prompt) return null;
  return folding(".prompt", key, "The prompt", () => proseView(prompt), { open: prompt.length <= LONG_PROMPT });
}

const isMove = ({ event }) => event === "jr2.reopen";

/** The steps of the Gate's Machine, and the moves of its branch, between an Agent's last word and this opening. */
function roundOf(run, { gate, path, openedAt }) {
  const [machine, opened] = [path.slice(0, -1).join("/"), new Date(openedAt)];
  const steps = (stepsOf(run).value ?? []).filter(
    (step) => (isMove(step) ? step.payload.gate === gate : step.actor === machine) && new Date(step.at) <= opened,
  );
  return steps.slice(
    steps.findLastIndex(({ sender, event }) => sender?.party === "agent" || event === "agent.fault") + 1,
  );
}

/** How each Command of a round ended. */
function checksView(run, round) {
  const movedAt = round.findLast(isMove)?.step ?? 0;
  const checks = round.filter(({ outcome }) => typeof outcome?.tail === "string");
  const checkView = ({ step, event, outcome }) => {
    const [status, words] = verdictOf(outcome);
    const verdict = step < movedAt ? statusView("idle", `${words}, on an earlier commit`) : statusView(status, words);
    const summary = [h("span.name", event.replace("done.", "")), " ", verdict];
    return folding(
      ".check",
      `check ${run.runId} ${step}`,
      summary,
      () => printedView(outcome.tail || "It printed nothing."),
      { open: status !== "done" },
    );
  };
  return checks.length > 0 && [h("h2.section", "Checks"), checks.map(checkView)];
}

/** A diff for each Worktree that `choice` leaves open. */
async function readDiffs(runId, choice, signal) {
  try {
    return [await get(route`/runs/${runId}/diff` + query(choice), { signal })];
  } catch (refusal) {
    const { workspaces, slots } = refusal.details ?? {};
    const narrower = workspaces?.map((workspace) => ({ workspace })) ?? slots?.map((slot) => ({ slot }));
    if (!narrower) throw refusal;
    return (await Promise.all(narrower.map((each) => readDiffs(runId, { ...choice, ...each }, signal)))).flat();
  }
}

/** The `view` of the work and, unless it is just what this opening is for, why it is `unread`. */
function workOf(run, gate, comments) {
  const key = gate ? openingKey(gate) : run.runId;
  const own = source(`work ${key}`, () => ({ isUnsure: false, parts: new Map() }));
  const isOpen = gate && standingAt(gate, run).isOpen;
  const load = (signal) => readDiffs(run.runId, { workspace: gate?.workspace }, signal);
  const diffs = loading(`diffs ${key}`, load, { every: own.isUnsure && isOpen ? 3000 : undefined });
  const isForOpening = gate && diffs.value?.every(({ openings }) => openings[gate.gate] === gate.opening);
  own.isUnsure = !isForOpening;

  const worktrees = (diffs.value ?? []).map((diff) =>
    worktreeOf(run, gate, diff, { key, parts: own.parts, comments, isNamed: diffs.value.length > 1 }),
  );
  const isShown = isForOpening && !diffs.problem && worktrees.every((each) => each.isShown);
  const unread =
    !isShown && (diffs.problem ? "The changes could not be read." : "Waits for the changes of this round to be shown.");
  const mismatch =
    gate && !isForOpening && h("p.warning", "These changes are not known to be the ones that this opening is for.");
  const view = [
    whenRead(diffs, () => [mismatch, worktrees.map((each) => each.view)]),
    (diffs.problem || !gate) && h("button.more", { onclick: () => diffs.refresh() }, "Read again"),
  ];
  return { view, unread };
}

function worktreeOf(run, gate, whole, { key, parts, comments, isNamed }) {
  const { workspace, slot, branch, commits, leftBehind } = whole;
  const name = [workspace, slot].filter(Boolean).join("/");
  const before = gate?.previous?.commits?.[slot];
  const part = parts.get(name) ?? "all";
  const choice = { workspace, slot, ...(part === "since" ? { since: before } : part !== "all" && { commit: part }) };
  const shown =
    part === "all"
      ? { value: [whole] }
      : loading(`part ${key} ${query(choice)}`, (signal) => readDiffs(run.runId, choice, signal));
  const choose = (next) => parts.set(name, next);
  const isSame = shown.value?.[0].commit === whole.commit;
  const files = (list, group, asked, comments) =>
    filesView(list, {
      key: `${key} ${name} ${group}`,
      runId: run.runId,
      commit: whole.commit,
      choice: asked,
      comments,
    });
  const commenting = comments?.within(
    isNamed ? `${slot}/` : "",
    part === "all" || part === "since" ? null : shortCommit(part),
  );

  const commitView = ({ id, message, author, at, pushed, closingWords }) => {
    const [subject, ...body] = message.split("\n");
    const button = h(
      "button.commit",
      { "aria-pressed": part === id, onclick: () => choose(part === id ? "all" : id) },
      h("span.id", shortCommit(id)),
      h("span", { dir: "auto" }, subject),
    );
    return h(
      "li",
      { key: id },
      h("div.line", button, h("small", author, pushed && ", pushed already"), timeView(at)),
      body.join("").trim() && proseView(body.join("\n").trim()),
      closingWords.length > 0 && h("p.warning", `When this is merged, the forge acts on: ${closingWords.join(", ")}`),
    );
  };
  const choices = [
    ["all", "All changes"],
    before && ["since", "Since the last round"],
    part.length > 5 && [part, `Only ${shortCommit(part)}`],
  ].filter(Boolean);
  const nothing =
    part === "since"
      ? "Nothing has changed since the last round."
      : commits.length
        ? "No file differs."
        : "Nothing has been committed.";
  const changes = ([diff]) => [
    !isSame && h("p.warning", "The branch has moved on, and this shows its newer commits."),
    diff.files.length ? files(diff.files, part, choice, commenting) : h("p.hint", nothing),
  ];
  const behind = (title, list) => [h("h3", title), files(list, title, { workspace, slot }, null)];
  const view = h(
    "section.worktree",
    { key: name },
    isNamed && h("h2.slot", name),
    whole.problem && h("p.warning", `This may lack some work, since ${whole.problem}`),
    h("h2.section", `${counted(commits.length, "commit")} on `, h("span.branch", branch)),
    h("ol.commits", commits.map(commitView)),
    h(
      "div.bar.changes",
      h("h2.section", "Changes"),
      choices.length > 1 && switchView("Which changes", choices, part, choose),
    ),
    whenRead(shown, changes),
    (leftBehind.files.length > 0 || leftBehind.branches.length > 0) && h("h2.section", "Left behind by a push"),
    leftBehind.files.length > 0 && behind("Not committed", leftBehind.files),
    leftBehind.branches.map((other) =>
      behind(`${other.name}, with ${counted(other.commits.length, "commit")}`, other.files),
    ),
  );
  return { view, isShown: isSame };
}
