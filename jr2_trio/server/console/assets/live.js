// One Workflow's runs, as its open feed tells of them. Each frame replaces what it describes, so a repeat is harmless.

import { route } from "./api.js";
import { follow } from "./feed.js";
import { changed, source } from "./state.js";

const ENDED_KEPT = 20;
const ACTIVITY_KEPT = 200;

export const liveRuns = (workflow) => source(`live ${workflow}`, (signal) => new LiveRuns(workflow, signal));

class LiveRuns {
  /** RunObservations by id, oldest first: every live run, and the few that ended last. */
  all = new Map();
  activity = [];
  /** Grows whenever a run does anything. It is 0 until the first frame. */
  version = 0;
  connection = "";
  #ended = new Set();
  #active = null;
  #notes = 0;

  constructor(workflow, signal) {
    const onFrame = (event, data) => {
      this.#take(event, data);
      this.version += 1;
      this.#active = null;
      changed();
    };
    const onState = (connection) => {
      this.connection = connection;
      changed();
    };
    follow(route`/workflows/${workflow}/events`, { signal, onFrame, onState });
  }

  /** The same array, until there is a frame. */
  get active() {
    return (this.#active ??= [...this.all.values()].filter((run) => run.status === "active"));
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
    if (this.activity.push({ number: ++this.#notes, at: Date.now(), runId, text }) > ACTIVITY_KEPT)
      this.activity.shift();
  }
}
