// A list of changed files, and the diff of each, with a place for a comment on every line.

import { query, route } from "./api.js";
import { h, remembered } from "./dom.js";
import { reading } from "./reading.js";
import { state } from "./state.js";
import { folding, problemView } from "./widgets.js";

const LINES_AT_ONCE = 1500;
const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;
const KINDS = { "+": "added", "-": "removed", " ": "same" };

/** A patch's lines as `{kind, text, before, after}`, where the last two are its numbers in the old and new files. */
const linesOf = remembered(({ patch }) => {
  let before, after;
  // Split on "\n" alone, since a file's content may have any other kind of line end.
  return patch
    .replace(/\n$/, "")
    .split("\n")
    .flatMap((text) => {
      const hunk = text.match(HUNK);
      if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
      const kind = after === undefined ? undefined : KINDS[text[0]];
      if (kind)
        return { kind, text, before: kind === "added" ? null : before++, after: kind === "removed" ? null : after++ };
      return !text || /^(diff --git|index|---|\+\+\+) /.test(text) ? [] : { kind: "hunk", text };
    });
});

const rowsOf = remembered((file) => {
  const first = linesOf(file).findIndex(({ kind }) => kind !== "hunk");
  return linesOf(file).map(({ kind, text, before, after }, index) => {
    if (kind === "hunk") return h("div.patch-line.hunk", h("span.numbers"), h("code", text));
    const label = `Comment on ${after === null ? `removed line ${before}` : `line ${after}`}`;
    const numbers = h(
      "button.numbers",
      { "data-line": index, tabindex: index === first ? 0 : -1, "aria-label": label },
      h("span", { "data-number": before }),
      h("span", { "data-number": after }),
    );
    return h(`div.patch-line.${kind}`, numbers, h("code", text));
  });
});

const sizesOf = ({ additions, deletions }) => h("span.sizes", h("ins", `+${additions}`), h("del", `−${deletions}`));

function marksOf({ status, oldPath, binary, truncated, escaped, conflictMarkers }) {
  const change = { modified: null, renamed: `renamed from ${oldPath}`, history: "only in the history" }[status];
  const marks = [
    change === undefined ? status : change,
    binary && "binary",
    truncated && "cut short",
    escaped && "has unseen characters",
  ];
  const words = marks.filter(Boolean).join(", ");
  return h("small", words, conflictMarkers && [words && ", ", h("strong", "has conflict markers")]);
}

/** `choice` is the query that gave these files, at `commit`. `comments` is null where none can be made. */
export function filesView(files, options) {
  let room = LINES_AT_ONCE;
  const keyOf = (index) => `file ${options.key} ${index}`;
  const entry = (file, index) => {
    const onclick = ({ currentTarget }) => {
      state.unfolded.set(keyOf(index), true);
      const shown = currentTarget.closest(".files").querySelectorAll(".file > summary")[index];
      requestAnimationFrame(() => shown.parentNode.scrollIntoView());
      shown.focus({ preventScroll: true });
    };
    return h("li", h("button", { onclick }, h("span.name", file.path), marksOf(file), sizesOf(file)));
  };
  const fileView = (file, index) => {
    const size = file.additions + file.deletions + 10;
    const open = size <= room;
    if (open) room -= size;
    return folding(
      ".file",
      keyOf(index),
      [h("span.name", file.path), marksOf(file), sizesOf(file)],
      () => patchView(file, keyOf(index), options),
      { open },
    );
  };
  return h(
    "div.files",
    files.length > 1 && h("ul.listing", { "aria-label": "Files" }, files.map(entry)),
    files.map(fileView),
  );
}

function patchView(cut, key, { runId, commit, choice, comments }) {
  const isAsked = state.unfolded.get(`whole ${key}`);
  const { value, problem } = isAsked ? reading(route`/runs/${runId}/diff` + query({ ...choice, path: cut.path })) : {};
  const hasMoved = value && value.commit !== commit;
  const lists =
    value && !hasMoved
      ? [value.files, value.leftBehind.files, ...value.leftBehind.branches.map(({ files }) => files)]
      : [];
  const file =
    lists.flat().find(({ path, patch }) => path === cut.path && patch.startsWith(cut.patch.slice(0, 200))) ?? cut;
  const lines = linesOf(file);
  const boxes = comments?.boxesIn(file.path, lines);

  const onclick = ({ target }) => {
    const line = lines[target.closest("button.numbers")?.dataset.line];
    if (line) comments?.add(file.path, line);
  };
  const onkeydown = (press) => {
    const step = press.target.matches("button.numbers") && { ArrowUp: -1, ArrowDown: 1 }[press.key];
    if (!step) return;
    const buttons = [...press.currentTarget.querySelectorAll("button.numbers")];
    buttons[buttons.indexOf(press.target) + step]?.focus();
    press.preventDefault();
  };
  const rest = isAsked
    ? h("p.warning", value ? "The rest cannot be shown here. `jr2 export` gets the whole file." : "Reading…")
    : h(
        "button.more",
        { onclick: () => state.unfolded.set(`whole ${key}`, true) },
        "This file is cut short. Show all of it",
      );
  return [
    h(
      "div.patch",
      { onclick, onkeydown, "data-comments": Boolean(comments) },
      rowsOf(file).map((row, index) => [row, boxes?.get(index)]),
    ),
    file.truncated && !problem && rest,
    problemView(problem?.message),
  ];
}
