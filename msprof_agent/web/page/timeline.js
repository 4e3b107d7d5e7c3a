/** The timeline of one job: it keeps the window and the rows, draws them, and answers the pointer. */

import { numbersOption, option, remember } from "./address.js";
import { box, button, element, fill } from "./dom.js";
import { foldNumbers } from "./format.js";
import { TimeWindow } from "./time-window.js";
import { TimelineData } from "./timeline-data.js";
import { listen } from "./timeline-input.js";
import { collectiveCaption, rowLabels, spanDetails } from "./timeline-labels.js";
import { paintRows, paintRuler } from "./timeline-paint.js";
import { bandsOf, layOut } from "./timeline-rows.js";
import { details, hideTooltip, showTooltip } from "./tooltip.js";

/** @import { Row } from "./timeline-rows.js" */

/** With more rows than this in view, a column of the picture is two pixels wide. */
const MOST_SHARP_ROWS = 256;
const MOST_COLUMNS = 4096;
/** Rows are asked for in bands of this height, so that a little scrolling needs no new picture. */
const SCROLL_BAND_PX = 160;
const REACH_PX = 2;
/** Browsers refuse to change the address very often, so it follows once the window is still. */
const SETTLE_MS = 150;

export class Timeline {
  #data;
  #time;
  #canvas = element("canvas", { role: "img", ariaLabel: "Each rank's kernels and communication over time" });
  #ruler = element("canvas", { role: "img", ariaLabel: "Times and steps" });
  #labels = box("labels");
  #track = box("track", this.#canvas, this.#labels);
  #scroller = element("div", { className: "rows", tabIndex: 0, ariaLabel: "Ranks" }, this.#track);
  #caption = element("p", { id: "collective" });
  /** @type {Row[]} */
  #rows = [];
  #settling = 0;

  /**
   * @param {string} name The capture's.
   * @param {import("./scope.js").Scope} scope
   * @param {Api.Outline} outline
   */
  constructor(name, scope, outline) {
    this.#time = new TimeWindow(outline);
    this.#data = new TimelineData({
      name,
      scope,
      outline,
      view: () => this.#view(),
      onNews: () => this.arrange(),
    });
    const stage = box(
      "stage",
      box("ruler", this.#ruler),
      this.#scroller,
      box("waiting", "Loading the spans…"),
    );
    this.element = element("div", { id: "timeline" }, this.#data.failures, this.#caption, stage);
    const { signal } = scope;
    const resizing = new ResizeObserver(() => this.arrange());
    resizing.observe(this.#scroller);
    signal.addEventListener("abort", () => {
      resizing.disconnect();
      clearTimeout(this.#settling);
    });
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#paint(), { signal });
    this.#scroller.onscroll = () => this.#showRows();
    listen(this, this.#canvas, signal);
  }

  /**
   * Moves or zooms the window.
   * @param {(time: TimeWindow) => void} movement
   */
  change(movement) {
    movement(this.#time);
    hideTooltip();
    this.#paint();
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => this.#time.remember(), SETTLE_MS);
  }

  /** Lays the rows out again, after a change of the room, the data or the address. */
  arrange() {
    this.#data.catchUp();
    this.#showCollective();
    const heightPx = this.#scroller.clientHeight;
    this.#rows = layOut(this.#data, heightPx);
    this.#track.style.height = `${Math.max(Math.floor(this.#rows.at(-1)?.bottom ?? 0), heightPx)}px`;
    this.#canvas.style.height = `${heightPx}px`;
    this.#ruler.style.width = `${this.#canvas.clientWidth}px`;
    this.#showRows();
  }

  /** @param {MouseEvent} event */
  explain(event) {
    const { row, span, label } = this.#at(event);
    this.#canvas.classList.toggle("leads-on", typeof span?.seq === "number");
    if (row && span && label) {
      showTooltip(event, spanDetails(row.rank, span, label, this.#data.outline));
    } else if (row?.captured) {
      showTooltip(event, details(`rank ${row.rank} on ${row.captured.node}`, "Double-click to zoom in."));
    } else {
      hideTooltip();
    }
  }

  /**
   * Chooses the collective under the pointer, if there is one.
   * @param {MouseEvent} event
   */
  choose(event) {
    const { row, span, label } = this.#at(event);
    if (row && label?.group_id && span) {
      this.#time.remember();
      remember({ group: label.group_id, seq: span.seq, op: label.name, rank: row.rank });
      this.arrange();
    }
  }

  letGo() {
    remember({ group: null, seq: null, op: null, rank: null });
    this.arrange();
  }

  /**
   * Fills the window with the span under the pointer, or else zooms in on the pointer.
   * @param {MouseEvent} event
   */
  zoomTo(event) {
    const { span, label } = this.#at(event);
    if (span && !label?.is_open) {
      this.change((time) => time.frame(span.start_ns, span.end_ns));
    } else {
      this.change((time) => time.zoom(1 / 4, event.offsetX / this.#canvas.clientWidth));
    }
  }

  /** @param {number} rank */
  #toggle(rank) {
    const unfolded = new Set(numbersOption("unfold"));
    if (!unfolded.delete(rank)) {
      unfolded.add(rank);
    }
    remember({ unfold: [...unfolded].join() });
    this.arrange();
  }

  #showRows() {
    fill(
      this.#labels,
      rowLabels(this.#rowsNearView(), this.#data.collective, (rank) => this.#toggle(rank)),
    );
    this.#paint();
  }

  /** The window goes to the collective, unless the address has said what to show. */
  #showCollective() {
    const { collective, outline, awaitsCollective } = this.#data;
    if (!collective) {
      fill(this.#caption, awaitsCollective && "Finding the collective's members…");
      return;
    }
    const frame = () => this.change((time) => time.frame(collective.start_ns, collective.end_ns));
    const buttons = [button("Zoom to it", frame, "plain"), button("Let go", () => this.letGo(), "plain")];
    fill(this.#caption, collectiveCaption(collective, outline), buttons);
    if (!option("from")) {
      this.#time.frame(collective.start_ns, collective.end_ns);
      this.#time.remember();
    }
  }

  #paint() {
    const { steps, picture, collective, culprits, isSharp } = this.#data;
    const { scrollTop } = this.#scroller;
    paintRuler(this.#ruler, this.#time, steps);
    paintRows(this.#canvas, {
      time: this.#time,
      rows: this.#rowsNearView(),
      scrollTop,
      steps,
      picture,
      collective,
    });
    this.element.ariaBusy = String(!isSharp);
    this.element.classList.toggle("judged", Boolean(culprits));
    this.#data.catchUp();
  }

  #rowsNearView() {
    const top = Math.floor(this.#scroller.scrollTop / SCROLL_BAND_PX) * SCROLL_BAND_PX;
    const bottom = top + this.#scroller.clientHeight + SCROLL_BAND_PX;
    return this.#rows.filter((row) => row.bottom > top && row.top < bottom);
  }

  /** Returns what the picture must hold, or nothing while the view has no size. */
  #view() {
    const rows = this.#rowsNearView().filter((row) => row.captured);
    const columnPx = rows.length > MOST_SHARP_ROWS ? 2 : 1;
    const columns = Math.min(Math.floor(this.#canvas.clientWidth / columnPx), MOST_COLUMNS);
    if (columns === 0 || this.#rows.length === 0) {
      return undefined;
    }
    return {
      start_ns: this.#time.start,
      end_ns: this.#time.end,
      columns,
      ranks: foldNumbers(rows.map((row) => row.rank)),
      unfolded: foldNumbers(rows.filter((row) => row.lanes).map((row) => row.rank)),
    };
  }

  /**
   * Returns what lies under the pointer. Of spans that overlap, the one drawn last counts.
   * @param {MouseEvent} event
   */
  #at({ offsetX, offsetY }) {
    const y = offsetY + this.#scroller.scrollTop;
    const row = this.#rows.find(({ top, bottom }) => top <= y && y < bottom);
    const picture = this.#data.picture?.ranks.find(({ rank }) => rank === row?.rank);
    const bands = row && picture ? bandsOf(row, picture) : [];
    const spans = bands
      .filter(({ top, height }) => top <= y && y < top + height)
      .flatMap(({ lane }) => lane.spans);
    const pixelNs = this.#time.length / this.#canvas.clientWidth;
    const moment = this.#time.start + offsetX * pixelNs;
    /** @param {number} reach */
    const within = (reach) =>
      spans.findLast((span) => span.start_ns - reach <= moment && moment <= span.end_ns + reach);
    const span = within(0) ?? within(REACH_PX * pixelNs);
    return { row, span, label: span && this.#data.picture?.labels[span.label] };
  }
}
