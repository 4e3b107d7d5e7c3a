/** What the timeline has learnt from the server, and the requests that keep it in step with the view. */

import { option } from "./address.js";
import { pathOf } from "./capture.js";
import { box } from "./dom.js";
import { culpritsOf } from "./findings.js";
import { PATIENT_SECONDS } from "./scope.js";

/** @import { Options } from "./address.js" */

export class TimelineData {
  /** @type {Api.Picture | undefined} */
  picture;
  /** @type {Api.Collective | undefined} */
  collective;
  /** @type {Api.StepSpan[]} */
  steps = [];
  /** @type {Set<number> | undefined} */
  culprits;
  /**
   * The lanes of each rank that has been unfolded. They are kept, so that rows do not jump while scrolling.
   * @type {Map<number, string[]>}
   */
  laneNames = new Map();
  /** The requests' failures show here. */
  failures = box("");

  #name;
  #scope;
  #view;
  #onNews;
  #picturePath = "";
  #collectivePath = "";
  #lookouts;

  /**
   * @param {object} source
   * @param {string} source.name The capture's.
   * @param {import("./scope.js").Scope} source.scope
   * @param {Api.Outline} source.outline
   * @param {() => Options | undefined} source.view Returns what is in view, once there is room for anything.
   * @param {() => void} source.onNews It is called whenever an answer has arrived.
   */
  constructor({ name, scope, outline, view, onNews }) {
    this.outline = outline;
    this.#name = name;
    this.#scope = scope;
    this.#view = view;
    this.#onNews = onNews;
    this.#lookouts = [
      this.#keep("the spans", () => this.#wantedPicture(), this.#loadPicture),
      this.#keep("the collective", () => this.#wantedCollective(), this.#loadCollective),
      // These may take long, and so wait until the first picture is there.
      this.#keep(
        "the steps and the findings",
        () => (this.picture ? this.#pathOf("steps") : ""),
        this.#loadLandmarks,
      ),
    ];
  }

  /** Whether the picture is the one that the view needs. */
  get isSharp() {
    return Boolean(this.picture) && this.#picturePath === this.#wantedPicture();
  }

  /** Whether the address names a collective that has not arrived. */
  get awaitsCollective() {
    return this.#collectivePath !== this.#wantedCollective();
  }

  /** Asks for whatever the view or the address now need. */
  catchUp() {
    if (this.awaitsCollective) {
      this.collective = undefined;
      this.#collectivePath = "";
    }
    for (const look of this.#lookouts) {
      look();
    }
  }

  /**
   * Loads a path whenever it changes. The empty path stands for nothing to load.
   * @param {string} what
   * @param {() => string} wantedPath
   * @param {(this: TimelineData, path: string) => Promise<void>} load
   */
  #keep(what, wantedPath, load) {
    const state = this.failures.appendChild(box(""));
    const refresh = async () => {
      const path = wantedPath();
      if (path) {
        await load.call(this, path);
        this.#onNews();
      }
    };
    return this.#scope.repeat({ what, revision: wantedPath, refresh, state });
  }

  #wantedPicture() {
    const view = this.#view();
    return view ? this.#pathOf("picture", view) : "";
  }

  /** @param {string} path */
  async #loadPicture(path) {
    /** @type {Api.Picture} */
    const picture = await this.#ask(path);
    this.picture = picture;
    this.#picturePath = path;
    for (const { rank, details } of picture.ranks.filter((found) => found.details.length > 0)) {
      const names = details.map((lane) => lane.name);
      this.laneNames.set(rank, names);
    }
  }

  #wantedCollective() {
    const options = { group: option("group"), seq: option("seq"), op: option("op"), rank: option("rank") };
    return options.group && this.#pathOf("collective", options);
  }

  /** @param {string} path */
  async #loadCollective(path) {
    const collective = await this.#ask(path);
    if (path === this.#wantedCollective()) {
      this.collective = collective;
      this.#collectivePath = path;
    }
  }

  /** @param {string} path */
  async #loadLandmarks(path) {
    this.steps = await this.#ask(path);
    this.#onNews();
    /** @type {Api.Analysis} */
    const { report } = await this.#ask(pathOf(this.#name, "/analysis"));
    this.culprits = culpritsOf(report, this.outline.job);
  }

  /**
   * @param {string} part
   * @param {Options} [options]
   */
  #pathOf(part, options) {
    const { job, version, origin_ns } = this.outline;
    return pathOf(this.#name, `/timeline/${part}`, { job, version, origin_ns, ...options });
  }

  /** @param {string} path */
  #ask(path) {
    return this.#scope.ask({ path, seconds: PATIENT_SECONDS });
  }
}
