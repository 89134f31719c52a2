// The tabs of the right-hand pane. A panel gets the event `shown` when its tab is selected.

import { byId } from "./dom.js";

const tabs = () => [...byId("tabs").children];
const offered = () => tabs().filter((tab) => !tab.hidden);
const panelOf = (tab) => byId(tab.getAttribute("aria-controls"));

export function selectTab(name) {
  for (const tab of tabs()) {
    const panel = panelOf(tab);
    panel.hidden = panel.id !== name;
    tab.ariaSelected = !panel.hidden;
    tab.tabIndex = panel.hidden ? -1 : 0;
  }
  byId(name).dispatchEvent(new Event("shown"));
}

/** Offer only the tabs that are true in `wanted`. If the selected one goes, the first is selected. */
export function offerTabs(wanted) {
  for (const tab of tabs()) tab.hidden = !wanted[panelOf(tab).id];
  const selected = offered().find((tab) => tab.ariaSelected === "true") ?? offered()[0];
  selectTab(panelOf(selected).id);
}

export function setUpTabs() {
  for (const tab of tabs()) {
    tab.onclick = () => selectTab(panelOf(tab).id);
    tab.onkeydown = ({ key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (!step) return;
      const next = offered().at((offered().indexOf(tab) + step) % offered().length);
      next.focus();
      next.click();
    };
  }
}
