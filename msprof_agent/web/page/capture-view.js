/** One capture: its state, what can be done with it, and a tab for each of its views. */

import { addressOf, currentPlace, option } from "./address.js";
import { followAnalysis, pathOf } from "./capture.js";
import { CaptureActions } from "./capture-actions.js";
import { collectionView } from "./collection-view.js";
import { communicationSections } from "./communication.js";
import { compareView } from "./compare-view.js";
import { box, element, fill, hint, link } from "./dom.js";
import { factsOf } from "./facts.js";
import { findingsSection } from "./findings.js";
import { badge } from "./glossary.js";
import { jobChoice } from "./job-choice.js";
import { operatorsView } from "./operators-view.js";
import { queryView } from "./query-view.js";
import { every, QUICK_SECONDS, Scope, waiting } from "./scope.js";
import { stepSections } from "./steps.js";
import { timelineView } from "./timeline-view.js";
import { warningsOf } from "./warnings.js";

/** @import { Capture } from "./capture.js" */
/** @import { Content } from "./dom.js" */

const LIVE_REPORT_SECONDS = 4;
/** A complete capture hardly changes, and the status of a large one is costly. */
const SETTLED_STATUS_SECONDS = 30;

/** @typedef {{view: string, title: string, draw: (capture: Capture) => Content}} Tab */

/** @type {Tab} */
const STEPS = { view: "", title: "Steps", draw: stepsView };
/** @type {Tab} */
const COLLECTION = { view: "collection", title: "Collection", draw: collectionView };
/** @type {Tab[]} */
const TABS = [
  STEPS,
  { view: "timeline", title: "Timeline", draw: timelineView },
  { view: "communication", title: "Communication", draw: communicationView },
  { view: "operators", title: "Operators and memory", draw: operatorsView },
  { view: "compare", title: "Compare", draw: compareView },
  { view: "query", title: "Query", draw: queryView },
  COLLECTION,
];

export class CaptureView {
  #scope;
  #tabScope = new Scope();
  #actions;
  #state = element("span");
  #facts = box("");
  #warnings = element("div", { id: "warnings" });
  #tabs = element("nav", { className: "tabs", ariaLabel: "Views" });
  #content = box("tab");
  /** @type {Api.CaptureStatus | undefined} */
  #status;
  /** @type {Tab | undefined} */
  #tab;

  /**
   * @param {string} name
   * @param {Scope} scope
   */
  constructor(name, scope) {
    this.name = name;
    this.#scope = scope;
    this.#actions = new CaptureActions(name, scope);
    const state = box("", waiting("Loading the capture"));
    const title = element("h1", { id: "title" }, name, " ", this.#state);
    this.element = box(
      "capture",
      element("header", {}, box("", title, this.#facts), this.#actions.buttons),
      state,
      this.#actions.outcomes,
      this.#warnings,
      this.#tabs,
      this.#content,
    );
    const revision = () => every(this.#status?.verdict === "complete" ? SETTLED_STATUS_SECONDS : 1)();
    scope.repeat({ what: "the capture", revision, refresh: () => this.#refresh(), state });
  }

  /** Shows the tab that the address names. A capture with no data has only its collection to show. */
  showView() {
    const first = this.#status;
    if (!first) {
      return;
    }
    const named = TABS.find(({ view }) => view === currentPlace().view) ?? STEPS;
    const shown = first.bytes ? named : COLLECTION;
    const links = (first.bytes ? TABS : [COLLECTION]).map((tab) => {
      const target = link(addressOf(this.name, tab.view, { job: option("job") }), tab.title);
      target.ariaCurrent = tab === shown ? "page" : null;
      return target;
    });
    fill(this.#tabs, links);
    if (shown !== this.#tab) {
      this.#tab = shown;
      window.scrollTo(0, 0);
    }
    this.#tabScope.close();
    this.#tabScope = new Scope(this.#scope);
    const status = () => this.#status ?? first;
    const revision = () => revisionOf(status());
    fill(this.#content, shown.draw({ name: this.name, scope: this.#tabScope, status, revision }));
  }

  async #refresh() {
    const before = this.#status;
    /** @type {Api.CaptureStatus} */
    const status = await this.#scope.ask({ path: pathOf(this.name), seconds: QUICK_SECONDS });
    if (JSON.stringify(status) === JSON.stringify(before)) {
      return;
    }
    this.#status = status;
    fill(this.#state, badge(status.phase === "stopping" ? "stopping" : status.verdict));
    fill(this.#facts, factsOf(status));
    fill(this.#warnings, warningsOf(status));
    this.#actions.suit(status);
    if (!before || Boolean(before.bytes) !== Boolean(status.bytes)) {
      this.showView();
    }
  }
}

/**
 * A running capture is analysed again at intervals even if it does not grow, since that is how a hang shows.
 * @param {Api.CaptureStatus} status
 */
function revisionOf(status) {
  if (status.phase === "ended") {
    return `${status.created_at} ${status.verdict} ${status.bytes}`;
  }
  return every(LIVE_REPORT_SECONDS)();
}

/** @param {Capture} capture */
function stepsView(capture) {
  return followAnalysis(capture, (analysis) => {
    const { job, picker } = jobChoice(analysis.report);
    return [
      findingsSection(analysis.report, capture.name),
      picker,
      job && stepSections(analysis, job, capture.name),
    ].flat();
  });
}

/** @param {Capture} capture */
function communicationView(capture) {
  return followAnalysis(capture, (analysis) => {
    const { job, picker } = jobChoice(analysis.report);
    return [picker, job ? communicationSections(analysis, job) : hint("No job was found in this capture.")];
  });
}
