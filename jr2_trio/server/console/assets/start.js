// The dialog that starts a run.

import { get, poster, route } from "./api.js";
import { byId, el, fill } from "./dom.js";
import { schemaForm } from "./forms.js";
import { currentPlace, go, linkTo } from "./place.js";

export function setUpStart() {
  const dialog = byId("start-dialog");
  const forms = new Map(); // kept, so that closing the dialog loses no text

  function formOf(workflow, schema) {
    const key = JSON.stringify([workflow, schema]);
    const post = poster(route`/workflows/${workflow}/runs`);
    const start = async (input) => {
      const { runId } = await post(input);
      dialog.close();
      go(linkTo(workflow, runId));
    };
    if (!forms.has(key)) forms.set(key, schemaForm(schema, "Start", start));
    return forms.get(key);
  }

  byId("start-close").onclick = () => dialog.close();
  byId("start").onclick = async () => {
    const { workflow } = currentPlace();
    const content = await get(route`/workflows/${workflow}`).then(
      ({ input }) => formOf(workflow, input),
      (refusal) => el("p.problem", refusal.message),
    );
    fill(byId("start-title"), `Start ${workflow}`);
    byId("start-form").replaceChildren(content);
    dialog.showModal();
    content.elements?.[0].focus();
  };
}
