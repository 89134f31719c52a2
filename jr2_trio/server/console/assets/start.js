// The dialog that starts a run.

import { post, route } from "./api.js";
import { formView } from "./forms.js";
import { go, linkTo } from "./place.js";
import { reading } from "./reading.js";
import { dialog, whenRead } from "./widgets.js";

export function startDialog(workflow) {
  const send = async (body) => {
    const { runId } = await post(route`/workflows/${workflow}/runs`, body);
    go(linkTo({ workflow, run: runId }));
  };
  const form = ({ input }) =>
    formView({ key: `start ${workflow}`, schema: input, buttons: [{ label: "Start", send }] });
  return dialog(`Start ${workflow}`, whenRead(reading(route`/workflows/${workflow}`), form));
}
