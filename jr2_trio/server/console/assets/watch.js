// Keeping the Run, Timeline and Agents tabs current for one run. It takes the Instance token.

import { get, ignoreRefusal, route, tryGet } from "./api.js";
import { openConversation } from "./conversation.js";
import { byId } from "./dom.js";
import { follow } from "./feed.js";
import { paced, poll } from "./pace.js";
import { openRunPanel } from "./run.js";
import { Timeline } from "./timeline.js";

export class RunWatch {
  /** The latest RunDetail, once there is one. */
  detail = null;
  #runId;
  #signal;
  #isFollowing = false;
  #lastFrame = "0";
  #timeline;
  #readConversation;

  constructor(runId, { signal, onChange, onSent }) {
    [this.#runId, this.#signal] = [runId, signal];
    const panel = openRunPanel(byId("run"), runId, { onSent });
    this.#timeline = new Timeline(byId("timeline"), runId, signal);
    this.#readConversation = openConversation(byId("agents"), runId, signal);

    const read = async () => {
      try {
        this.detail = await get(route`/runs/${runId}`, signal);
      } catch (error) {
        if (error.status === 404) panel.showProblem(error.message);
        return ignoreRefusal(error);
      }
      panel.showRun(this.detail);
      onChange();
      if (this.#isActive || this.#lastFrame === "0") this.#follow();
      this.#timeline.refresh();
      this.#readConversation();
      if (!this.#isActive) panel.showTasks(null);
      else if (!byId("run").hidden) panel.showTasks(await tryGet(route`/runs/${runId}/tree`, signal));
    };
    this.refresh = paced(read, 200, signal);

    // Timers count down, and Agents talk and spend, with no frame to say so.
    poll(() => (this.#isActive || !this.detail) && this.refresh(), 2000, signal);
    byId("run").addEventListener("shown", this.refresh, { signal });
    signal.addEventListener("abort", () => ["run", "timeline", "agents"].forEach((id) => byId(id).replaceChildren()));
  }

  get #isActive() {
    return this.detail?.status === "active";
  }

  /** Read the run's feed from its first frame until it ends, and from there again if it is resumed. */
  async #follow() {
    if (this.#isFollowing) return;
    this.#isFollowing = true;
    let hasEnded = false;
    const onFrame = (event, data) => {
      if (event === "effect") this.#timeline.takeEffect(data);
      if (event !== "status") return;
      hasEnded = data.status !== "active";
      if (hasEnded && !this.#isActive) return;
      this.refresh();
    };
    const options = { signal: this.#signal, after: this.#lastFrame, onFrame, isOver: () => hasEnded };
    this.#lastFrame = await follow(route`/runs/${this.#runId}/events`, options);
    this.#isFollowing = false;
  }
}
