// The page: which Workflow and run are selected, whether there is a token, and what follows from those.

import { openActivity } from "./activity.js";
import { session } from "./api.js";
import { Diagram } from "./diagram.js";
import { byId, fill, showStatus } from "./dom.js";
import { openInbox } from "./inbox.js";
import { LiveRuns } from "./live.js";
import { paced, poll, scopes } from "./pace.js";
import { currentPlace, go, linkTo, watchPlace } from "./place.js";
import { showObserved } from "./run.js";
import { RunList } from "./runlist.js";
import { setUpStart } from "./start.js";
import { offerTabs, selectTab, setUpTabs } from "./tabs.js";
import { RunWatch } from "./watch.js";
import { shortId } from "./words.js";
import { WorkflowList } from "./workflows.js";

const [workflowScope, runScope, inboxScope] = [scopes(), scopes(), scopes()];

let place = {};
let live = null;
let watch = null;
let showActivity = null;
let refreshInbox = null;

// However many frames come, the page is painted ten times a second at most.
const repaint = paced(paint, 100);
const diagram = new Diagram({ onChange: repaint });
const runList = new RunList(diagram);
const workflows = new WorkflowList({ onEmpty: () => diagram.say("This Orchestrator has no Workflows yet.") });

function paint() {
  if (!live) return;
  const run = live.all.get(place.run) ?? watch?.detail;
  if (run && run.workflow !== place.workflow) return go(linkTo(run.workflow, run.runId), { replace: true });
  diagram.show({ workflow: place.workflow, run: place.run, charts: run?.chartHashes });
  if (place.run) diagram.lightRun(run);
  else diagram.lightCounts(live.active);
  if (place.run && !watch && live.isKnown) showObserved(byId("run"), run);
  runList.draw();
  showActivity(live.activity);
}

function refreshGates() {
  refreshInbox?.();
  workflows.recount();
}

function onSent() {
  watch?.refresh();
  refreshGates();
}

function openWorkflow() {
  const onChange = (event) => {
    repaint();
    if (event === "runs") diagram.reload(); // after a restart, the code may be another
    if (event === "runs" || event === "status") refreshGates();
  };
  const onState = (state) => showStatus(byId("connection"), state);
  live = new LiveRuns(place.workflow, { signal: workflowScope(), onChange, onState });
  showActivity = openActivity(byId("activity"), place.workflow);
  runList.reset(live);
}

function openRun() {
  const signal = runScope();
  const isOpen = place.run && session.isLive;
  watch = isOpen ? new RunWatch(place.run, { signal, onChange: repaint, onSent }) : null;
  offerTabs({ run: place.run, timeline: isOpen, agents: isOpen, attention: session.isLive, activity: true });
  byId("start").hidden = !(session.isLive && place.workflow);
}

function onPlace() {
  const before = place;
  place = currentPlace();
  const { workflow, run } = place;
  if (!workflow) return;
  if (workflow !== before.workflow) openWorkflow();
  if (run !== before.run || workflow !== before.workflow) openRun();
  if (run && (!before.run || !byId("attention").hidden)) selectTab("run");
  document.title = [run && shortId(run), workflow, "jr2"].filter(Boolean).join(" · ");
  byId("title").href = linkTo(workflow);
  fill(byId("title"), workflow);
  fill(byId("title-run"), run && shortId(run));
  showPane(run && document.body.dataset.pane === "details" ? "details" : "machine");
  workflows.draw();
  repaint();
}

function onSession() {
  const { state, isLive } = session;
  showStatus(byId("token-state"), state, state === "none" ? "read-only" : state);
  byId("token").ariaInvalid = state === "invalid";
  const signal = inboxScope();
  refreshInbox = isLive ? openInbox(byId("attention"), { signal, onSent }) : null;
  if (!isLive) byId("start-dialog").close();
  openRun();
  if (isLive) selectTab(place.run ? "run" : "attention");
  runList.reset();
  repaint();
}

/** A narrow screen has room for one pane. */
function showPane(name) {
  document.body.dataset.pane = name;
  for (const button of byId("panes").children) button.ariaPressed = button.value === name;
}

for (const button of byId("panes").children) button.onclick = () => showPane(button.value);
byId("token").value = session.token;
byId("token").onkeydown = ({ key, target }) => {
  if (key === "Enter") session.use(target.value.trim());
};
setUpTabs();
setUpStart();
session.addEventListener("change", onSession);
watchPlace(onPlace);
onPlace();
session.use(session.token);
poll(diagram.reload, 10_000); // new code may have been published
