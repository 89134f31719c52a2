// The sources of one run: its status, its feed, its steps and its conversations. They need the scope to read it.

import { route } from "./api.js";
import { follow } from "./feed.js";
import { growing, reading } from "./reading.js";
import { changed, source } from "./state.js";

const OUTPUT_KEPT = 100_000;

export const agentId = ({ machine, agent }) => `${machine ?? "root"}/${agent}`;

export const runFeed = (runId) => source(`feed ${runId}`, (signal) => new RunFeed(runId, signal));

/** A Reading of the RunDetail. Spend has no frame, and an ended run has no feed to say that it was resumed. */
export function watchRun(runId) {
  const feed = runFeed(runId);
  const run = reading(route`/runs/${runId}`, { every: 2000, version: feed.version, pause: 150 });
  if (run.value && !run.value.partial) feed.follow(run.value.status === "active");
  return run;
}

function pace(run) {
  const version = `${runFeed(run.runId).version} ${run.status} ${run.endedAt}`;
  return { version, every: run.status === "active" ? 2000 : undefined };
}

export const stepsOf = (run) => growing(route`/runs/${run.runId}/history`, "step", pace(run));

export const checkpointsOf = (run) => reading(route`/runs/${run.runId}/checkpoints`, pace(run));

export const contextOf = (run, machine) =>
  reading(route`/console/runs/${run.runId}/context?machine=${machine}`, pace(run));

export const agentsOf = (run) => reading(route`/runs/${run.runId}/agents`, pace(run));

export function entriesOf(run) {
  const { version, every } = pace(run);
  return growing(route`/runs/${run.runId}/conversation`, "number", {
    every,
    version: `${version} ${runFeed(run.runId).pieces}`,
  });
}

class RunFeed {
  /** By id, oldest first. */
  effects = new Map();
  /** By Agent: the `{type, text}` that it is writing, or that its command is printing. No stream is saved. */
  streams = new Map();
  /** Grow with each frame that tells of a step, and with each piece that an Agent finishes. */
  version = 0;
  pieces = 0;
  /** Whether the journal has dropped frames. */
  hasGap = false;
  connection = "";
  #path;
  #signal;
  #isFollowing = false;
  #after = "0";
  #hasEnded = false;
  /** The Agents whose calls have been seen since the feed connected. */
  #callers = new Set();

  constructor(runId, signal) {
    [this.#path, this.#signal] = [route`/runs/${runId}/events`, signal];
  }

  /** Read the feed from its first frame until the run ends, and from there again if it is resumed. */
  async follow(isActive) {
    if (this.#isFollowing || (this.#hasEnded && !isActive)) return;
    [this.#isFollowing, this.#hasEnded] = [true, false];
    const onState = (connection) => {
      this.connection = connection;
      this.streams.clear();
      this.#callers.clear();
      changed();
    };
    const onFrame = (event, data) => {
      this.#take(event, data);
      changed();
    };
    this.#after = await follow(this.#path, {
      signal: this.#signal,
      after: this.#after,
      onFrame,
      onState,
      isOver: () => this.#hasEnded,
    });
    this.#isFollowing = false;
  }

  #take(event, data) {
    if (event === "stream") return this.#takeStream(data);
    if (event === "effect") this.#takeEffect(data);
    if (event === "gap") this.hasGap = true;
    if (event === "status") this.#hasEnded = data.status !== "active";
    if (data.stage !== "output") this.version += 1;
  }

  #takeEffect({ effect: id, slot, stage, text = "", output }) {
    if (!this.effects.has(id)) this.effects.set(id, { id, slot, stage: "running", about: "", printed: "" });
    const effect = this.effects.get(id);
    if (stage === "started") effect.about = text;
    else if (stage === "output") effect.printed = lastPart(effect.printed + text);
    else Object.assign(effect, { stage, output, note: text });
  }

  #takeStream({ type, text = "", skipped, ...whose }) {
    const before = this.streams.get(agentId(whose));
    if (type === "end" || type === "call") {
      this.pieces += 1;
      if (type === "call") this.#callers.add(agentId(whose));
      if (before) before.isOver = true;
      return;
    }
    const isJoined = type === "output" && !this.#callers.has(agentId(whose));
    const opening = isJoined ? "[the command had begun already, so earlier output may be missing]\n" : "";
    const start = before?.type === type && !before.isOver ? before.text : opening;
    const hole = skipped ? "\n[some of this came too fast to show]\n" : "";
    this.streams.set(agentId(whose), { type, text: lastPart(start + hole + text) });
  }
}

const lastPart = (text) =>
  text.length > OUTPUT_KEPT ? `[earlier output is not shown]\n${text.slice(-OUTPUT_KEPT)}` : text;
