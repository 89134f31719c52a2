// One Workflow's runs, as its open feed tells of them. Each frame replaces what it describes, so a repeat is harmless.

import { route } from "./api.js";
import { follow } from "./feed.js";

const ENDED_KEPT = 20;
const ACTIVITY_KEPT = 200;

export class LiveRuns {
  /** RunObservations by id, oldest first: every live run, and the few that ended last. */
  all = new Map();
  activity = [];
  isKnown = false;
  #ended = new Set();

  constructor(workflow, { signal, onChange, onState }) {
    const onFrame = (event, data) => {
      this.#take(event, data);
      onChange(event);
    };
    follow(route`/workflows/${workflow}/events`, { signal, onFrame, onState });
  }

  get active() {
    return [...this.all.values()].filter((run) => run.status === "active");
  }

  #take(event, data) {
    if (event === "runs") this.#replace(data);
    else if (event === "status") this.#update(data);
    else if (event === "emit") this.#note(data.runId, data.type);
    else if (event === "retry") this.#note(data.runId, `${data.child} retries, attempt ${data.attempt}`);
    else if (event === "gone" && !this.#ended.has(data.runId)) this.all.delete(data.runId);
  }

  #replace(runs) {
    const ended = [...this.#ended].map((id) => [id, this.all.get(id)]);
    this.all = new Map(ended);
    for (const run of runs) this.#update(run);
    this.isKnown = true;
  }

  #update(run) {
    this.all.set(run.runId, run);
    this.#ended.delete(run.runId);
    if (run.status !== "active") this.#ended.add(run.runId);
    if (this.#ended.size > ENDED_KEPT) {
      const [oldest] = this.#ended;
      this.#ended.delete(oldest);
      this.all.delete(oldest);
    }
  }

  #note(runId, text) {
    if (this.activity.push({ at: Date.now(), runId, text }) > ACTIVITY_KEPT) this.activity.shift();
  }
}
