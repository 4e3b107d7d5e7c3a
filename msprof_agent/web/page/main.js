/** The page's entry: it shows the view that the address names, or the sign-in. */

import { currentPlace } from "./address.js";
import { alertsView } from "./alerts-view.js";
import { CaptureView } from "./capture-view.js";
import { box, element, fill } from "./dom.js";
import { jobsView } from "./jobs-view.js";
import { listenToKeys } from "./keys.js";
import { nodesView } from "./nodes-view.js";
import { Scope } from "./scope.js";
import { session, signInForm } from "./session.js";
import { Sidebar } from "./sidebar.js";

/** @typedef {{title: string, draw: (scope: Scope) => import("./dom.js").Content}} ClusterView */

/** @type {ClusterView} */
const NODES = { title: "Nodes", draw: nodesView };
/** @type {Record<string, ClusterView>} */
const CLUSTER_VIEWS = {
  jobs: { title: "Jobs", draw: jobsView },
  alerts: { title: "Alerts", draw: alertsView },
};

/** The page as a user who is let in sees it. */
class Shell {
  #sidebar;
  #content = box("view");
  #viewScope = new Scope();
  /** @type {CaptureView | undefined} */
  #capture;

  constructor() {
    this.#sidebar = new Sidebar();
    const main = element("main", {}, this.#sidebar.troubles, this.#content);
    fill(document.body, box("shell", this.#sidebar.element, main));
    this.showPlace();
  }

  showPlace() {
    const { capture, view } = currentPlace();
    this.#sidebar.markPlace();
    if (capture === this.#capture?.name) {
      this.#capture.showView();
      return;
    }
    this.#viewScope.close();
    this.#viewScope = new Scope();
    window.scrollTo(0, 0);
    if (capture) {
      this.#capture = new CaptureView(capture, this.#viewScope);
      this.#show(capture, this.#capture.element);
    } else {
      const { title, draw } = CLUSTER_VIEWS[view] ?? NODES;
      this.#capture = undefined;
      this.#show(title, box("", element("h1", {}, title), draw(this.#viewScope)));
    }
  }

  close() {
    this.#viewScope.close();
    this.#sidebar.close();
  }

  /**
   * @param {string} title
   * @param {HTMLElement} view
   */
  #show(title, view) {
    document.title = `${title} · msprof-agent`;
    fill(this.#content, view);
  }
}

/** @type {Shell | undefined} */
let shell = new Shell();

session.addEventListener("change", () => {
  shell?.close();
  shell = new Shell();
});
session.addEventListener("refusal", () => {
  shell?.close();
  shell = undefined;
  fill(document.body, signInForm());
  document.querySelector("input")?.focus();
});
window.addEventListener("hashchange", () => shell?.showPlace());
listenToKeys();
