// The dialog that starts a run.

import { get, post, Refusal, route } from "./api.js";
import { formView } from "./forms.js";
import { go, linkTo } from "./place.js";
import { reading } from "./reading.js";
import { dialog, whenRead } from "./widgets.js";
import { shortId } from "./words.js";

export function startDialog(workflow) {
  const send = async (body) => {
    const { runId } = await post(route`/workflows/${workflow}/runs`, body);
    // A run whose first step broke has no context, so the form holds the only copy of what was typed.
    const run = await get(route`/runs/${runId}`).catch(() => null);
    if (run?.status === "error" && !run.value) {
      const error = [`The run ${shortId(runId)} stopped before its first state.`, run.fault].filter(Boolean).join("\n");
      throw new Refusal(422, { error });
    }
    go(linkTo({ workflow, run: runId }));
  };
  const form = ({ input }) =>
    formView({ key: `start ${workflow}`, schema: input, buttons: [{ label: "Start", send }] });
  return dialog(`Start ${workflow}`, whenRead(reading(route`/workflows/${workflow}`), form));
}
