/** The list of views and captures. Its steady question also tells whether the aggregator answers at all. */

import { addressOf, currentPlace } from "./address.js";
import { box, button, element, fill, hint, link } from "./dom.js";
import { badge } from "./glossary.js";
import { showHelp } from "./keys.js";
import { every, QUICK_SECONDS, Scope } from "./scope.js";
import { signOut, token } from "./session.js";

const FEWEST_CAPTURES_TO_FILTER = 12;

export class Sidebar {
  #scope = new Scope();
  #captures = element("div", { id: "captures" });
  #alertCount = element("span");
  #warnings = box("");
  #filter = element("input", {
    type: "search",
    placeholder: "Filter",
    ariaLabel: "Filter captures",
    hidden: true,
  });
  #menu = button("Menu", () => this.#unfold(this.#menu.ariaExpanded !== "true"), "menu");
  /** @type {Api.Overview | undefined} */
  #overview;

  constructor() {
    const failure = box("");
    /** What is wrong with the aggregator itself. It stands above every view. */
    this.troubles = element("div", { id: "troubles" }, failure, this.#warnings);
    this.element = element(
      "nav",
      { className: "sidebar", ariaLabel: "Main" },
      box("brand", element("strong", {}, "msprof-agent"), this.#menu),
      box(
        "places",
        link("#", "Nodes and new capture"),
        link("#/jobs", "Jobs"),
        link("#/alerts", "Alerts", this.#alertCount),
        element("h2", {}, "Captures"),
        this.#filter,
        this.#captures,
        box(
          "foot",
          button("Help", showHelp, "plain"),
          token() !== null && button("Sign out", signOut, "plain"),
        ),
      ),
    );
    this.#filter.oninput = () => this.#draw();
    const refresh = () => this.#refresh();
    this.#scope.repeat({
      what: "the present state",
      revision: every(2),
      refresh,
      state: failure,
    });
  }

  /** Marks the link to the present place, and folds the menu of a narrow window away. */
  markPlace() {
    this.#unfold(false);
    this.#markLinks();
  }

  close() {
    this.#scope.close();
  }

  async #refresh() {
    const overview = await this.#scope.ask({ path: "overview", seconds: QUICK_SECONDS });
    if (JSON.stringify(overview) !== JSON.stringify(this.#overview)) {
      this.#overview = overview;
      this.#draw();
    }
  }

  #draw() {
    if (!this.#overview) {
      return;
    }
    const { captures, firing_alerts, warnings } = this.#overview;
    const wanted = this.#filter.value.trim().toLowerCase();
    const links = captures
      .filter(({ name, labels }) => [name, ...labels].join(" ").toLowerCase().includes(wanted))
      .map(({ name, state, labels }) =>
        link(addressOf(name), element("span", { title: [name, ...labels].join("\n") }, name), badge(state)),
      );
    this.#filter.hidden = captures.length < FEWEST_CAPTURES_TO_FILTER && !wanted;
    fill(this.#captures, links, captures.length === 0 && hint("None yet."));
    fill(this.#alertCount, firing_alerts > 0 && badge(`${firing_alerts} firing`, "bad"));
    fill(
      this.#warnings,
      warnings.map((warning) => element("p", { className: "notice bad", role: "alert" }, warning)),
    );
    this.#markLinks();
  }

  #markLinks() {
    const { capture, view } = currentPlace();
    const here = addressOf(capture, capture ? "" : view);
    for (const place of this.element.querySelectorAll("a")) {
      place.ariaCurrent = place.getAttribute("href") === here ? "page" : null;
    }
  }

  /** @param {boolean} unfolded */
  #unfold(unfolded) {
    this.#menu.ariaExpanded = String(unfolded);
    this.element.classList.toggle("unfolded", unfolded);
  }
}
