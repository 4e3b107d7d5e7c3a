/** The tab of operators and memory. It adds one rank's memory over time to what a report file shows. */

import { addressWith, option } from "./address.js";
import { followAnalysis, pathOf } from "./capture.js";
import { element, link } from "./dom.js";
import { showSize, showTime } from "./format.js";
import { term } from "./glossary.js";
import { memorySection, operatorsSection } from "./operators.js";
import { amountTicks, legend, plot, rectangle, roundInterval, tickText } from "./plot.js";
import { PATIENT_SECONDS, Scope } from "./scope.js";
import { details } from "./tooltip.js";

const CHART_ROWS = 1000;
const CHART_HEIGHT_PX = 170;
const TIME_TICKS = 8;

/** @param {import("./capture.js").Capture} capture */
export function operatorsView(capture) {
  let curveScope = new Scope(capture.scope);
  return followAnalysis(capture, ({ report }) => {
    const { peaks } = report.memory;
    const chosen =
      peaks.find(({ job, rank }) => job === option("job") && String(rank) === option("rank")) ?? peaks[0];
    curveScope.close();
    curveScope = new Scope(capture.scope);
    const curve =
      chosen &&
      curveScope.follow({
        question: {
          path: pathOf(capture.name, "/memory", { job: chosen.job, rank: chosen.rank }),
          seconds: PATIENT_SECONDS,
        },
        what: "the memory over time",
        revision: capture.revision,
        draw: memoryCurve,
      });
    return [
      operatorsSection(report.operators),
      memorySection(report, curve, ({ job, rank }) => link(addressWith({ job, rank }), String(rank))),
    ];
  });
}

/** @param {Api.MemoryCurve} curve */
function memoryCurve({ rank, slice_ns, allocated_bytes, reserved_bytes }) {
  const top = Math.max(...[...allocated_bytes, ...reserved_bytes].map((bytes) => bytes ?? 0), 1);
  /** @param {(number | null)[]} sizes */
  const area = (sizes) =>
    sizes.map((bytes, x) => rectangle(x, CHART_ROWS, 1, (-CHART_ROWS * (bytes ?? 0)) / top)).join("");
  const columns = allocated_bytes.length;
  const interval = roundInterval((columns * slice_ns) / TIME_TICKS);
  const across = Array.from({ length: Math.ceil((columns * slice_ns) / interval) }, (_, index) => ({
    at: (index * interval) / slice_ns,
    text: index ? tickText(showTime(index * interval)) : "0",
  }));
  /** @param {number} x */
  const read = (x) => ({
    text: details(
      `The most around ${showTime(x * slice_ns)}`,
      `allocated ${showSize(allocated_bytes[x])}`,
      `reserved ${showSize(reserved_bytes[x])}`,
    ),
  });
  return [
    element("h3", {}, `Rank ${rank} over time`),
    plot({
      label: "Memory over time",
      columns,
      rows: CHART_ROWS,
      heightPx: CHART_HEIGHT_PX,
      shapes: { idle: area(reserved_bytes), compute: area(allocated_bytes) },
      across,
      acrossTitle: "time",
      down: amountTicks(top, CHART_ROWS, showSize),
      read,
    }),
    legend({ compute: term("allocated"), idle: term("reserved") }),
  ];
}
