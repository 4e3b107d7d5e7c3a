/** Pictures of where a step goes: compute, exposed communication and idle time, always in the same colours. */

import { box, element } from "./dom.js";
import { showShare, showTime } from "./format.js";
import { term } from "./glossary.js";
import { amountTicks, legend, plot, rectangle } from "./plot.js";
import { details } from "./tooltip.js";

/** @import { Tick } from "./plot.js" */

/** @type {{className: string, name: string, of: (step: Api.Breakdown) => number}[]} */
export const PARTS = [
  { className: "compute", name: "compute", of: (step) => step.compute_ns },
  { className: "communication", name: "exposed communication", of: (step) => step.exposed_comm_ns },
  { className: "idle", name: "idle", of: (step) => step.idle_ns },
];

const CHART_ROWS = 1000;
const CHART_HEIGHT_PX = 170;
/** Above the tallest column there is room for a culprit's mark. */
const HEADROOM = 1.1;
const MARK_ROWS = 35;
/** With more columns than this, gaps between them would only blur the picture. */
const MOST_COLUMNS_WITH_GAPS = 128;

/**
 * Returns one step as a horizontal bar.
 * @param {Api.Breakdown} step
 * @param {number} [fullNs] The time that fills the width.
 */
export function stepBar(step, fullNs = step.step_ns) {
  const pieces = PARTS.map((part) => {
    const piece = element("i", { className: part.className, title: describe(part, step) });
    piece.style.width = `${(100 * part.of(step)) / fullNs}%`;
    return piece;
  });
  return box("bar", pieces);
}

/**
 * Returns the key to the colours, with each part's share of a step.
 * @param {Api.Breakdown} step
 */
export function stepLegend(step) {
  const meanings = PARTS.map((part) => {
    const share = element("strong", {}, showShare(part.of(step) / step.step_ns));
    return [part.className, [share, " ", term(part.name), ` ${showTime(part.of(step))}`]];
  });
  return legend(Object.fromEntries(meanings));
}

/**
 * Returns steps side by side as stacked columns.
 * @param {object} chart
 * @param {string} chart.label
 * @param {{title: string, step: Api.Breakdown | null, marked?: boolean, href?: string}[]} chart.columns
 * @param {Tick[]} chart.across
 * @param {string} chart.acrossTitle
 * @param {import("./plot.js").Bracket[]} [chart.brackets]
 */
export function stepColumns({ label, columns, across, acrossTitle, brackets }) {
  const top = HEADROOM * columns.reduce((longest, { step }) => Math.max(longest, step?.step_ns ?? 0), 1);
  const gap = columns.length > MOST_COLUMNS_WITH_GAPS ? 0 : 0.08;
  /** @type {Record<string, string>} */
  const shapes = { compute: "", communication: "", idle: "", culprit: "" };
  for (const [index, { step, marked }] of columns.entries()) {
    let y = CHART_ROWS;
    for (const part of PARTS) {
      const height = step ? (CHART_ROWS * part.of(step)) / top : 0;
      y -= height;
      shapes[part.className] += rectangle(index + gap, y, 1 - 2 * gap, height);
    }
    if (marked) {
      shapes.culprit += rectangle(index + gap, y - 2 * MARK_ROWS, 1 - 2 * gap, MARK_ROWS);
    }
  }
  /** @param {number} index */
  const read = (index) => {
    const column = columns[index];
    if (!column?.step) {
      return undefined;
    }
    const { title, step, href } = column;
    return {
      text: details(`${title}: ${showTime(step.step_ns)}`, ...PARTS.map((part) => describe(part, step))),
      href,
    };
  };
  const down = amountTicks(top, CHART_ROWS, showTime);
  const size = { columns: columns.length, rows: CHART_ROWS, heightPx: CHART_HEIGHT_PX };
  return plot({ label, ...size, shapes, across, acrossTitle, brackets, down, read });
}

/**
 * @param {(typeof PARTS)[number]} part
 * @param {Api.Breakdown} step
 */
function describe(part, step) {
  return `${part.name} ${showTime(part.of(step))} (${showShare(part.of(step) / step.step_ns)})`;
}
