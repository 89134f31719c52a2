// The whole page, as a function of the state. Start with state.js.

import { route } from "./api.js";
import { auditScreen } from "./audit.js";
import { diagramView } from "./diagram.js";
import { h, painter } from "./dom.js";
import { watchDrafts } from "./drafts.js";
import { guardingButtons } from "./forms.js";
import { attentionScreen } from "./inbox.js";
import { liveRuns } from "./live.js";
import { linkTo, runLink, settlePlace, watchPlace } from "./place.js";
import { reading } from "./reading.js";
import { reviewScreen } from "./review.js";
import { observedView, runView } from "./run.js";
import { runsView } from "./runlist.js";
import { consoleConfig, isLoggedIn, loginView, may, resumeSession, sessionView } from "./session.js";
import { spendScreen } from "./spend.js";
import { startDialog } from "./start.js";
import { drawNow, source, startDrawing, state } from "./state.js";
import { watchRun } from "./watch.js";
import { countView, openDialog, problemView, statusView, timeView, whenRead } from "./widgets.js";
import { counted, shortId } from "./words.js";
import { listings, tally, workflowsView } from "./workflows.js";

const WHOLE_ID = 36;
const SCREENS = new Map([
  ["attention", { label: "Attention", draw: attentionScreen, scopes: ["answer"] }],
  ["spend", { label: "Spend", draw: spendScreen, scopes: ["read"] }],
  ["audit", { label: "Audit", draw: auditScreen, scopes: ["read"] }],
  ["review", { draw: reviewScreen, scopes: ["read", "answer"] }],
]);

const mayOpen = ({ scopes }) => scopes.some((scope) => may(scope));

function pageView() {
  const config = consoleConfig();
  const canSee = isLoggedIn() || (state.session.status === "none" && config?.open);
  const { view, run, workflow } = state.place;
  const screen = SCREENS.get(view);
  const title = [run && shortId(run), screen?.label ?? workflow, "jr2"].filter(Boolean).join(" · ");
  if (document.title !== title) document.title = title;

  let content;
  if (state.session.status === "checking" || !(canSee || config))
    content = h("main.plain", h("p.empty", "Connecting…"));
  else if (!canSee || (screen && !isLoggedIn())) content = h("main.plain", h("h1", "Log in"), loginView());
  else if (screen && !mayOpen(screen))
    content = h("main.plain", h("p.empty", `This needs the scope ${screen.scopes.join(" or ")}.`));
  else content = screen ? screen.draw() : workflowScreen();
  const notice = canSee && !screen && !state.dialog && problemView(state.session.problem);
  return [headerView(canSee), h("div.banner", notice), content, state.dialog?.()];
}

function headerView(canSee) {
  const { view, workflow } = state.place;
  const last = source("last workflow", () => ({}));
  last.workflow = workflow ?? last.workflow;
  const counts = canSee && tally();
  const gates = counts && counts.count("gates");
  const link = (place, label, isHere, count) =>
    h("a", { href: linkTo(place), "aria-current": isHere ? "page" : null }, label, count);
  const others = [...SCREENS].filter(([, screen]) => screen.label && mayOpen(screen));
  const isCutOff =
    counts && (counts.problem?.mayPass || (workflow && !view && liveRuns(workflow).connection === "reconnecting"));
  return h(
    "header",
    h(
      "a.brand",
      { href: "/", "aria-label": "jr2 Console" },
      h("img", { src: "/assets/icon.svg", alt: "", width: 22, height: 22 }),
      h("span", "jr2"),
    ),
    h(
      "nav.screens",
      { "aria-label": "Screens" },
      canSee && link({ workflow: last.workflow }, "Runs", !view || view === "review"),
      others.map(([name, { label }]) =>
        link(
          { view: name },
          label,
          view === name,
          name === "attention" && countView("gate", gates, counted(gates, "open Gate")),
        ),
      ),
    ),
    h("span.connection", { role: "status" }, isCutOff && statusView("reconnecting")),
    sessionView(),
  );
}

/** The selected run: its `value` if that is known, and the `view` of its details. */
function selectedRun({ run: id, workflow }) {
  if (!(workflow ? may("read", workflow) : may("read"))) {
    const live = workflow && liveRuns(workflow);
    const matches = !live ? [] : id.length < WHOLE_ID ? live.active.filter(({ runId }) => runId.startsWith(id)) : [];
    if (matches.length === 1) settlePlace({ run: matches[0].runId });
    const value = live?.all.get(id);
    return { value, view: h("section.panel", (!live || live.version > 0) && observedView(value)) };
  }
  if (id.length < WHOLE_ID) {
    const choose = ({ runIds }) => {
      if (runIds.length === 1) settlePlace({ run: runIds[0] });
      if (runIds.length < 2) return h("p.empty", runIds.length ? "Reading…" : `No run's id starts with ${id}.`);
      return [
        h("p", `Several runs' ids start with ${id}:`),
        h(
          "ul",
          runIds.map((each) => h("li", runLink(each))),
        ),
      ];
    };
    return { view: h("section.panel", whenRead(reading(route`/runs/resolve?prefix=${id}`), choose)) };
  }
  const run = watchRun(id);
  if (run.value && run.value.workflow !== workflow) settlePlace({ workflow: run.value.workflow });
  return { value: run.value, view: run.value ? runView(run) : h("section.panel", whenRead(run)) };
}

function workflowScreen() {
  const { workflow, run: id } = state.place;
  const run = id && selectedRun(state.place);
  if (!workflow) {
    const first = ([listing]) =>
      listing ? settlePlace({ workflow: listing.name }) : h("p.empty", "There are no Workflows to show.");
    return h("main.plain", run ? run.view : whenRead(listings(), first));
  }
  const start =
    may("start", workflow) &&
    h("button.primary", { onclick: () => openDialog(() => startDialog(workflow)) }, "Start a run");
  const gates = run?.value?.gates?.length ?? 0;
  const pane = (name, ...label) =>
    h("button", { "aria-pressed": state.pane === name, onclick: () => (state.pane = name) }, label);
  return h(
    "div.workbench",
    { "data-pane": state.pane },
    h("nav.lists", { "aria-label": "Workflows and runs" }, workflowsView(), runsView(workflow)),
    h(
      "main.machine",
      h(
        "div.bar",
        h("h1", h("a", { href: linkTo({ workflow }) }, workflow), id && h("span", ` / ${shortId(id)}`)),
        start,
      ),
      diagramView(workflow, run?.value),
    ),
    h("aside.details", { "aria-label": "Details" }, run ? run.view : activityView(workflow)),
    h(
      "nav.panes",
      { "aria-label": "Panes" },
      pane("lists", "Runs"),
      pane("machine", "Machine"),
      pane("details", "Details ", countView("gate", gates)),
    ),
  );
}

/** What the Workflow's runs have emitted since it was selected, by type alone. */
function activityView(workflow) {
  const { activity } = liveRuns(workflow);
  const row = ({ number, at, runId, text }) =>
    h("li", { key: number }, timeView(at), runLink(runId, workflow), h("span", text));
  return h(
    "section.panel",
    { tabindex: 0, "aria-label": "Activity" },
    h("h2.section", "Activity"),
    activity.length ? h("ol.activity", activity.map(row)) : h("p.empty", "Events that runs emit appear here."),
  );
}

const paint = painter(document.body, drawNow);
resumeSession();
watchPlace();
watchDrafts();
startDrawing(() => guardingButtons(() => paint(pageView())));
