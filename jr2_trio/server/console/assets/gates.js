// Answering a Gate. A card is for one opening, and stays when that closes, to say what became of it.

import { post, route } from "./api.js";
import { h } from "./dom.js";
import { formView, withFields } from "./forms.js";
import { linkTo } from "./place.js";
import { fieldDraft } from "./schema.js";
import { may } from "./session.js";
import { source } from "./state.js";
import { valueView } from "./values.js";
import { callerName, counted, moment, standingOf } from "./words.js";

const PAGE = 20;
const ASKS_FOR_MORE = /^(request_changes|revise|rework|comment)$/;
const TURNS_DOWN = /^(reject|decline|deny|abandon|discard)$/;
const NOTES_FIELDS = ["notes", "note", "comments", "comment", "feedback", "reason", "message", "text"];

export const openingKey = ({ runId, gate, opening }) => `${runId} ${gate} ${opening}`;

export const reviewLink = ({ workflow, runId, gate, opening }, view = "review") =>
  linkTo({ workflow, run: runId, view, gate, opening });

/** By `openingKey`, each opening that the run has had while it was on the screen, oldest first. */
export function seenGates(run) {
  const seen = source(`gates ${run.runId}`, () => new Map());
  for (const each of run.gates) {
    const gate = { ...each, runId: run.runId, workflow: run.workflow };
    seen.set(openingKey(gate), gate);
  }
  return seen;
}

/** Whether an opening `isOpen`, the `text` that says how it stands, and the `next` opening if there is one. */
export function standingAt({ gate, opening, openedAt }, run) {
  const present = run.gates.find((each) => each.gate === gate);
  if (present?.opening === opening) return { isOpen: true, text: openedAt ? `Open since ${moment(openedAt)}` : "Open" };
  const next = present && { ...present, runId: run.runId, workflow: run.workflow };
  const answer = run.answers?.findLast((each) => each.gate === gate && each.opening === opening);
  if (present?.previous?.opening === opening && present.previous.moved)
    return { next, text: "Closed, since the branch has moved" };
  if (answer) return { next, text: `${callerName(answer.answeredBy)} answered ${answer.type}, ${moment(answer.at)}` };
  return { next, text: run.status === "active" ? "Closed" : `Closed: the run is ${standingOf(run)}` };
}

/** The field in which an event takes a reviewer's words. An event that approves has none. */
function notesFieldOf({ name, input }) {
  const isText = (field) => [field, ...(field?.anyOf ?? [])].some((each) => each?.type === "string");
  return name.startsWith("approve") ? undefined : NOTES_FIELDS.find((field) => isText(input?.properties?.[field]));
}

/** The event that takes a reviewer's comments on lines, if the Gate has one. */
export function eventForComments({ accepts }) {
  const withNotes = accepts.filter(notesFieldOf);
  return (
    withNotes.find(({ name }) => ASKS_FOR_MORE.test(name)) ??
    withNotes.find(({ name }) => TURNS_DOWN.test(name)) ??
    withNotes[0]
  );
}

/**
 * A form for each event. `unread` says why the work has not been shown. It blocks every event that might approve,
 * which is any whose name does not say otherwise. `comments` is `{text, count, clear()}`.
 */
export function answersView(gate, watched, { unread, comments } = {}) {
  if (!may("answer", gate.workflow)) return h("p.hint", "You lack the scope to answer this Gate.");
  if (gate.refusal) return h("p.hint", `You cannot answer this Gate: ${gate.refusal}.`);
  const { isOpen } = standingAt(gate, watched.value);
  const commented = comments?.count > 0 && eventForComments(gate);
  const path = route`/runs/${gate.runId}/gates/${gate.gate}/events?opening=${gate.opening}`;
  return gate.accepts.map((event) => {
    const { name, description, input } = event;
    const notes = notesFieldOf(event);
    const send = async (body) => {
      await post(path, withFields({ type: name }, body)).finally(() => watched.refresh());
      if (event === commented) comments.clear();
    };
    const amend = (draft) => {
      if (event !== commented) return draft;
      const text = [fieldDraft(draft, notes)?.text, comments.text].filter(Boolean).join("\n\n");
      return { fields: { ...draft?.fields, [notes]: { text } } };
    };
    const mayApprove = !ASKS_FOR_MORE.test(name) && !TURNS_DOWN.test(name);
    const blocked = (mayApprove && unread) || (!gate.acceptsNow.includes(name) && "Not accepted at present.");
    const aside =
      commented &&
      (event === commented
        ? `With ${counted(comments.count, "comment")} on lines.`
        : "Your comments do not go with this.");
    return formView({
      key: `${openingKey(gate)} ${name}`,
      draftKey: `${gate.runId} ${gate.gate} ${name}`,
      schema: input ?? { properties: {} },
      buttons: [{ label: name, look: "answer", send, blocked }],
      hint: [description, aside].filter(Boolean).join(" "),
      closed: !isOpen,
      amend,
      sent: `Sent ${name}.`,
    });
  });
}

export function standingView(gate, run) {
  const { isOpen, text } = standingAt(gate, run);
  return h("p.standing", { role: "status", "data-open": isOpen, title: text }, text);
}

/** The cards of a run's Gates. One in a Workspace is answered in its review, beside the diff. */
export function gatesView(run, watched) {
  const gates = [...seenGates(run).values()];
  const shown = source(`cards ${run.runId}`, () => ({ limit: PAGE }));
  const card = (gate) => {
    const review = h("a.button.primary", { href: reviewLink(gate) }, "Review the changes");
    return h(
      "article.card",
      { key: openingKey(gate), "aria-label": `Gate ${gate.gate}`, "data-open": standingAt(gate, run).isOpen },
      h("h3", h("span.kind", "Gate"), h("span.name", gate.gate)),
      standingView(gate, run),
      gate.meta && valueView(gate.meta),
      gate.workspace === undefined ? answersView(gate, watched) : h("div.buttons", review),
    );
  };
  const rest = gates.length - shown.limit;
  return [
    gates.slice(0, shown.limit).map(card),
    rest > 0 && h("button.more", { onclick: () => (shown.limit += PAGE) }, `Show more Gates (${rest})`),
  ];
}
