/**
 * The stretch of time that the timeline shows, in nanoseconds from the job's origin.
 *
 * The address holds it on the aligned clock itself, whose numbers are too long for a float.
 */

import { option, remember } from "./address.js";

/** Device clocks tick every 10 or 20 ns, so there is nothing to see in less than this. */
const SHORTEST_NS = 200;
/** This share of a stretch is left free on each side of it. */
const MARGIN = 0.04;

export class TimeWindow {
  start = 0;
  length = 1;
  #origin;
  #duration;

  /** @param {Api.Outline} outline */
  constructor(outline) {
    this.#origin = BigInt(outline.origin_ns);
    this.#duration = outline.duration_ns;
    this.showAll();
    if ([option("from"), option("to")].every((time) => /^-?\d{1,19}$/.test(time))) {
      const start = Number(BigInt(option("from")) - this.#origin);
      this.#set(start, Number(BigInt(option("to")) - this.#origin) - start);
    }
  }

  get end() {
    return this.start + this.length;
  }

  showAll() {
    this.frame(0, this.#duration);
  }

  /**
   * Shows a stretch with a margin around it.
   * @param {number} start
   * @param {number} end
   */
  frame(start, end) {
    const margin = MARGIN * (end - start);
    this.#set(start - margin, end - start + 2 * margin);
  }

  /**
   * @param {number} factor The new length as a multiple of the old.
   * @param {number} anchor The place that stays still, as a share of the width.
   */
  zoom(factor, anchor) {
    const length = this.#allowed(this.length * factor);
    this.#set(this.start + anchor * (this.length - length), length);
  }

  /** @param {number} share How far to move, as a share of the width. */
  move(share) {
    this.#set(this.start + share * this.length, this.length);
  }

  /**
   * Returns where a moment lies, as a share of the width.
   * @param {number} time
   */
  shareOf(time) {
    return (time - this.start) / this.length;
  }

  remember() {
    remember({ from: this.#origin + BigInt(this.start), to: this.#origin + BigInt(this.end) });
  }

  /** @param {number} length */
  #allowed(length) {
    return Math.round(Math.max(Math.min(length, this.#duration * (1 + 2 * MARGIN)), SHORTEST_NS));
  }

  /**
   * The window stays on the capture, but for a margin.
   * @param {number} start
   * @param {number} length
   */
  #set(start, length) {
    this.length = this.#allowed(length);
    const margin = MARGIN * this.#duration;
    this.start = Math.round(Math.max(Math.min(start, this.#duration + margin - this.length), -margin));
  }
}
