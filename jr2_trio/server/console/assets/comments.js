// A reviewer's comments on lines. They are a draft of their Gate, and go to the Agent as part of the notes.

import { h } from "./dom.js";
import { draftOf, keepDraft } from "./drafts.js";

const placeOf = ({ path, before, after, commit }) =>
  `${path}, ${after === null ? `removed line ${before}` : `line ${after}`}${commit ? ` as of ${commit}` : ""}`;

/** The comment whose box takes the focus when it is next drawn. */
let wanted = null;

/** Each is `{path, before, after, commit, code, text}`. One whose line is not in view is still listed, and sent. */
export function commentsOn({ runId, gate }) {
  const key = `${runId} ${gate} (comments)`;
  const all = draftOf(key) ?? [];
  const written = all.filter(({ text }) => text.trim());
  const keep = (comments) => keepDraft(key, comments.length ? comments : undefined);
  const remove = (comment) =>
    h(
      "button.small",
      {
        "aria-label": `Remove the comment on ${placeOf(comment)}`,
        onclick: () => keep(all.filter((each) => each !== comment)),
      },
      "Remove",
    );

  const boxView = (comment) => {
    const oninput = ({ target }) => keep(all.with(all.indexOf(comment), { ...comment, text: target.value }));
    const after = (box) => {
      if (wanted === comment) box.focus();
      if (wanted === comment) wanted = null;
    };
    const props = {
      "aria-label": `Comment on ${placeOf(comment)}`,
      placeholder: "Goes to the Agent with your notes",
      dir: "auto",
      rows: 2,
    };
    return h("div.comment", h("textarea", { ...props, value: comment.text, oninput, after }), remove(comment));
  };

  /** For one diff, whose paths have that prefix, and which shows one `commit` or, with null, the branch. */
  const within = (prefix, commit) => {
    const isOn = (comment, path, line) =>
      comment.path === prefix + path &&
      comment.commit === commit &&
      comment.code === line.text.slice(1) &&
      comment.after === line.after &&
      (line.after !== null || comment.before === line.before);
    return {
      add(path, line) {
        wanted = all.find((comment) => isOn(comment, path, line));
        if (wanted) return;
        wanted = {
          path: prefix + path,
          before: line.before,
          after: line.after,
          commit,
          code: line.text.slice(1),
          text: "",
        };
        keep([...all, wanted]);
      },
      /** By the index of its line. */
      boxesIn(path, lines) {
        const here = all.filter((comment) => comment.path === prefix + path);
        return new Map(here.map((comment) => [lines.findIndex((line) => isOn(comment, path, line)), boxView(comment)]));
      },
    };
  };

  const itemView = (comment) =>
    h("li", h("div.line", h("span.name", placeOf(comment)), remove(comment)), h("div.prose", comment.text));
  return {
    count: written.length,
    text: written.map((comment) => `${placeOf(comment)}:\n> ${comment.code}\n${comment.text}`).join("\n\n"),
    clear: () => keep([]),
    within,
    listView: () =>
      written.length
        ? [h("h2.section", "Comments, not sent yet"), h("ul.comments", written.map(itemView))]
        : h("p.hint", "Press a line's number to comment on it."),
  };
}
