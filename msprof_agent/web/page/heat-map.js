/** Ranks by steps: how far each rank lies above the others of its stage. */

import { option, remember } from "./address.js";
import { box, element, fill, hint, section } from "./dom.js";
import { showShare, showTime } from "./format.js";
import { cellTicks, legend, plot, rectangle } from "./plot.js";
import { details } from "./tooltip.js";

/**
 * The share of a step from which each shade begins. The scale is fixed, so that noise stays pale however
 * quiet the job is. Healthy devices differ by about a hundredth.
 */
const SHADES = [0.02, 0.05, 0.1, 0.2];
/** @type {Record<string, string>} */
const MEASURES = { compute: "More compute", idle: "More idle", lateness: "Enters later" };
const ROW_PX = 16;
const TALLEST_PX = 260;
const LABEL_PX = 24;

/**
 * @param {Api.HeatMap} heat
 * @param {string} usualMeasure The measure to show unless the address names one.
 * @param {Set<number>} culprits
 * @param {import("./steps.js").TimelineAt} timelineAt
 */
export function heatMap(heat, usualMeasure, culprits, timelineAt) {
  const known = Object.keys(MEASURES).filter((name) => heat.rows.some((row) => name in row.excess_ns));
  const content = element("div", { className: "heat" });
  const draw = () => {
    const measure = [option("heat"), usualMeasure, ...known].find((name) => known.includes(name)) ?? "";
    const switches = known.map((name) => {
      const onclick = () => {
        remember({ heat: name });
        draw();
      };
      return element("button", { name, ariaPressed: String(name === measure), onclick }, MEASURES[name]);
    });
    const key = legend(
      Object.fromEntries(SHADES.map((share, shade) => [`shade${shade}`, `from ${share * 100}%`])),
    );
    fill(
      content,
      box("toolbar", box("switches", switches), key, hint("of the step, above the middle rank of its stage")),
      grid(heat, measure, culprits, timelineAt),
    );
  };
  draw();
  return section("Who stands out, step by step", content);
}

/**
 * @param {Api.HeatMap} heat
 * @param {string} measure
 * @param {Set<number>} culprits
 * @param {import("./steps.js").TimelineAt} timelineAt
 */
function grid({ ranks, rows }, measure, culprits, timelineAt) {
  /** @type {Record<string, string>} */
  const shapes = { ground: rectangle(0, 0, ranks.length, rows.length) };
  for (const [y, row] of rows.entries()) {
    for (const [x, excess] of (row.excess_ns[measure] ?? []).entries()) {
      const shade = SHADES.findLastIndex((share) => (excess ?? 0) >= share * row.step_ns);
      if (shade >= 0) {
        shapes[`shade${shade}`] = (shapes[`shade${shade}`] ?? "") + rectangle(x, y, 1, 1);
      }
    }
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  const read = (x, y) => {
    const row = rows[y];
    const excess = row?.excess_ns[measure]?.[x];
    if (!row || typeof excess !== "number") {
      return undefined;
    }
    const isOneStep = row.first_step === row.last_step;
    const when = isOneStep ? `step ${row.first_step}` : `mean of steps ${row.first_step} to ${row.last_step}`;
    const amount = `${showTime(Math.abs(excess))} ${excess < 0 ? "less" : "more"} ${measure} than its stage`;
    const share = `${showShare(Math.abs(excess) / row.step_ns)} of the step`;
    const href = timelineAt({ top: ranks[x], from: row.start_ns, to: row.end_ns });
    return { text: details(`rank ${ranks[x]}, ${when}`, amount, share), href };
  };

  const heightPx = Math.min(rows.length * ROW_PX, TALLEST_PX);
  const steps = rows.map((row) => `step ${row.first_step}`);
  const isBlank = Object.keys(shapes).length === 1;
  const chart = plot({
    label: "Ranks by steps",
    columns: ranks.length,
    rows: rows.length,
    heightPx,
    shapes,
    across: cellTicks(ranks, (index) => culprits.has(ranks[index] ?? -1)),
    acrossTitle: "rank",
    down: cellTicks(steps, undefined, Math.max(heightPx / LABEL_PX, 1)),
    read,
  });
  return [chart, isBlank && hint(`No rank stands out by this measure.`)];
}
