// The list of a Workflow's runs: the live ones from its feed or, with a token, those of one status from the store.

import { route, session, tryGet } from "./api.js";
import { byId, el, fill, keyedList, showStatus } from "./dom.js";
import { paced } from "./pace.js";
import { currentPlace, go, linkTo } from "./place.js";
import { moment, placeOf, shortId } from "./words.js";

const PAGE = 50;
const ID_PREFIX = /^[0-9a-f-]{4,36}$/;

export class RunList {
  #search = byId("run-search");
  #status = byId("run-status");
  #show = keyedList(byId("runs"), ({ runId }) => runId, row);
  #diagram;
  #live;
  #limit = PAGE;
  /** `{runs, hasMore}` once the store has answered for the present filter. */
  #stored = null;
  /** Runs of any Workflow and status whose ids start with the searched text. */
  #found = [];

  constructor(diagram) {
    this.#diagram = diagram;
    this.#status.onchange = () => this.reset();
    this.#search.oninput = () => {
      this.draw();
      this.#findById();
    };
    this.#search.onkeydown = ({ key }) => {
      const first = byId("runs").querySelector("a");
      if (key === "Enter" && first) go(first.href);
    };
    byId("state-filter").onclick = () => diagram.select(null);
    byId("more-runs").onclick = () => {
      this.#limit += PAGE;
      this.draw();
      if (this.#stored?.hasMore) this.#readPage();
    };
  }

  /** Start again from the first page, of these LiveRuns if they are given. */
  reset(live = this.#live) {
    this.#live = live;
    this.#status.hidden = !session.isLive;
    if (!session.isLive) this.#status.value = "";
    [this.#limit, this.#stored, this.#found] = [PAGE, null, []];
    this.draw();
    if (this.#status.value) this.#readPage();
  }

  async #readPage() {
    const filter = () => route`/runs?workflow=${currentPlace().workflow}&status=${this.#status.value}&limit=${PAGE}`;
    const [asked, earlier] = [filter(), this.#stored];
    const page = await tryGet(asked + (earlier ? route`&before=${earlier.runs.at(-1).runId}` : ""));
    if (!page || asked !== filter() || earlier !== this.#stored) return;
    this.#stored = { runs: [...(earlier?.runs ?? []), ...page], hasMore: page.length === PAGE };
    this.draw();
  }

  #findById = paced(async () => {
    const prefix = this.#text;
    const matches = session.isLive && ID_PREFIX.test(prefix) && (await tryGet(route`/runs/resolve?prefix=${prefix}`));
    const runs = await Promise.all((matches?.runIds ?? []).map((id) => tryGet(route`/runs/${id}`)));
    this.#found = runs.filter(Boolean);
    this.draw();
  }, 200);

  get #text() {
    return this.#search.value.trim().toLowerCase();
  }

  #matching() {
    const text = this.#text;
    const current = (run) => ({ ...run, ...this.#live?.all.get(run.runId) });
    const listed = this.#status.value
      ? (this.#stored?.runs ?? []).map(current)
      : [...(this.#live?.all.values() ?? [])].reverse();
    const hasText = (run) => run.runId.startsWith(text) || placeOf(run).toLowerCase().includes(text);
    const runs = listed.filter((run) => hasText(run) && this.#diagram.selects(run));
    const others = this.#found.filter(({ runId }) => text && runId.startsWith(text));
    return [...runs, ...others.filter(({ runId }) => !runs.some((run) => run.runId === runId))];
  }

  draw() {
    const runs = this.#matching();
    const hasMore = this.#stored?.hasMore ?? false;
    const state = this.#diagram.selectedName;
    this.#show(runs.slice(0, this.#limit));
    fill(byId("run-count"), runs.length > 0 && runs.length.toLocaleString() + (hasMore ? "+" : ""));
    fill(byId("state-filter"), `in ${state} ×`);
    byId("state-filter").hidden = !state;
    byId("more-runs").hidden = runs.length <= this.#limit && !hasMore;
    byId("no-runs").hidden = runs.length > 0 || !(this.#status.value ? this.#stored : this.#live?.isKnown);
    fill(byId("no-runs"), this.#text || state || this.#status.value ? "No run matches." : "No run is live.");
  }
}

function row({ workflow, runId }) {
  const link = el("a.row.run", { href: linkTo(workflow, runId) });
  return {
    node: el("li", link),
    update(run) {
      link.ariaCurrent = currentPlace().run === runId ? "page" : null;
      link.title = run.startedAt ? `${workflow}, started ${moment(run.startedAt)}` : "";
      fill(link, el("span.id", shortId(runId)), showStatus(el("span.status"), run.status), el("small", placeOf(run)));
    },
  };
}
