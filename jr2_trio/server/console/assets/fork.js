// The dialog that forks a run from a checkpoint. It first lists the Effects that the fork may run again.

import { post, route } from "./api.js";
import { h } from "./dom.js";
import { formView, withFields } from "./forms.js";
import { go, linkTo } from "./place.js";
import { loading } from "./reading.js";
import { source } from "./state.js";
import { dialog, problemView, timeView } from "./widgets.js";
import { counted, shortId } from "./words.js";

const OPTIONS = {
  properties: {
    say: { type: "string", description: "A note for the Agent." },
    model: { type: "string", description: "Another model, as <provider>/<id>." },
    context: { type: "object", description: "Fields of the context to change, as a JSON object." },
    agent: { type: "string", description: "Which Agent the note and the model are for, if there are several." },
    retell: {
      type: "boolean",
      default: false,
      description: "Let an Agent's program start afresh, from an account of its session.",
    },
    upgrade: { type: "boolean", default: false, description: "Use the current code, and not the run's own." },
  },
};

export function forkDialog({ runId, workflow }, at, when) {
  const [path, key] = [route`/runs/${runId}/forks`, `fork ${runId} ${at}`];
  const rehearsal = loading(`rehearse ${key}`, (signal) => post(path, { at, dryRun: true }, { signal }));
  // A live run goes on, so a refusal may list more Effects than the rehearsal did. Only those shown are acknowledged.
  const latest = source(key, () => ({}));
  const effects = latest.effects ?? rehearsal.value?.effects;
  const send = async (body) => {
    try {
      const forked = await post(path, withFields({ at, acknowledge: effects?.map(({ slot }) => slot) ?? [] }, body));
      go(linkTo({ workflow, run: forked.runId }));
    } catch (refusal) {
      latest.effects = refusal.details?.effects ?? latest.effects;
      throw refusal;
    }
  };
  const effectView = ({ slot, kind, times, lastAt }) =>
    h("li.line", h("span.name", slot), h("small", `${kind}, ${counted(times, "time")}`), timeView(lastAt));
  const unknown = rehearsal.value?.unknown ?? [];
  const blocked = !rehearsal.value && !rehearsal.problem && "Looking for Effects that would run again…";
  return dialog(
    `Fork ${shortId(runId)} ${when}`,
    h(
      "p.hint",
      `A new run starts from step ${at}, with that moment's files and conversations. This run stays as it is.`,
    ),
    effects?.length > 0 &&
      h(
        "div.warning",
        h("p", "These Effects ran after that point, and the fork may run them again:"),
        h("ul.effects", effects.map(effectView)),
      ),
    effects?.length === 0 && h("p", "No Effect has run since that point."),
    unknown.length > 0 &&
      h("p.warning", `In flight then, so the fork takes the outcome as unknown: ${unknown.join(", ")}.`),
    rehearsal.value?.changes.map((line) => h("p.hint", line)),
    problemView(rehearsal.problem?.message),
    formView({ key, schema: OPTIONS, buttons: [{ label: "Fork", send, blocked }] }),
  );
}
